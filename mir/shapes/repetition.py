"""Bounds the work on subgraphs that must be typed more than once."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from mir.core.errors import LimitError
from mir.core.limits import MAX_WIDENED_LOOPS

_MOST_PASSES = 2**MAX_WIDENED_LOOPS
_passes = ContextVar("passes", default=1)


@contextmanager
def subgraph_pass(number: int) -> Iterator[None]:
    """Each pass over a subgraph repeats all the passes over those inside it, so the numbers multiply."""
    passes = _passes.get() * number
    if passes > _MOST_PASSES:
        raise LimitError(
            f"its shapes take more than {_MOST_PASSES} passes to settle, which is the limit. "
            f"That happens where loops whose variables change shape nest more than {MAX_WIDENED_LOOPS} deep."
        )
    token = _passes.set(passes)
    try:
        yield
    finally:
        _passes.reset(token)
