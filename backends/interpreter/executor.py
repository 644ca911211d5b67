"""The interpreter behind the core's Executor interface."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mir.base.errors import MirError
from mir.base.progress import progress
from mir.core.operation import Operation
from mir.core.types import Array
from mir.core.value import Value
from mir.core.weights import read_only
from mir.runtime.executor import Executor, Feeds, Hook
from mir.runtime.feeds import as_operand, assumes_too_much, bind_inputs

from .extension import check_runnable
from .plan import plan_run
from .symbols import Symbols
from .visitor import Interpreter


class InterpreterExecutor(Executor):
    """Keeps nothing between runs, so threads can share one, and it follows edits to its graph."""

    def run(
        self,
        feeds: Feeds,
        outputs: Sequence[str] | None = None,
        *,
        seeds: Feeds | None = None,
        hook: Hook | None = None,
    ) -> dict[str, Array]:
        graph = self.graph
        if isinstance(outputs, str):
            raise MirError(f"outputs is a list of names. Write [{outputs!r}].")
        names = [output.name for output in graph.outputs] if outputs is None else list(outputs)
        targets = graph.outputs if outputs is None else [graph.value(name) for name in names]
        given = {graph.value(name): _seed(graph.value(name), array) for name, array in (seeds or {}).items()}
        plan = plan_run(graph, targets, given)
        check_runnable(step.op for step in plan.steps)

        is_whole = outputs is None and not given
        needed = [value for value in graph.inputs if value in plan.needed and value not in given]
        arrays, sizes = bind_inputs(graph, feeds, needed=None if is_whole else needed)
        given = {
            value: _protected(arrays[value.name]) for value in graph.inputs if value.name in arrays
        } | given

        interpreter = Interpreter(Symbols(sizes, is_checked=not assumes_too_much(graph, sizes)))
        interpreter.check_sizes(plan)
        with (
            np.errstate(all="ignore"),
            _thread_limit(self.threads),
            progress("Running", len(plan.steps)) as task,
        ):
            values = interpreter.execute(graph, plan, given, hook, task)
        self.check_files()
        returned: set[int] = set()
        try:
            return dict(zip(names, (_owned(values[target], returned) for target in targets), strict=True))
        except MemoryError as error:  # a broadcast takes no memory until it is copied
            raise MirError(f"the outputs do not fit in memory: {error}.") from None

    @classmethod
    def evaluate(cls, op: Operation, operands: Sequence[Array]) -> list[Array]:
        """A result that shares an operand's memory is read-only."""
        with np.errstate(all="ignore"):
            return Interpreter().apply(op, [_protected(operand) for operand in operands])


def _seed(value: Value, content: Any) -> Any:
    seed = as_operand(f"the seed for '{value.name}'", value.type, content)
    if value.shape is not None and not value.type.containers:
        pairs = zip(value.shape, seed.shape, strict=False)
        if value.rank != seed.ndim or any(isinstance(dim, int) and dim != size for dim, size in pairs):
            raise MirError(f"the seed for '{value.name}' must have shape {value.shape}, not {seed.shape}.")
    return _protected(seed)


def _protected(content: Any) -> Any:
    """The caller's data, which neither a kernel nor a result can then write to."""
    if isinstance(content, list):
        return [_protected(item) for item in content]
    return None if content is None else read_only(np.asarray(content))


def _owned(content: Any, returned: set[int]) -> Any:
    """A contiguous result that shares its memory with nothing."""
    if not isinstance(content, np.ndarray):
        return None if content is None else [_owned(item, returned) for item in content]
    flags = content.flags
    if flags.owndata and flags.writeable and flags.c_contiguous and id(content) not in returned:
        returned.add(id(content))
        return content
    return np.array(content, order="C")


def _thread_limit(threads: int | None) -> contextlib.AbstractContextManager[Any]:
    return (
        contextlib.nullcontext()
        if threads is None
        else _thread_pools().limit(limits=threads, user_api="blas")
    )


@functools.cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()  # scans the loaded libraries, which takes milliseconds
