"""Ops, and the differences between two, in a line each."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from mir import ops
from mir.analysis.distance import distance
from mir.base.errors import shortened
from mir.core.attributes import hashable
from mir.core.operation import Operation
from mir.core.types import TensorType
from mir.core.value import Value
from mir.debug.compare.measure import real_numbers
from mir.text.literals import format_quantization

_ELEMENTS_SHOWN = 8


def settings(op: Operation) -> dict[str, Any]:
    """The attributes that decide what an op computes, apart from subgraphs and weights."""
    if isinstance(op, ops.Foreign):
        return dict(op.properties)
    if isinstance(op, ops.Constant):
        return {}
    return {name: value for name, value in op.attributes.items() if name not in op.subgraphs}


def module_of(op: Operation | None) -> str:
    """The dotted path of the module that holds the op; "" where its source gives none."""
    return ".".join(op.origin.scope) if op is not None and op.origin is not None else ""


def located_label(op: Operation) -> str:
    """The label, with the module if the name does not say it: `FullyConnected 'linear_13' in layers.1.up`."""
    scope = op.origin.scope if op.origin else ()
    return op.label if all(part in op.name for part in scope) else f"{op.label} in {shortened(module_of(op))}"


def describe(op: Operation) -> str:
    shown = ", ".join(f"{name}={_shown(value)}" for name, value in settings(op).items() if value is not None)
    return f"{located_label(op)} {shown}".rstrip()


def attribute_changes(old: Operation, new: Operation) -> list[str]:
    before, after = settings(old), settings(new)
    changes = [
        f"{name}: {_shown(before.get(name))} -> {_shown(after.get(name))}"
        for name in before | after
        if hashable(before.get(name)) != hashable(after.get(name))
    ]
    return (
        changes + quantization_change("quantization", old.output, new.output)
        if old.outputs and new.outputs
        else changes
    )


def weight_changes(old: Operation, new: Operation) -> list[str]:
    """How the constants that the two ops read differ."""
    if isinstance(old, ops.Constant) and isinstance(new, ops.Constant):
        return _constant_changes("value", old, new)
    changes = []
    for index, (a, b) in enumerate(zip(_constants_last(old), _constants_last(new), strict=False)):
        if isinstance(a.producer, ops.Constant) and isinstance(b.producer, ops.Constant):
            role = "constant" if new.is_commutative else new.slots[min(index, len(new.slots) - 1)].name
            changes += _constant_changes(f"{role} '{shortened(b.name)}'", a.producer, b.producer)
    return changes


def _constants_last(op: Operation) -> list[Value]:
    """The operands, in an order that does not depend on how a commutative op was written."""
    return sorted(op.inputs, key=lambda value: op.is_commutative and isinstance(value.producer, ops.Constant))


def _constant_changes(what: str, old: ops.Constant, new: ops.Constant) -> list[str]:
    before, after = old.constant_result(), new.constant_result()
    types = [TensorType(op.data.dtype, op.data.shape) for op in (old, new)]
    changes = quantization_change(f"quantization of {what}", old.output, new.output)
    if types[0] != types[1]:
        changes = [f"{what}: {types[0]} -> {types[1]}"]
    if before is None or after is None or before.shape != after.shape:
        return changes
    if old.quantization != new.quantization:
        before, after = real_numbers(before, old.quantization), real_numbers(after, new.quantization)
    if not (gap := distance(after, before)).unequal and math.isfinite(gap.absolute):
        return changes
    if before.size <= _ELEMENTS_SHOWN:
        return [*changes, f"{what}: {_shown(before)} -> {_shown(after)}"]
    if math.isinf(gap.absolute):
        return [*changes, f"{what}: its NaNs or infinities are in other places"]
    return [
        *changes,
        f"{what}: {gap.unequal:,} of {before.size:,} elements differ, by up to {gap.absolute:.3g}",
    ]


def quantization_change(what: str, old: Value, new: Value) -> list[str]:
    if old.quantization == new.quantization:
        return []
    a, b = old.quantization, new.quantization
    if a is not None and b is not None and a.axis == b.axis is not None and len(a.scale) == len(b.scale):
        steps = (zip(q.scale, q.zero_point, strict=True) for q in (a, b))
        if count := sum(map(operator.ne, *steps)):
            return [f"{what}: {count} of {len(a.scale)} scales or zero points differ"]
    before, after = (
        "none"
        if q is None
        else format_quantization(q)
        if q.axis is None
        else f"{len(q.scale)} scales from {q.scale[0]:.4g}"
        for q in (old.quantization, new.quantization)
    )
    return [f"{what}: {before} -> {after}"]


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return str(
            value.reshape(-1) if value.size <= _ELEMENTS_SHOWN else TensorType(value.dtype, value.shape)
        )
    return f"{value:.7g}" if isinstance(value, float) else str(value)
