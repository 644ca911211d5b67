"""Chains of elementwise ops on one 8-bit tensor, such as x * Sigmoid(x), as one lookup table."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.core.value import Value

from ..ir.plan import interpreter
from ..ir.views import INT8, UINT8, Array, TensorView
from .quantize import QuantizeLowering


class _Table(NamedTuple):
    """A tensor as a function of the source's 256 integers."""

    source: Value
    entries: Array
    is_looked_up: bool


class TableLowering:
    def __init__(self, plain: QuantizeLowering) -> None:
        self._plain = plain
        self._tables: dict[Value, _Table] = {}

    def lower(self, op: Operation) -> TensorView | None:
        """The result as a lookup in the chain's source, if that saves a pass. The ops between go unread."""
        if not isinstance(op, ops.Unary | ops.Binary) or not all(map(_is_bytes, (*op.inputs, op.output))):
            return None
        numbers = {value: number for value in op.inputs if (number := self._number(value)) is not None}
        tables = {value: self._table(value) for value in op.inputs if value not in numbers}
        sources = {table.source for table in tables.values()}
        if len(sources) != 1 or (source := sources.pop()).dims != op.output.dims:
            return None
        try:
            operands = [tables[value].entries if value in tables else numbers[value] for value in op.inputs]
            (entries,) = interpreter().evaluate(op, operands)
        except MirError:
            return None
        saves_a_pass = len(tables) > 1 or any(table.is_looked_up for table in tables.values())
        is_clamp = np.array_equal(entries, operands[0].clip(entries.min(), entries.max()))
        self._tables[op.output] = _Table(
            source, entries, saves_a_pass or (len(op.inputs) == 1 and not is_clamp)
        )
        return self._plain.looked_up(self._plain.views[source], entries) if saves_a_pass else None

    def _number(self, value: Value) -> Array | None:
        view = self._plain.views[value]
        return None if view.size != 1 or (array := view.array()) is None else array.reshape(())

    def _table(self, value: Value) -> _Table:
        stored = np.arange(256) + np.iinfo(value.known_dtype).min
        return self._tables.get(value) or _Table(value, stored.astype(value.known_dtype), False)


def _is_bytes(value: Value) -> bool:
    return (
        value.dtype in (INT8, UINT8) and value.quantization is not None and value.quantization.is_per_tensor
    )
