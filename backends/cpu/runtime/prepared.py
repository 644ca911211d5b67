"""The fast path for calling a small model again with inputs of the same dtypes and shapes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy import ndarray

from ..ir.views import Array
from .library import FAILED, PAUSED
from .stage import Call

MOST_BYTES = 1 << 20
"""Of inputs, outputs and arena together. Past this the copies cost more than the usual call's Python."""


class PreparedCall:
    """A call into C with all its arguments worked out. Inputs and outputs are copied through its own arrays.

    It serves one thread at a time, and is of no use after it has returned None or raised.
    """

    def __init__(
        self,
        call: Call,
        arguments: tuple[Any, ...],
        inputs: Sequence[tuple[str, Array]],
        outputs: Sequence[tuple[str, Array]],
        memory: object,
    ) -> None:
        """`memory` keeps alive all else that the arguments point to."""
        self._run, self._pool, self._threads = call.runtime.run, call.runtime.pool, call.threads
        self._arguments = arguments
        self._inputs = [(name, array, array.shape, array.dtype) for name, array in inputs]
        self._outputs = outputs
        self._memory = call.workspace, memory

    def run(self, feeds: Any) -> dict[str, Array] | None:
        """None if the feeds are of other types, or if the C fails: the usual call then knows what to do."""
        if type(feeds) is not dict or len(feeds) != len(self._inputs):
            return None
        for name, array, shape, dtype in self._inputs:
            given = feeds.get(name)
            if type(given) is not ndarray or given.shape != shape or given.dtype != dtype:
                return None
            array[...] = given
        while (status := self._run(self._pool(self._threads), *self._arguments)) == PAUSED:
            pass  # Python handles signals between the calls
        return None if status == FAILED else {name: array.copy() for name, array in self._outputs}
