"""The visitor that turns a graph, and the graphs inside it, into nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from mir import Graph, MirError, Operation, Value, ops
from mir.base.errors import located
from mir.core.types import BOOL, INT64, TensorType

from .attention import AttentionRules
from .container import ContainerRules
from .dtypes import DtypeRules
from .elementwise import ElementwiseRules
from .emitter import Written
from .foreign import ForeignRules
from .image import ImageRules
from .layout import LayoutRules
from .microsoft import MicrosoftRules, is_stored_in_blocks, operator_for
from .nodes import OnnxGraph, Tensor
from .pooling import PoolingRules
from .reduction import ReductionRules
from .resize import ResizeRules

_TRUTH = TensorType(BOOL, ())
# The opset that brought each family of dtypes; the first prefix that fits counts.
_DTYPE_OPSETS = {
    "float8_e8m0": 24,
    "float8": 19,
    "float4": 23,
    "int4": 21,
    "uint4": 21,
    "int2": 25,
    "uint2": 25,
}


class OnnxWriter(
    AttentionRules,
    ContainerRules,
    ElementwiseRules,
    ForeignRules,
    ImageRules,
    LayoutRules,
    MicrosoftRules,
    PoolingRules,
    ReductionRules,
    ResizeRules,
    DtypeRules,
):
    """No two of its unrelated bases define the same name, so their order does not matter."""

    def write_main(self, graph: Graph) -> OnnxGraph:
        body = self._write_body(graph, [])
        for (tensor, _), value in zip(body.outputs, graph.outputs, strict=True):
            tensor.name = value.name
        return body

    def _write_body(self, graph: Graph, captured: Sequence[Tensor]) -> OnnxGraph:
        """The graph's last inputs are `captured` outer tensors, which ONNX refers to by name."""
        own_inputs = graph.inputs[: len(graph.inputs) - len(captured)]
        body = OnnxGraph([(Tensor(value.name), self._stored_type(graph, value)) for value in own_inputs])
        tensors = self.tensors
        tensors.update(zip(graph.inputs, [*(tensor for tensor, _ in body.inputs), *captured], strict=True))
        node_name = self.node_name
        with self.inside(body):
            for op in graph.operations:
                results = self.write_op(op, [tensors[operand] for operand in op.inputs])
                for value, tensor in zip(op.outputs, results, strict=True):
                    if not is_stored_in_blocks(value):
                        self._note_type(value.type)
                    tensors[value] = tensor
                    if not tensor.name and value.is_named:
                        tensor.name = value.name
            self._write_outputs(graph)
        self.node_name = node_name
        return body

    def _write_outputs(self, graph: Graph) -> None:
        # Each output needs a node of this body that makes no other output.
        available = {tensor for node in self.body.nodes for tensor in node.outputs}
        for value in graph.outputs:
            tensor = self.tensors[value]
            is_model_input = value.producer is None and not graph.is_subgraph
            if tensor not in available and not is_model_input:
                if value.type.containers:
                    self.require(16, "passing a sequence or an optional through")
                tensor = self.node("Identity", tensor)
            available.discard(tensor)
            self.body.outputs.append((tensor, self._stored_type(graph, value)))

    def write_op(self, op: Operation, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        self.node_name = op.name
        with located(op.label):
            if (op_type := operator_for(op)) is not None:
                return [self.write_operator(op, op_type, operands)]
            return self.write_in_a_dtype_that_runs(op, operands)

    def _stored_type(self, graph: Graph, value: Value) -> TensorType:
        self._note_type(value.type)
        if graph.is_subgraph:
            return value.type
        if value.dtype is None:
            raise MirError(
                f"the dtype of '{value.name}' is unknown, and ONNX needs it. "
                "Register the unknown ops before it, or store their types in the file."
            )
        return value.type

    def _note_type(self, type: TensorType) -> None:
        if "optional" in type.containers:
            self.require(16, "an optional")
        name = "" if type.dtype is None else type.dtype.name
        if name == "bfloat16":
            self.since(22)  # when most ops took it up
        for prefix, opset in _DTYPE_OPSETS.items():
            if name.startswith(prefix):
                return self.require(opset, name)

    def visit_If(self, op: ops.If, condition: Tensor, *captured: Tensor) -> Written:
        branches = {name: self._write_body(branch, captured) for name, branch in op.subgraphs.items()}
        # ONNX infers the shapes, and trips on those of a branch that cannot run.
        for branch in branches.values():
            branch.outputs = [(tensor, replace(type, shape=None)) for tensor, type in branch.outputs]
        return self.nodes("If", len(op.outputs), condition, **branches)

    def visit_Loop(self, op: ops.Loop, *operands: Tensor) -> Written:
        count = 2 + op.carried_count
        body = self._write_body(op.body, operands[count:])
        return self.nodes("Loop", len(op.outputs), *operands[:count], body=body)

    def visit_Scan(self, op: ops.Scan, *operands: Tensor) -> Written:
        count = op.carried_count + op.scanned_count
        body = self._write_body(op.body, operands[count:])
        if any(value.shape is None for value in op.body.outputs):
            return self._scan_as_loop(
                op, body, operands[: op.carried_count], operands[op.carried_count : count]
            )
        return self.nodes(
            "Scan", len(op.outputs), *operands[:count], body=body, num_scan_inputs=op.scanned_count
        )

    def _scan_as_loop(
        self, op: ops.Scan, body: OnnxGraph, carried: Sequence[Tensor], scanned: Sequence[Tensor]
    ) -> Written:
        """ONNX Runtime's Scan needs the rank of every result of its body, and its Loop does not."""
        counter, condition = Tensor(), Tensor()
        with self.inside(OnnxGraph()) as start:
            for (row, _), x in zip(body.inputs[len(carried) :], scanned, strict=True):
                self.node("Gather", x, counter)
                start.nodes[-1].outputs = [row]
            goes_on = self.node("Identity", condition)
        body.nodes[:0] = start.nodes
        body.inputs = [(counter, TensorType(INT64, ())), (condition, _TRUTH), *body.inputs[: len(carried)]]
        body.outputs.insert(0, (goes_on, _TRUTH))
        return self.nodes(
            "Loop", len(op.outputs), self.dims(scanned[0], 0), self.constant(True), *carried, body=body
        )
