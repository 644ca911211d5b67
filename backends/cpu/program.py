"""A plan, built and ready to run."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mir.core.dim import Dim, evaluate
from mir.core.executor import Timing

from .plan import Compiled, Interpreted, Opaque, Place, Plan, interpreter
from .runtime import GaveUpError, Runtime, Stage, Workspace
from .views import Buffer


@dataclass(frozen=True)
class Call:
    """What one run has to itself."""

    runtime: Runtime
    threads: int
    workspace: Workspace
    timings: list[Timing] | None = None


class Program:
    def __init__(self, plan: Plan) -> None:
        self._constraints = plan.graph.constraint_set
        self._inputs, self._outputs = plan.inputs, plan.outputs
        self._items = [
            Stage(item.steps, item.outliving) if isinstance(item, Compiled) else item for item in plan.items
        ]
        self._branches = {
            item.op: [Program(branch) for branch in item.branches]
            for item in plan.items
            if isinstance(item, Interpreted)
        }
        self._computed = {
            buffer for item in self._items if isinstance(item, Stage) for buffer in item.results
        }
        self._dead_after = self._last_uses()

    def stages(self) -> Iterator[Stage]:
        """Every stage, those of branches included."""
        yield from (item for item in self._items if isinstance(item, Stage))
        for branches in self._branches.values():
            for branch in branches:
                yield from branch.stages()

    def _last_uses(self) -> list[list[Buffer]]:
        seen = {place.buffer for place in self._outputs}
        dead = []
        for item in reversed(self._items):
            used = (
                item.passed if isinstance(item, Stage) else {p.buffer for p in item.operands + item.results}
            )
            dead.append([buffer for buffer in used if buffer not in seen])
            seen.update(used)
        return dead[::-1]

    def run(self, call: Call, inputs: Sequence[Any], bindings: Mapping[str, int]) -> list[Any]:
        symbols = dict(bindings)
        arrays: dict[Buffer, Any] = {
            place.buffer: _stored(place, x) for place, x in zip(self._inputs, inputs)
        }
        for item, dead in zip(self._items, self._dead_after):
            if isinstance(item, Stage):
                self._run_stage(item, call, symbols, arrays)
            else:
                self._run_op(item, call, symbols, arrays)
            for buffer in dead:
                arrays.pop(buffer, None)
        results = [_read(place, arrays, symbols) for place in self._outputs]
        return [
            result.copy() if isinstance(result, np.ndarray) and place.buffer not in self._computed else result
            for place, result in zip(self._outputs, results)
        ]

    def _run_stage(
        self, stage: Stage, call: Call, symbols: dict[str, int], arrays: dict[Buffer, Any]
    ) -> None:
        seconds = None if call.timings is None else np.zeros(len(stage.steps))
        stage.run(call.runtime, call.threads, call.workspace, symbols, arrays, seconds)
        if call.timings is not None and seconds is not None:
            for step, taken in zip(stage.steps, seconds.tolist()):
                flops = evaluate(step.kernel.flops, symbols) if step.kernel else 0
                types, names = zip(*step.sources)
                call.timings.append(
                    Timing(
                        types, names[0], taken, flops or None, step.kernel.function if step.kernel else "loop"
                    )
                )

    def _run_op(
        self, item: Interpreted, call: Call, symbols: dict[str, int], arrays: dict[Buffer, Any]
    ) -> None:
        op, start = item.op, time.perf_counter()
        operands = [_read(place, arrays, symbols) for place in item.operands]
        if item.branches and np.size(operands[0]) == 1:
            branch = self._branches[op][0 if operands[0].item() else 1]
            branch._constraints.check(symbols)
            results = branch.run(call, operands[1:], symbols)
        else:
            results = interpreter().evaluate(op, operands)
            if call.timings is not None:
                taken = time.perf_counter() - start
                call.timings.append(
                    Timing(
                        (op.type_name,), op.name or op.output.name, taken, None, "interpreter", item.reason
                    )
                )

        known = len(symbols)
        for value, result in zip(op.outputs, results, strict=True):
            if value.shape and not value.type.containers:
                for size, actual in zip(value.shape, result.shape):
                    if isinstance(size, Dim) and size.name:
                        symbols.setdefault(size.name, actual)
        if len(symbols) > known:
            self._constraints.check(symbols)
        for place, result in zip(item.results, results):
            arrays[place.buffer] = _stored(place, result, symbols)


def _stored(place: Place, value: Any, symbols: Mapping[str, int] | None = None) -> Any:
    """A value as C reads it. With `symbols`, its type is checked too, since C trusts it."""
    if isinstance(place, Opaque):
        return value
    array = np.asarray(value, order="C")
    if symbols is not None:
        expected = tuple(evaluate(size, symbols) for size in place.shape)
        if (array.dtype, array.shape) != (place.dtype, expected):
            raise GaveUpError
    return array if array.flags.aligned else array.copy()


def _read(place: Place, arrays: Mapping[Buffer, Any], symbols: Mapping[str, int]) -> Any:
    buffer = place.buffer
    if isinstance(place, Opaque):
        return arrays[buffer]
    shape = [evaluate(size, symbols) for size in place.shape]
    if 0 in shape:
        return np.empty(shape, place.dtype)
    if buffer.derive is not None:
        data = buffer.derive(symbols).astype(buffer.dtype)
    else:
        data = arrays[buffer] if buffer.data is None else buffer.data
    strides = [evaluate(stride, symbols) * data.itemsize for stride in place.strides]
    flat = data.reshape(-1).view(np.uint8)  # narrow floats offer no buffer of their own
    return np.ndarray(shape, place.dtype, flat, evaluate(place.offset, symbols) * data.itemsize, strides)
