"""Raises the QDQ form of ONNX and PT2E to ops on quantized tensors, which keep that form's arithmetic.

Every step is exact, but that a product of 8-bit tensors is then summed in integers, as engines do it. A
result within float32's error of a rounding tie can so land on the other side.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from mir import ops
from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.core.quantization import Arithmetic, Quantization
from mir.core.types import is_float
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.graph import Graph
from mir.graph.quantized import relabeled
from mir.integer.products import layer_of
from mir.integer.stored import clip_is_idle
from mir.passes.matching import made_by
from mir.passes.qdq_matching import (
    can_take_stored,
    commutes_with_rounding,
    constant_scales,
    float_weight,
    labeled_source,
    may_reduce_nothing,
    quantized_source,
    relabeled_operand,
    survives_a_round_trip,
)
from mir.shapes.quantization import real_dtype_of


def raise_quantization(graph: Graph, *, interface: bool = False) -> bool:
    """Edits in place, and says whether anything changed.

    Integer inputs and outputs keep their types, unless `interface` lets them take the quantization under
    which the graph reads and writes them.
    """
    changes = [raise_quantization(inner) for op in graph.operations for inner in op.subgraphs.values()]
    changes.append(_Raiser(graph).run())
    if interface:
        changes += [_label_input(graph, value) for value in graph.inputs]
        changes.append(_Raiser(graph).run())
        changes += [_label_output(graph, value) for value in graph.outputs]
    return any(changes)


class _Raiser:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.changed = False
        self._weights: dict[tuple[Value, Quantization], Value] = {}

    def run(self) -> bool:
        if any(isinstance(op, ops.LinearQuantization | ops.Bitcast) for op in self.graph.operations):
            for step in (self._type_operands, self._raise_to_quantize, self._raise_weights):
                for op in self.graph.operations:
                    if op.graph is self.graph and op.is_builtin and op.is_used:
                        step(op)
        return self.changed

    def _builder(self, op: Operation) -> Builder:
        return Builder(self.graph, before=op, origin=op.origin)

    def _replace(self, op: Operation, *results: Value) -> None:
        for old, new in zip(op.outputs, results, strict=True):
            self.graph.replace_all_uses(old, new)
        self.graph.erase_if_unused(op.output)
        for new in results:
            self.graph.erase_if_unused(new)
        self.changed = True

    # First, scales move from operands to types, and moving elements is done on the stored integers.

    def _type_operands(self, op: Operation) -> None:
        builder = self._builder(op)
        if isinstance(op, ops.Quantize):
            self._type_quantize(builder, op)
        elif isinstance(op, ops.Dequantize):
            if (scheme := constant_scales(op)) is not None:
                self._replace(
                    op, builder.add(ops.Dequantize(self._labeled(builder, op.x, scheme), name=op.name))
                )
        elif (source := relabeled_operand(op)) is not None:
            has_shortcut = relabeled_operand(source.producer) or made_by(source, ops.Constant)
            if op.quantization is not None and has_shortcut:
                self._replace(op, self._labeled(builder, source, op.quantization))
        elif op.keeps_scale and not may_reduce_nothing(op):
            self._move_stored(op, quantized_source, lambda stored: builder.add(ops.Dequantize(stored)))
            if op.graph is not None and not isinstance(op, ops.Pad):  # which would fill with the zero point
                self._move_stored(op, labeled_source, lambda stored: relabeled(builder, stored, None))

    def _type_quantize(self, builder: Builder, op: ops.Quantize) -> None:
        scheme = op.static_quantization or constant_scales(op)
        if scheme is None or op.x.dtype != scheme.real_dtype or op.quantization not in (None, scheme):
            return
        if op.rounding == "half_even" and (weight := float_weight(op.x)) is not None:
            stored = builder.constant(scheme.quantize(weight, reciprocal=op.reciprocal), quantization=scheme)
        elif op.scale is None:
            return
        else:
            stored = builder.add(op.copy_with_inputs([op.x], quantization=scheme, axis=None, block_size=None))
        self._replace(op, relabeled(builder, stored, op.quantization))

    def _labeled(self, builder: Builder, x: Value, scheme: Quantization) -> Value:
        while x.quantization != scheme and (source := relabeled_operand(x.producer)) is not None:
            x = source
        constant = made_by(x, ops.Constant)
        if constant is None or x.quantization == scheme:
            return relabeled(builder, x, scheme)
        known = self._weights.get((x, scheme))
        if known is None or known.producer is None or known.producer.graph is None:
            known = self._weights[x, scheme] = builder.constant(constant.data, quantization=scheme)
        if x.is_named and not known.is_named and x.use_count == 1 and self.graph.can_rename(x):
            name = x.name
            self.graph.rename(x, f"{name}/stored")
            self.graph.rename(known, name)
        return known

    def _move_stored(
        self, op: Operation, source_of: Callable[[Value], Value | None], restore: Callable[[Value], Value]
    ) -> None:
        """Puts an op that keeps scales ahead of the step that took its operands out of their type."""
        sources = {value: source for value in op.data_operands if (source := source_of(value)) is not None}
        schemes = {source.quantization for source in sources.values()}
        if (
            len(sources) < len(set(op.data_operands))
            or len(schemes) != 1
            or (scheme := schemes.pop()) is None
        ):
            return
        if not can_take_stored(op, scheme):
            return
        operands = [sources[x] if op.role_of(slot) == "data" else x for slot, x in enumerate(op.inputs)]
        try:
            results = self._on_stored(op, operands, scheme)
        except MirError:  # it moves elements away from their scales
            return
        self._replace(op, *map(restore, results))

    def _on_stored(self, op: Operation, operands: Sequence[Value], scheme: Quantization) -> Sequence[Value]:
        is_inferred = op.moves_elements and not isinstance(op, ops.Elementwise)
        return self._builder(op).add_all(
            op.copy_with_inputs(operands, quantization=None if is_inferred else scheme)
        )

    # Then each Quantize joins the op that feeds it.

    def _raise_to_quantize(self, op: Operation) -> None:
        if not isinstance(op, ops.Quantize) or op.rounding != "half_even":
            return
        scheme = op.static_quantization
        if scheme is None or not scheme.is_per_tensor or op.x.dtype != scheme.real_dtype:
            return
        for user, _ in op.x.uses:
            if user is not op and user.structural_key() == op.structural_key() and op.precedes(user):
                self._replace(user, op.output)
        arithmetic: Arithmetic = "pytorch" if op.reciprocal else "onnx"
        # Rounding keeps the order of numbers, so it can go ahead of ops that move, pick or clip them.
        value, passed = op.x, []
        while (result := self._quantized(value, scheme, arithmetic)) is None:
            inner = value.producer
            if inner is None or value.use_count > 1 or not commutes_with_rounding(inner, scheme):
                return
            passed.append(inner)
            value = inner.inputs[0]
        for inner in reversed(passed):
            if not isinstance(inner, ops.Relu | ops.Clip):
                (result,) = self._on_stored(inner, [result, *inner.inputs[1:]], scheme)
            elif not clip_is_idle(inner, scheme, arithmetic):
                clip = inner.copy_with_inputs([result], quantization=scheme, arithmetic=arithmetic)
                result = self._builder(inner).add(clip)
        self._replace(op, result)

    def _quantized(self, value: Value, scheme: Quantization, arithmetic: Arithmetic) -> Value | None:
        """The value under a quantization, from an op on quantized tensors. None if no such op gives it."""
        op = value.producer
        if op is None:
            return None
        if (source := quantized_source(value)) is not None:
            if source.quantization == scheme and survives_a_round_trip(scheme):
                return source
            return self._builder(op).add(ops.Requantize(source, quantization=scheme, arithmetic=arithmetic))
        is_plain = op.is_builtin and op.is_pure and not op.ignores_quantization and not op.takes_containers
        if not is_plain or value.use_count > 1 or len(op.outputs) > 1 or op.fresh_symbols:
            return None
        if isinstance(op, ops.Cast) or any(x.type.containers for x in op.inputs):
            return None
        if any(x.quantization for x in op.inputs) and not op.computes_in_floats:
            return None
        operands = [quantized_source(x) or x for x in op.inputs]
        floats = [x for x in operands if x.dtype is None or is_float(x.dtype)]
        if not any(x.quantization for x in operands) or not all(made_by(x, ops.Constant) for x in floats):
            return None
        return self._typed(op, operands, quantization=scheme, arithmetic=arithmetic)

    def _typed(self, op: Operation, operands: Sequence[Value], **keywords: object) -> Value | None:
        twin = op.copy_with_inputs(operands, **keywords)
        reals = [old for old, new in zip(op.inputs, operands, strict=True) if old is not new]
        if any(old.dtype != real_dtype_of(twin) for old in reals):
            return None
        return self._builder(op).add(twin)

    # Last, the layers that give floats read their weights as they are stored.

    def _raise_weights(self, op: Operation) -> None:
        layer = layer_of(op)
        weight = layer.weight if layer else op.x if isinstance(op, ops.Gather) else None
        step = None if weight is None else made_by(weight, ops.Dequantize)
        if step is None or step.static_quantization is None or any(x.quantization for x in op.inputs):
            return
        operands = [step.x if x is weight else quantized_source(x) or x for x in op.inputs]
        if (result := self._typed(op, operands, arithmetic="onnx")) is not None:
            self._replace(op, result)


def _label_input(graph: Graph, value: Value) -> bool:
    schemes, pending = set(), [value]
    while pending:
        for user, slot in pending.pop().uses:
            if user.moves_elements and user.role_of(slot) == "data" and len(user.data_operands) == 1:
                pending += user.outputs
            elif not isinstance(user, ops.Shape):
                schemes.add(user.quantization if relabeled_operand(user) else None)
    scheme = schemes.pop() if len(schemes) == 1 else None
    if scheme is None or not scheme.is_per_tensor or value.quantization is not None or value.is_output:
        return False
    plain = graph.add(ops.Bitcast(value, dtype=value.dtype), before=graph.operations[0])
    graph.replace_all_uses(value, plain)
    value.type = dataclasses.replace(value.type, quantization=scheme)
    return True


def _label_output(graph: Graph, value: Value) -> bool:
    op, source = value.producer, labeled_source(value)
    if op is None or source is None or source.quantization is None:
        return False
    for user, slot in value.uses:
        graph.replace_input(user, slot, graph.add(op.copy_with_inputs([source]), before=user))
    value.type = source.type
    graph.replace_all_uses(value, source)
    graph.erase(op)
    return True
