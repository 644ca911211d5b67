"""Matrix functions that several formats have."""

from __future__ import annotations

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Builder


def inverse(b: Builder, matrices: Value) -> Value:
    """The inverse of each matrix in the last two axes."""
    places = b.arange(0, b.size(matrices, -1))
    identity = b.cast(b.binary(ops.Equal, b.unsqueeze(places, [1]), places), matrices.known_dtype)
    return b.add(ops.Solve(matrices, identity))
