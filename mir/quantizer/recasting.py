"""Makes ops compute in another float dtype."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.core.types import DType, as_dtype
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.graph import Graph
from mir.passes.dead_code import remove_dead_code
from mir.quantizer.job import QUANTIZED_SUFFIX

OTHER_FLOATS = tuple(map(as_dtype, ("float16", "bfloat16", "float64")))


def in_float32(graph: Graph) -> Graph:
    """A copy that computes in float32. Inputs, outputs, states, branches and loops keep their dtypes."""
    graph = graph.copy()
    recasting = Recasting(graph, OTHER_FLOATS, np.dtype(np.float32))
    for op in graph.operations:
        if isinstance(op, ops.Cast) and op.dtype in OTHER_FLOATS:
            recasting.recast(op, dtype=np.float32)
        elif can_recast(op) and recasting.slots_of(op):
            recasting.recast(op)
    recasting.finish()
    return graph


def can_recast(op: Operation) -> bool:
    return op.is_builtin and op.is_pure and not (op.ignores_quantization or op.takes_containers)


class Recasting:
    """Puts Casts around each op that is recast. The next one sees through them, and those left unused go."""

    def __init__(self, graph: Graph, sources: Collection[DType], target: DType) -> None:
        self._graph, self._sources, self._target = graph, sources, target
        self._in_target: dict[Value, Value] = {}
        self._cast_back: list[tuple[Value, Value]] = []

    def slots_of(self, op: Operation) -> list[int]:
        """Of the operands whose dtype would change."""
        return [
            slot
            for slot, x in enumerate(op.inputs)
            if x.dtype is not None and x.dtype in self._sources and op.role_of(slot) in ("data", "weight")
        ]

    def recast(self, op: Operation, **attributes: object) -> bool:
        """False if the op takes no operands of the target dtype."""
        b, operands = Builder(self._graph, before=op, origin=op.origin), list(op.inputs)
        for slot in self.slots_of(op):
            operands[slot] = self.cast(b, operands[slot])
        try:
            twin = op.copy_with_inputs(operands, **attributes)
            twin.fresh_symbols = op.fresh_symbols
            results = b.add_all(twin)
        except MirError:
            return False
        for old, new in zip(op.outputs, results, strict=True):
            back = new if new.dtype == old.dtype else b.add(ops.Cast(new, dtype=old.known_dtype))
            self._graph.replace_all_uses(old, back)
            if back is not new:
                self._in_target[back] = new
                self._cast_back.append((back, new))
        return True

    def cast(self, b: Builder, value: Value) -> Value:
        """The value in the target dtype. A constant is stored so."""
        if value not in self._in_target:
            source = value.producer
            if isinstance(source, ops.Constant):
                self._in_target[value] = b.constant(source.value.astype(self._target))
            elif isinstance(source, ops.Transpose) and isinstance(source.x.producer, ops.Constant):
                self._in_target[value] = b.add(source.copy_with_inputs([self.cast(b, source.x)]))
            else:
                self._in_target[value] = b.add(ops.Cast(value, dtype=self._target))
        return self._in_target[value]

    def finish(self) -> None:
        """Each new tensor takes the name of the one that it stands for."""
        for back, new in self._cast_back:
            name, aside = back.name, f"{back.name}_{back.known_dtype.name}"
            if back.is_output:
                name += QUANTIZED_SUFFIX
            elif back.is_named and not self._graph.has_name(aside):
                self._graph.rename(back, aside)
            if back.is_named and not self._graph.has_name(name):
                self._graph.rename(new, name)
        remove_dead_code(self._graph)
