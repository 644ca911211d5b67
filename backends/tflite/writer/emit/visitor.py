"""Walks a graph, and notes each op that cannot be written in place of its operators."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from mir import ops
from mir.core.operation import Operation
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.importing.attributes import UnsupportedError

from ... import schema
from ...verbatim import Verbatim
from ..aliasing import copy_shared_operands
from ..cleanup import fuse_activations, remove_unused
from ..kernels import INT32, INT64, LARGEST_INT32
from ..model import Subgraph, Tensor
from .control import ControlEmitter
from .elementwise import ElementwiseEmitter, operator_for
from .layers import LayerEmitter
from .layout import LayoutEmitter


def is_typed(value: Value) -> bool:
    """Whether TFLite has such a tensor."""
    return value.dtype is not None and value.shape is not None and not value.type.containers


def fits_int32(sizes: Iterable[object]) -> bool:
    return not any(isinstance(size, int) and size > LARGEST_INT32 for size in sizes)


class OperatorEmitter(ControlEmitter, ElementwiseEmitter, LayerEmitter, LayoutEmitter):
    @classmethod
    def has_operator_for(cls, op: Operation) -> bool:
        if operator_for(op) is not None:
            return True
        return (
            op.is_builtin
            and not isinstance(op, ops.Reduce)
            and cls.method_for(type(op)) is not cls.visit_Operation
        )

    def emit_main(self, graph: Graph) -> Subgraph:
        """Inputs and outputs have the names and the types that the graph gives them."""
        inputs = {x: Tensor(x.dtype, x.shape or (), x.quantization, name=x.name) for x in graph.inputs}
        self.b.subgraph.inputs = list(inputs.values())
        for x in graph.inputs:
            if not is_typed(x) or x.known_dtype.name not in schema.DTYPES.values() or not fits_int32(x.dims):
                self._refuse(f"input '{x.name}'", f"TFLite has no tensor of {x.type}", [], [])
        self.emit_ops(graph.operations, inputs)
        outputs: dict[Value, Tensor] = dict(inputs)
        for y in graph.outputs:
            if y not in outputs:
                outputs[y] = self._output(y, taken=list(outputs.values()))
        self.b.subgraph.outputs = [outputs[y] for y in graph.outputs]
        return self._cleaned()

    def _output(self, value: Value, taken: Sequence[Tensor]) -> Tensor:
        try:
            tensor = self.exact(value) if is_typed(value) else self.tensors[value]
            if tensor.producer is None or tensor in taken:
                tensor = self.b.copy(tensor, tensor.quantization)
        except UnsupportedError as reason:
            tensor = Tensor(None, ())
            self._refuse(f"output '{value.name}'", str(reason), [self.tensors[value]], [tensor])
        tensor.name = value.name
        return tensor

    def finish(self, outputs: Sequence[Tensor]) -> Subgraph:
        """LiteRT wants each output of a branch or a body computed, or else passed on in its own place."""
        subgraph = self.b.subgraph
        for place, tensor in enumerate(outputs):
            is_own = tensor.producer is not None and tensor not in subgraph.outputs
            is_passed_on = subgraph.inputs[place : place + 1] == [tensor] and len(outputs) == len(
                subgraph.inputs
            )
            subgraph.outputs.append(
                tensor if is_own or is_passed_on else self.b.copy(tensor, tensor.quantization)
            )
        return self._cleaned()

    def _cleaned(self) -> Subgraph:
        remove_unused(self.b.subgraph)
        fuse_activations(self.b.subgraph)
        copy_shared_operands(self.b.subgraph)
        return self.b.subgraph

    def emit_ops(self, operations: Sequence[Operation], inputs: Mapping[Value, Tensor]) -> None:
        self.tensors.update(inputs)
        for tensor in inputs.values():
            self.b.note_sizes(tensor)
        for op in operations:
            for value, tensor in zip(op.outputs, self._emit(op), strict=True):
                self.tensors[value] = tensor
                self.b.note_sizes(tensor)
                if value.is_named and not tensor.name:
                    tensor.name = value.name

    def _emit(self, op: Operation) -> Sequence[Tensor]:
        try:
            if (sizes := self._as_sizes(op)) is not None:
                return [sizes]
            if not isinstance(op, ops.Foreign) and not all(map(is_typed, op.inputs + op.outputs)):
                if any(value.type.containers for value in op.inputs + op.outputs):
                    raise UnsupportedError("TFLite has no sequences or optionals")
                raise UnsupportedError(
                    "the rank of its result is not known" if all(map(is_typed, op.inputs)) else ""
                )
            made = self.visit(op)
            return [made] if isinstance(made, Tensor) else made
        except UnsupportedError as reason:
            results = [Tensor(y.dtype, y.shape or (), y.quantization) for y in op.outputs]
            operands = [self.tensors[x] for x in op.inputs if x in self.tensors]
            self._refuse(op.label, str(reason), operands, results)
            return results

    def _refuse(self, label: str, reason: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        """No reason is given for an op that only lacks types because of an earlier refusal."""
        self.b.add_all("", inputs, outputs).refusal = (label, reason)

    def _as_sizes(self, op: Operation) -> Tensor | None:
        """A vector of dims is read from the tensors that have them, however the graph computes it."""
        if len(op.outputs) != 1 or isinstance(op, ops.Constant | ops.Foreign) or op.has_effect:
            return None
        if isinstance(op, ops.Cast) and isinstance(op.x.producer, ops.Foreign):
            return None
        value = op.output
        if value.dtype not in (INT32, INT64) or value.shape is None or value.rank > 1 or value.quantization:
            return None
        dims = tuple(dim for dim in value.type.contents or () if dim is not None and self.b.knows(dim))
        if not dims or len(dims) != len(value.type.contents or ()):
            return None
        return self.b.reshaped(self.b.sizes(dims), value.dims, None)

    def visit_Operation(self, op: Operation) -> Tensor:
        return self.direct(op)

    def visit_Foreign(self, op: ops.Foreign) -> Sequence[Tensor]:
        if (operator := Verbatim.of(op)) is None:
            raise UnsupportedError(op.reason or "mir does not know this op")
        if any(value.dtype is None for value in op.inputs + op.outputs):
            raise UnsupportedError("it has tensors that mir cannot hold")
        if schema.OPERATOR_CODES.get(operator.name, 0) < 0 and not self.target.is_circle:
            raise UnsupportedError("only Circle has this operator")
        results = [
            Tensor(y.dtype, y.shape or (), y.quantization, has_rank=y.shape is not None) for y in op.outputs
        ]
        if operator.name == "TENSOR":  # It holds a recurrent layer's state, or only a scale.
            results[0].is_variable = operator.options["is_variable"]
            return results
        given = map(self.exact, op.inputs)
        count = len(op.inputs) + len(operator.omitted) - operator.intermediate_count
        inputs = [None if place in operator.omitted else next(given) for place in range(count)]
        added = self.b.add_all(operator.name, inputs, results, **operator.options)
        added.intermediates, added.kept_version = list(given), operator.version
        return results
