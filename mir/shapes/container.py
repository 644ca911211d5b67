"""Sequences and optionals. A sequence has a shape only if all its tensors have that one."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

from mir import ops
from mir.core.operation import Operation
from mir.core.types import BOOL, INT64, Container, TensorType
from mir.core.value import Value
from mir.shapes.contents import symbols_of, with_elements, without_elements
from mir.shapes.loops import body_results, iteration_count
from mir.shapes.rules import ShapeRules, Types, replaced
from mir.symbolic.condition import divisible
from mir.symbolic.dim import Size, ceil_div, minimum, symbols_in

_GROWTH: dict[type[Operation], int] = {ops.SequenceInsert: 1, ops.SequenceErase: -1, ops.Identity: 0}
_MAX_EDITS_FOLLOWED = 1024


def is_empty_container(type: TensorType) -> bool:
    return bool(type.containers) and type.contents == ()


def common_type(a: TensorType, b: TensorType) -> TensorType:
    """The most precise type that covers both. An empty container fits any."""
    if is_empty_container(a) and is_empty_container(b):
        return a
    if is_empty_container(a) or is_empty_container(b):
        other = b if is_empty_container(a) else a
        return replace(without_elements(other), containers=max(a.containers, b.containers, key=len))
    return TensorType(
        a.dtype if b.dtype is not None and a.dtype == b.dtype else None,
        a.shape if a.shape == b.shape else None,
        a.quantization if a.quantization == b.quantization else None,
        max(a.containers, b.containers, key=len),
    )


def _wrapped(type: TensorType, container: Container) -> TensorType:
    return replace(without_elements(type), containers=(container, *type.containers))


def _origin(sequence: Value) -> tuple[Value, Size]:
    """The earliest sequence that this one is known to have grown from, and by how many tensors."""
    growth: Size = 0
    for _ in range(_MAX_EDITS_FOLLOWED):
        op = sequence.producer
        if op is not None and type(op) in _GROWTH:
            sequence, growth = op.inputs[0], growth + _GROWTH[type(op)]
            continue
        if not isinstance(op, ops.Loop) or (index := op.outputs.index(sequence)) >= op.carried_count:
            break
        initial, taken = op.arguments[index], op.body.inputs[2 + index]
        (source, step), count = _origin(body_results(op, op.body)[index]), iteration_count(op)
        outer = set().union(*(symbols_of(value.type) for value in op.inputs))
        if source is not taken or count is None or not outer >= symbols_in(step).keys():
            break
        sequence, growth = initial, growth + count * step
    return sequence, growth


def _length(sequence: Value) -> Size | None:
    sequence, growth = _origin(sequence)
    source = sequence.producer
    if isinstance(source, ops.SequenceConstruct):
        return len(source.values) + growth
    count = _piece_count(source) if isinstance(source, ops.SplitToSequence) else None
    return None if count is None else count + growth


def _piece_count(op: ops.SplitToSequence) -> Size | None:
    if op.sizes is not None and op.sizes.shape != ():
        return op.sizes.shape[0] if op.sizes.shape else None
    (size,) = (1,) if op.sizes is None else op.sizes.type.contents or (None,)
    if op.x.shape is None or not isinstance(size, int) or not size:
        return None
    return ceil_div(op.x.dims[op.axis], size)


class ContainerRules(ShapeRules):
    def visit_SequenceConstruct(self, op: ops.SequenceConstruct) -> Types:
        if not op.values:
            return [TensorType(op.dtype, None, containers=("sequence",), contents=())]
        if (dtype := self.same_dtype(*op.values)) is not None and dtype != op.dtype:
            self.refuse(f"the sequence is of {op.dtype}")
        common = reduce(common_type, (_wrapped(value.type, "sequence") for value in op.values))
        return [replace(common, dtype=op.dtype)]

    def visit_SequenceInsert(self, op: ops.SequenceInsert) -> Types:
        self._item(op.sequence, "sequence")
        self.same_dtype(op.sequence, op.value)
        return [common_type(op.sequence.type, _wrapped(op.value.type, "sequence"))]

    def visit_SequenceErase(self, op: ops.SequenceErase) -> Types:
        return [_wrapped(self._item(op.sequence, "sequence"), "sequence")]

    def visit_SequenceAt(self, op: ops.SequenceAt) -> Types:
        item, position = self._item(op.sequence, "sequence"), self.scalar(op.position)
        source = op.sequence.producer
        if isinstance(source, ops.SequenceConstruct) and isinstance(position, int):
            if not -len(source.values) <= position < len(source.values):
                self.refuse(f"there is no position {position} among {len(source.values)} tensors")
            return [source.values[position].type]
        if item.shape is None and isinstance(source, ops.SplitToSequence) and source.x.shape:
            size = self.or_fresh(self._piece_size(source, position))
            return [self.moved(source.x, replaced(self.dims(source.x), source.axis, size))]
        return [item]

    def _piece_size(self, op: ops.SplitToSequence, position: Size | None) -> Size | None:
        if op.sizes is None or not op.sizes.type.contents or not isinstance(position, int):
            return None
        sizes = op.sizes.type.contents
        if op.sizes.rank:
            return sizes[position] if -len(sizes) <= position < len(sizes) else None
        if sizes[0] is None or position < 0:
            return None
        return self.require_size(minimum(sizes[0], op.x.dims[op.axis] - position * sizes[0]))

    def visit_SequenceLength(self, op: ops.SequenceLength) -> Types:
        self._item(op.sequence, "sequence")
        return [with_elements(TensorType(INT64, ()), [_length(op.sequence)])]

    def visit_SplitToSequence(self, op: ops.SplitToSequence) -> Types:
        shape = None
        if op.x.shape is not None:
            dims = self.check_axes(op.x, op.axis)
            sizes = set(op.sizes.type.contents or ()) if op.sizes else set()
            if op.sizes is None:
                shape = replaced(dims, op.axis)
            elif len(sizes) == 1 and (size := sizes.pop()) is not None:
                is_even = op.sizes.rank or self.holds(divisible(dims[op.axis], size))
                shape = replaced(dims, op.axis, size) if is_even else None
        return [TensorType(op.x.dtype, shape, op.x.quantization, ("sequence",))]

    def visit_ConcatSequence(self, op: ops.ConcatSequence) -> Types:
        item, length = self._item(op.sequence, "sequence"), _length(op.sequence)
        if item.shape is None:
            return [item]
        rank = len(item.shape) + op.stack
        if not -rank <= op.axis < rank:
            self.refuse(f"there is no axis {op.axis}")
        axis = op.axis % rank
        dims = (*item.shape[:axis], 1, *item.shape[axis:]) if op.stack else item.shape
        size = self.fresh() if length is None else length * dims[axis]
        return [replace(item, shape=replaced(dims, axis, size))]

    def visit_OptionalConstruct(self, op: ops.OptionalConstruct) -> Types:
        if op.value is None:
            return [TensorType(None, None, containers=("optional",), contents=())]
        return [_wrapped(op.value.type, "optional")]

    def visit_OptionalHasValue(self, op: ops.OptionalHasValue) -> Types:
        return [TensorType(BOOL, ())]

    def visit_OptionalValue(self, op: ops.OptionalValue) -> Types:
        if op.optional.type.containers[:1] != ("optional",):
            return [op.optional.type]  # A loop may have unwrapped it already.
        return [self._item(op.optional, "optional")]

    def _item(self, value: Value, container: Container) -> TensorType:
        containers = value.type.containers
        if containers[:1] != (container,) and value.dtype is not None:
            self.refuse(f"'{value.name}' must be a {container}")
        return replace(without_elements(value.type), containers=containers[1:])
