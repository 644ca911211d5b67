"""Products and embeddings that read narrow weights as they are stored, and never widen them in memory."""

from __future__ import annotations

from mir import ops
from mir.core.operation import Operation
from mir.core.quantization import Quantization
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.symbolic.dim import ceil_div, product

from ..ir import functions as f
from ..ir.formula import apply
from ..ir.steps import Field, Kernel
from ..ir.views import FLOAT, INDEX, PRECISIONS, Shape, TensorView, estimate
from . import tiling
from .builder import Builder
from .elementwise import cast
from .packing import PackedMatrix, StoredMatrix, pack_matrix

_INT8_LEVEL = 4
"""The accuracy_level that allows activations to be rounded to int8."""
_TASK_BYTES = 1 << 14
"""Weights that a task reads. With one row that takes about a microsecond."""
_BLOCK_BYTES = 1 << 18
"""Rows of a task, which stay in the second-level cache while the panels pass."""
_MOST_BLOCK_ROWS, _MOST_BLOCK_COLUMNS = 192, 256
_ENOUGH_TASKS = 128
_ROUNDED_IN_A_TASK = 8192


def _source(value: Value) -> tuple[ops.Constant, bool, Quantization | None] | None:
    """The constant that a value widens, dequantizes or transposes; whether it is transposed; its scales."""
    is_transposed, scheme = False, value.quantization
    while not isinstance(op := value.producer, ops.Constant):
        if isinstance(op, ops.Transpose) and op.permutation == (1, 0) and op.x.quantization is None:
            is_transposed = not is_transposed
        elif isinstance(op, ops.Dequantize) and op.scale is None and op.output.dtype == FLOAT:
            scheme = op.x.quantization
        elif not (isinstance(op, ops.Cast) and op.dtype == FLOAT and op.x.dtype in PRECISIONS):
            return None
        value = op.x
    return (op, is_transposed, scheme) if scheme == value.quantization else None


def is_narrow_weight(op: Operation) -> bool:
    """Whether its result may be read only in packed form, so that it had better wait until it is needed."""
    source = _source(op.outputs[0]) if len(op.outputs) == 1 else None
    return source is not None and any(
        StoredMatrix(source[0], axis, source[2]).can_be_packed for axis in (0, 1)
    )


def move_into_branches(graph: Graph) -> None:
    """Gives branches the narrow weights that they capture as constants of their own, which share the data."""
    for op in graph.operations:
        for subgraph in op.subgraphs.values():
            for inner, outer in zip(subgraph.inputs, op.captured) if isinstance(op, ops.If) else ():
                if (
                    isinstance(weight := outer.producer, ops.Constant)
                    and inner.use_count
                    and subgraph.operations
                    and is_narrow_weight(weight)
                ):
                    twin = subgraph.add(weight.copy_with_inputs([]), before=subgraph.operations[0])
                    subgraph.replace_all_uses(inner, twin)
            move_into_branches(subgraph)


def packed_operand(op: Operation) -> tuple[Value, StoredMatrix] | None:
    """The operand that a packed kernel would read in place of its view, if `op` has such a kernel."""
    if isinstance(op, ops.FullyConnected | ops.MatMul):
        slot, depth_axis = 1, int(isinstance(op, ops.FullyConnected))
    elif isinstance(op, ops.Gather) and op.axis == op.batch_dims == 0:
        slot, depth_axis = 0, 1
    else:
        return None
    weight = op.inputs[slot]
    others = [value for at, value in enumerate((*op.inputs, op.output)) if at != slot]
    if any(value.quantization for value in others) or op.output.dtype not in PRECISIONS:
        return None
    if (weight.quantization and not op.computes_in_floats) or (source := _source(weight)) is None:
        return None
    constant, is_transposed, scheme = source
    matrix = StoredMatrix(constant, depth_axis ^ is_transposed, scheme)
    if not matrix.can_be_packed or (isinstance(op, ops.Gather) and scheme is None):
        return None
    return weight, matrix


class PackedLowering:
    def __init__(self, plain: Builder) -> None:
        self.plain, self.target = plain, plain.target
        self.width = max(2 * self.target.lanes, 8) if not self.target.exported else self.target.lanes
        self._matrices: dict[StoredMatrix, PackedMatrix] = {}

    def lower(self, op: Operation, matrix: StoredMatrix) -> TensorView:
        if matrix not in self._matrices:  # tied weights are packed once
            self._matrices[matrix] = pack_matrix(matrix, self.width)
        lower = self._gather if isinstance(op, ops.Gather) else self._product
        return self._as(lower(op, matrix, self._matrices[matrix]), op.output)

    def _as(self, reals: TensorView, value: Value) -> TensorView:
        dtype = value.known_dtype
        return reals if dtype == FLOAT else self.plain.compute(lambda x: cast(x, dtype), reals)

    def _floats(self, value: Value) -> TensorView:
        view = self.plain.views[value]
        return view if view.dtype == FLOAT else self.plain.compute(lambda x: cast(x, FLOAT), view)

    def _gather(self, op: Operation, matrix: StoredMatrix, packed: PackedMatrix) -> TensorView:
        indices = self.plain.views[op.inputs[1]]
        if indices.dtype != INDEX:
            indices = self.plain.compute(lambda index: cast(index, INDEX), indices)
        fields: dict[str, Field] = {
            "weights": packed.fields,
            "columns": matrix.columns,
            "depth": matrix.depth,
        }
        operands = packed.view, self.plain.dense(indices)
        rows = TensorView.new(FLOAT, op.output.dims)
        self.plain.call(
            Kernel("packed.h", "packed_gather", "packed_gather", fields, operands, indices.size), rows
        )
        return rows

    def _product(self, op: Operation, matrix: StoredMatrix, packed: PackedMatrix) -> TensorView:
        plain, x = self.plain, self._floats(op.inputs[0])
        rows = product(x.shape[:-1])
        x = plain.dense_rows(plain.reshape(x, (rows, matrix.depth)))
        if packed.depth > matrix.depth:
            x = plain.pad(x, (0, 0), (0, packed.depth - matrix.depth))
        rounds = matrix.quantization is not None and op.attributes.get("accuracy_level") == _INT8_LEVEL
        if rounds:
            x = self._rounded(x, packed.group)
        result = self._multiply(x, packed, op.output.dims, rounds)
        for bias in op.inputs[2:]:
            result = plain.compute(lambda y, b: apply(f.ADD, y, b), result, self._floats(bias))
        return result

    def _rounded(self, x: TensorView, group: int) -> TensorView:
        """The rows as kernels/packed_int8.h reads them. Products of the same rows share this."""
        rows, depth = x.shape
        block_rows = max(_ROUNDED_IN_A_TASK // estimate(depth), 1)
        fields = {
            "rows": rows,
            "depth": depth,
            "stride": x.strides[0],
            "block_rows": block_rows,
            "group": group,
        }
        kernel = Kernel("packed_int8.h", "round_rows", "round_rows", fields, (x,), ceil_div(rows, block_rows))
        for step in self.plain.steps[::-1]:
            if step.label or step.jump:  # what lies before may not have run, or ran on other rows
                break
            if step.kernel == kernel and step.target is not None:
                return step.target
        rounded = TensorView.new(FLOAT, (rows, depth // 4 + depth // group * 2))
        self.plain.call(kernel, rounded)
        return rounded

    def _multiply(self, x: TensorView, packed: PackedMatrix, shape: Shape, rounds: bool) -> TensorView:
        (rows, row_floats), columns = x.shape, shape[-1]
        if self.target.exported:
            tile_rows = block_rows = 1
        else:
            fitting = self.target.registers // 4 if rounds else self.target.registers * 3 // 8
            tile_rows = min(fitting, tiling.most_rows(x.strides[0]), estimate(rows))
            most = min(max(_BLOCK_BYTES // (4 * estimate(row_floats)), 48), _MOST_BLOCK_ROWS)
            block_rows = tiling.even_block(rows, most, tile_rows)
        panels = -(-estimate(columns) // self.width)
        block_panels = max(round(_TASK_BYTES * panels / (4 * estimate(packed.view.size))), 1)
        block_panels = min(max(block_panels, panels // _ENOUGH_TASKS), _MOST_BLOCK_COLUMNS // self.width)
        if self.target.exported:
            block_panels = 1
        pass_depth = 0 if rounds or tile_rows == 1 else tiling.L1_FLOATS * 2 // 3 // self.width
        fields: dict[str, Field] = {
            "weights": packed.fields,
            "rows": rows,
            "columns": columns,
            "stride": x.strides[0],
            "tile_rows": tile_rows,
            "block_rows": block_rows,
            "block_panels": block_panels,
            "pass_depth": pass_depth,
            "group": packed.group,
        }
        header, function = (
            ("packed_int8.h", "packed_int8_product") if rounds else ("packed_product.h", "packed_product")
        )
        kernel = Kernel(
            header,
            function,
            "packed_product",
            fields,
            (x, packed.view),
            tasks=ceil_div(rows, block_rows) * -(-panels // block_panels),
            scratch=(block_rows * block_panels + pass_depth) * self.width,
            flops=2 * rows * columns * packed.depth,
        )
        return self.plain.launch(kernel, shape)
