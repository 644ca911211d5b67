"""Walks a graph, and gives each op to its rule, or else to its decomposition."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mir import Graph, MirError, Value, ops
from mir.base.errors import UnknownTypeError
from mir.base.limits import MAX_NESTING, check_operation_count
from mir.core.operation import Operation
from mir.core.types import Array, Shape
from mir.graph.builder import Builder
from mir.graph.decompositions import expand, has_decomposition
from mir.passes.constants import evaluate
from mir.symbolic.dim import all_static

from ..file.codes import MAX_BLOB_RANK
from .activations import ActivationRules
from .booleans import BooleanRules
from .emitter import FLOATS_ONLY, Written, size_parameters
from .frames import NoLayerError, natural, without_batch
from .indexing import IndexingRules
from .layout import LayoutRules
from .net import Blob, Draft
from .precision import holds_wide_integers, needs_float32
from .products import ProductRules
from .recurrent import RecurrentRules
from .resize import ResizeRules
from .statistics import StatisticsRules
from .windows import BatchError


class Obstacle(NamedTuple):
    """An op that cannot be written."""

    op: Operation
    error: MirError


class NcnnWriter(
    ActivationRules,
    BooleanRules,
    IndexingRules,
    LayoutRules,
    ProductRules,
    RecurrentRules,
    ResizeRules,
    StatisticsRules,
):
    """No two of its bases have a rule for the same op, so their order does not matter."""

    def __init__(self, graph: Graph) -> None:
        """Rules add ops to the graph, so it must be a copy."""
        super().__init__(graph)
        self.obstacles: dict[Draft, Obstacle] = {}
        """By the draft that stands in for the op. It matters only if an output turns out to need it."""
        self._op_count = 0

    def write_graph(self) -> list[Blob]:
        """Drafts the layers of the whole graph, and returns the blobs of its outputs."""
        for value in self.graph.inputs:
            self._write_input(value)
        for op in self.graph.operations:
            self.layer_name, self.in_float32 = op.name, False
            self._write(op, op, None, 0)
        self.layer_name = ""
        return [self._output(value) for value in self.graph.outputs]

    def write_initial_value(self, state: Value, array: Array) -> Blob:
        return self.memory(np.broadcast_to(array, self.fixed(state.dims)), self.blobs[state].dims)

    def _write_input(self, value: Value) -> None:
        dims, self.layer_name = _interface_dims(value), value.name
        self.in_float32 = holds_wide_integers(value)
        sizes = size_parameters([size if isinstance(size, int) else -1 for size in dims])
        blob = self.blobs[value] = self.emit("Input", [], dims, sizes)
        blob.holds_int32 = (
            value.known_dtype.kind in "iu" and value.quantization is None and _picks_rows(value)
        )
        self.inputs.append(blob)

    def _output(self, value: Value) -> Blob:
        self.in_float32 = holds_wide_integers(value)
        try:
            return self.blob(value, _interface_dims(value))
        except MirError as error:
            if value.producer is None:
                raise
            draft = Draft("", "", [self.blobs[value]] if value in self.blobs else [], [Blob((1,))])
            self.drafts.append(draft)
            self.obstacles[draft] = Obstacle(value.producer, error)
            return draft.tops[0]

    def _write(self, op: Operation, root: Operation, cause: MirError | None, depth: int) -> None:
        """`root` is the graph's op that this one is part of, and `cause` why that was decomposed."""
        self._op_count += 1
        check_operation_count(self._op_count)
        if self._fold(op) or all(value.type.contents is not None for value in op.outputs):
            return
        in_float32 = self.in_float32 = self.in_float32 or needs_float32(op)
        try:
            try:
                written, added = self._attempt(op, decomposes=False)
            except NoLayerError as error:
                if error.is_final or not has_decomposition(op) or depth > MAX_NESTING:
                    raise
                cause = cause or error
                written, added = self._attempt(op, decomposes=True)
        except (NoLayerError, UnknownTypeError) as error:
            self._stand_in(op, Obstacle(root, cause if isinstance(cause, BatchError) else error))
            return
        for each in added:
            self.in_float32 = in_float32
            self._write(each, root, cause, depth + 1)
        results = written if isinstance(written, Sequence) else [written]
        for result, made in zip(op.outputs, results, strict=False):  # A layer may leave unused results out.
            self._bind(result, made)

    def _bind(self, result: Value, made: Blob | Value) -> None:
        if isinstance(made, Value) and made in self.arrays:
            self.arrays[result] = (
                self.arrays[made].astype(result.known_dtype).reshape(self.fixed(result.dims))
            )
        elif (blob := self.blobs.get(made) if isinstance(made, Value) else made) is not None:
            self.blobs[result] = blob
            blob.name = blob.name or (result.name if result.is_named else "")

    def _attempt(self, op: Operation, *, decomposes: bool) -> tuple[Written, list[Operation]]:
        """Runs the op's rule or its decomposition. Returns the results, and the ops that this added."""
        b = self.b = Builder(self.graph, before=op, origin=op.origin)
        _check_types(op)
        if decomposes:
            return expand(b, op, op.inputs), b.added
        try:
            with b.attempt():
                return self.visit(op), b.added
        except BatchError:
            if (unrolled := self.sample_by_sample(op)) is None:
                raise
            return unrolled, b.added

    def _fold(self, op: Operation) -> bool:
        """Computes the op now if its operands are known, and says whether all its results are."""
        if isinstance(op, ops.Constant):
            self.arrays[op.output] = op.value
        elif op.is_pure and not op.subgraphs and op.inputs and all(x in self.arrays for x in op.inputs):
            with contextlib.suppress(MirError):  # It matters only if the result is needed.
                self.arrays.update(
                    zip(op.outputs, evaluate(op, [self.arrays[x] for x in op.inputs]), strict=True)
                )
        for result in op.outputs:
            if result.type.contents and (numbers := all_static(result.type.contents)) is not None:
                self.arrays[result] = np.array(numbers, result.dtype).reshape(self.fixed(result.dims))
        return all(result in self.arrays for result in op.outputs)

    def _stand_in(self, op: Operation, obstacle: Obstacle) -> None:
        tops = [Blob(natural(result.shape or ())) for result in op.outputs]
        draft = Draft("", "", [self.blobs[x] for x in op.inputs if x in self.blobs], tops)
        self.drafts.append(draft)
        self.obstacles[draft] = obstacle
        self.blobs.update(zip(op.outputs, tops, strict=True))


def _check_types(op: Operation) -> None:
    if isinstance(op, ops.Foreign):
        raise NoLayerError(f"mir cannot run it: {op.reason}" if op.reason else "mir does not know it")
    values = (*op.inputs, *op.outputs)
    is_quantized = isinstance(op, ops.LinearQuantization) or any(value.quantization for value in values)
    if is_quantized and not _is_at_interface(op):
        raise NoLayerError(FLOATS_ONLY, is_final=True)
    for value in values:
        if value.type.containers or value.known_dtype.kind not in "biufV":
            raise NoLayerError(f"a blob cannot hold {value.type}", is_final=True)


def _is_at_interface(op: Operation) -> bool:
    """Whether an op only moves or converts a quantized input or output, which is written as real numbers."""
    if not isinstance(op, ops.LinearQuantization):
        return _keeps_numbers(op)
    if not (op.static_quantization and op.static_quantization.is_per_tensor):
        return False
    return isinstance(op, ops.Dequantize) or not any(
        isinstance(reader, ops.Dequantize) for reader in _readers(op.output, _keeps_numbers)
    )


def _keeps_numbers(op: Operation) -> bool:
    """Whether it rearranges one tensor, and adds nothing but zeros. A Gather may read a stored table."""
    is_plain = op.moves_elements and len(op.data_operands) == 1 and not isinstance(op, ops.Gather)
    has_fill = isinstance(op, ops.Pad) and op.fill is not None
    return is_plain and not has_fill and op.inputs[0].quantization == op.outputs[0].quantization


def _readers(value: Value, passes: Callable[[Operation], bool]) -> Iterator[Operation]:
    """The ops that read a tensor, directly or through ops that `passes` accepts."""
    waiting = [value]
    while waiting:
        for op, _ in waiting.pop().uses:
            yield op
            waiting.extend(op.outputs if passes(op) else ())


def _interface_dims(value: Value) -> Shape:
    if value.shape is None or value.dtype is None or value.type.containers or value.dtype.kind not in "biufV":
        raise MirError(
            f"'{value.name}' must be a tensor of real numbers with a known rank, not {value.type}."
        )
    if len(dims := without_batch(value.dims)) > MAX_BLOB_RANK:
        raise MirError(
            f"'{value.name}' is {value.type}, but a blob has at most {MAX_BLOB_RANK} axes beside the batch."
        )
    return dims


def _picks_rows(value: Value) -> bool:
    """Whether it picks rows of a table, perhaps after a change of shape or of integer type."""
    waiting = [value]
    while waiting:
        for op, slot in waiting.pop().uses:
            if isinstance(op, ops.Gather) and slot == 1:
                return True
            if isinstance(op, ops.View | ops.Cast | ops.Transpose | ops.Clip) and not slot:
                waiting.append(op.output)
    return False
