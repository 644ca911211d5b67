"""A plan, built and ready to run: stages of C, and between them ops in the interpreter."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.graph.graph import Graph
from mir.runtime.executor import Timing
from mir.symbolic.constraints.constraint_set import ConstraintSet
from mir.symbolic.dim import Dim, bounds, symbols_in

from ..ir.plan import CAPACITY_NAME, Compiled, Interpreted, Opaque, Plan, Storage, interpreter
from ..ir.views import Array, Buffer, TensorView
from .control import run_control
from .prepared import MOST_BYTES, PreparedCall
from .sizes import FallbackError, Sizes
from .stage import Call, Stage

_REMEMBERED_SIZES = 128
"""Sets of symbol values whose tables are kept. It bounds the memory of a caller with ever new sizes."""

Symbols = tuple[tuple[str, int], ...]


class _InterpretedOp(NamedTuple):
    """An `Interpreted` with its op copied out of the model, so that the cache need not keep the rest."""

    graph: Graph
    """Holds that op alone."""
    name: str
    operands: tuple[Storage, ...]
    results: tuple[Storage, ...]
    reason: str
    finds_sizes: bool
    subgraphs: list[Executable]

    @staticmethod
    def of(item: Interpreted) -> _InterpretedOp:
        op, graph = item.op, Graph()
        twin = op.copy_with_inputs([graph.typed_input(None, operand.type) for operand in op.inputs])
        twin.fresh_symbols = op.fresh_symbols
        graph.add_typed(twin, [result.type for result in op.outputs])
        name, subgraphs = op.name or op.output.name, list(map(Executable, item.subplans))
        return _InterpretedOp(
            graph, name, item.operands, item.results, item.reason, item.finds_sizes, subgraphs
        )

    @property
    def op(self) -> Operation:
        return self.graph.operations[0]


class Executable:
    """Runs a plan's items in order. The cache pickles it before its stages are linked."""

    def __init__(self, plan: Plan) -> None:
        self._inputs, self._outputs = plan.inputs, plan.outputs
        self.caches = plan.caches
        sizes = {size for place in plan.inputs if isinstance(place, TensorView) for size in place.shape}
        symbols = (item for size in sizes for item in symbols_in(size).items())
        self._positive = {name for name, symbol in symbols if bounds(symbol)[0] > 0}
        self._items = [
            Stage(item.steps, item.live_out) if isinstance(item, Compiled) else _InterpretedOp.of(item)
            for item in plan.items
        ]
        self._counts = [item.count if isinstance(item, Compiled) else None for item in plan.items]
        self._computed = {
            buffer for item in self._items if isinstance(item, Stage) for buffer in item.results
        }
        self._dead_after = self._last_uses()
        self._constraints = plan.graph.constraint_set
        self._remembered: dict[Symbols, Sizes] = {}

    def stages(self) -> Iterator[Stage]:
        """Every stage, those of subgraphs included."""
        for item in self._items:
            if isinstance(item, Stage):
                yield item
            else:
                for subgraph in item.subgraphs:
                    yield from subgraph.stages()

    def refuses_empty(self, symbols: Mapping[str, int]) -> bool:
        """Whether a symbol is 0 that the code takes to be at least 1. Only a cache's length is not."""
        return any(symbols.get(name) == 0 for name in self._positive)

    def _sizes(self, symbols: Symbols) -> Sizes:
        if (sizes := self._remembered.get(symbols)) is None:
            if len(self._remembered) >= _REMEMBERED_SIZES:
                self._remembered = {}
            sizes = self._remembered[symbols] = _checked_sizes(self._constraints, symbols)
        return sizes

    def _last_uses(self) -> list[list[Buffer]]:
        """For each item, the buffers that can be freed after it."""
        seen = {place.buffer for place in self._outputs}
        dead = []
        for item in reversed(self._items):
            used = (
                item.passed if isinstance(item, Stage) else [p.buffer for p in item.operands + item.results]
            )
            dead.append([buffer for buffer in used if buffer not in seen])
            seen.update(used)
        return dead[::-1]

    def run(self, call: Call, inputs: Sequence[Any], symbols: Mapping[str, int]) -> list[Any]:
        """The outputs in order. A pinned buffer is not read from `inputs`, and is None among the outputs."""
        sizes = self._sizes(tuple(symbols.items()))
        pinned = call.pinned.arrays if call.pinned else {}
        arrays = pinned | {
            p.buffer: _stored(p, x, sizes) for p, x in zip(self._inputs, inputs) if p.buffer not in pinned
        }
        for item, count, dead in zip(self._items, self._counts, self._dead_after):
            if isinstance(item, Stage):
                item.run(call, sizes, arrays)
                if count is not None:
                    if (size := int(_read(count[1], arrays, sizes))) < 0:
                        raise FallbackError("a size is negative")
                    sizes = self._sizes((*sizes.symbols.items(), (count[0], size)))
            else:
                results = self._evaluate(item, call, sizes, [_read(p, arrays, sizes) for p in item.operands])
                if item.finds_sizes:
                    sizes = self._sizes(tuple(_with_found(sizes.symbols, item, results).items()))
                arrays.update(
                    (place.buffer, _stored(place, x, sizes)) for place, x in zip(item.results, results)
                )
            for buffer in dead:
                arrays.pop(buffer, None)
        return [None if p.buffer in pinned else self._result(p, arrays, sizes) for p in self._outputs]

    def prepare(
        self, call: Call, inputs: Mapping[str, Array], symbols: Mapping[str, int], outputs: Sequence[str]
    ) -> PreparedCall | None:
        """A call for inputs typed like these, which takes over the workspace. None unless one small stage."""
        sizes, places = self._sizes(tuple(symbols.items())), self._inputs + self._outputs
        if len(self._items) != 1 or not isinstance(stage := self._items[0], Stage) or self._counts[0]:
            return None
        if any(isinstance(place, Opaque) for place in places):
            return None
        if stage.bytes_used(sizes) + sum(array.nbytes for array in inputs.values()) > MOST_BYTES:
            return None
        arrays = {p.buffer: _stored(p, x.copy(), sizes) for p, x in zip(self._inputs, inputs.values())}
        given = list(zip(inputs, arrays.values(), strict=True))
        arguments = stage.arguments(call, sizes, arrays)
        results = [(name, _read(place, arrays, sizes)) for name, place in zip(outputs, self._outputs)]
        return PreparedCall(call, arguments, given, results, (self, sizes, arrays))

    def _result(self, place: Storage, arrays: Mapping[Buffer, Any], sizes: Sizes) -> Any:
        content = _read(place, arrays, sizes)
        return content if place.buffer in self._computed else _copied(content)

    def _evaluate(self, item: _InterpretedOp, call: Call, sizes: Sizes, operands: list[Any]) -> Sequence[Any]:
        op = item.op
        if item.subgraphs:
            subgraphs = [functools.partial(each.run, call, symbols=sizes.symbols) for each in item.subgraphs]
            if (results := run_control(op, subgraphs, operands, call.iterations)) is not None:
                return results
        start = time.perf_counter()
        results = interpreter().evaluate(op, operands)
        if call.timings is not None:
            name, taken = item.name, time.perf_counter() - start
            call.timings.append(Timing((op.type_name,), name, taken, None, "interpreter", item.reason))
        return results


def _checked_sizes(constraints: ConstraintSet, symbols: Symbols) -> Sizes:
    """C trusts every size, so nothing runs on sizes that the graph does not allow."""
    try:
        constraints.check(dict(symbols))
    except MirError:
        raise FallbackError("the sizes break a constraint of the model") from None
    if not constraints.assumptions_hold(dict(symbols)):
        raise FallbackError("a float rounds to another size than the one compiled for")
    return Sizes({CAPACITY_NAME: 0, **dict(symbols)})


def _with_found(symbols: Mapping[str, int], item: _InterpretedOp, results: Sequence[Any]) -> dict[str, int]:
    """The symbols, with those that the op's data has now decided."""
    found = dict(symbols)
    for value, result in zip(item.op.outputs, results, strict=True):
        if value.shape and not value.type.containers:
            for size, actual in zip(value.shape, result.shape):
                if isinstance(size, Dim) and size.name:
                    found.setdefault(size.name, actual)
    return found


def _stored(place: Storage, value: Any, sizes: Sizes) -> Any:
    """The value as C reads it: dense, aligned, and of the inferred type."""
    if isinstance(place, Opaque):
        return value
    array = np.asarray(value, order="C")
    if array.shape != sizes.geometry(place).shape or array.dtype != place.buffer.dtype:
        raise FallbackError(f"a tensor of shape {array.shape} was inferred to be {place.shape}")
    return array if array.flags.aligned else array.copy()


def _read(place: Storage, arrays: Mapping[Buffer, Any], sizes: Sizes) -> Any:
    """The value as a numpy view of its buffer."""
    buffer = place.buffer
    if isinstance(place, Opaque):
        return arrays[buffer]
    shape, strides, offset = sizes.geometry(place)
    if 0 in shape:
        return np.empty(shape, buffer.dtype)
    data = sizes.contents(buffer) if buffer.is_known else arrays[buffer]
    if buffer.dtype.isbuiltin == 1:
        return np.ndarray(shape, buffer.dtype, data, offset, strides)
    # As bytes, since narrow floats offer no buffer of their own.
    return np.ndarray(shape, buffer.dtype, data.reshape(-1).view(np.uint8), offset, strides)


def _copied(content: Any) -> Any:
    if isinstance(content, list):
        return [_copied(item) for item in content]
    return None if content is None else np.array(content, order="C")
