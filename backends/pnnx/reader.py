"""The entry point: a `.pnnx.param` file, with the `.pnnx.bin` beside it, becomes a graph."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mir import ops
from mir.base.errors import MirError, UnknownTypeError, located
from mir.core.operation import Origin
from mir.core.types import UNKNOWN, TensorType, as_shape
from mir.core.value import Value
from mir.core.weights import MissingArray
from mir.graph.graph import Graph
from mir.graph.read_options import ReadOptions, check_model_file
from mir.importing.attributes import UnsupportedError

from ..pytorch.ops import Complex, TorchBuilder
from ..pytorch.ops.values import as_property, complex_output, free_name, tensors_in, weight_constant
from ..pytorch.zips import TensorZip
from .calls import call_operator, operator_types
from .expression import evaluate
from .param import Operator, StoredType, read_operators

_PACKING = ("prim::TupleConstruct", "prim::ListConstruct")
_UNPACKING = ("prim::TupleUnpack", "prim::ListUnpack")
_STRUCTURE = (
    "pnnx.Input",
    "pnnx.Output",
    "pnnx.Attribute",
    "pnnx.Expression",
    "prim::Constant",
    *_PACKING,
    *_UNPACKING,
)
_LIST_MAKERS = ("split", "chunk", "unbind", "meshgrid", "broadcast_tensors", "aten::where")


def read(source: Path, options: ReadOptions) -> Graph:
    operators = read_operators(source)
    weights = options.weights_file(source.with_suffix(".BIN" if source.suffix.isupper() else ".bin"))
    importer = _Importer(Graph(source.stem.removesuffix(".pnnx")), options, weights, operators)
    for op in operators:
        with located(f"line {op.line}, {op.type} '{op.name}'"):
            importer.add(op)
    if not importer.b.graph.outputs:
        raise MirError("the graph has no pnnx.Output of a tensor. Convert the model again.")
    return importer.b.graph


def supported_ops() -> list[str]:
    return sorted({*_STRUCTURE, *operator_types()})


class _Importer:
    """An operand stands for a tensor, a Python constant, or a list of those."""

    def __init__(
        self, graph: Graph, options: ReadOptions, weights: Path, operators: Sequence[Operator]
    ) -> None:
        self.b = TorchBuilder(graph)
        self._options = options
        self._weights_path = weights
        self._archive: TensorZip | None = None
        if weights.exists() and any(op.weights for op in operators):
            with located(weights):
                check_model_file(weights)
            self._archive = TensorZip(weights)
        self._operands: dict[str, Any] = {}
        self._unpacked = {
            name: len(op.outputs) for op in operators if op.type in _UNPACKING for name in op.inputs
        }

    def add(self, op: Operator) -> None:
        for name in op.inputs:
            if name not in self._operands:
                raise MirError(
                    f"its input '{name}' is made by no operator before it. Convert the model again."
                )
        inputs = [self._operands[name] for name in op.inputs]
        is_module = op.type.startswith("nn.")
        self.b.origin = Origin(op.type, op.name, tuple(op.name.split(".")) if is_module else ())
        if op.type == "pnnx.Input":
            self._add_inputs(op)
        elif op.type == "pnnx.Output":
            self._add_outputs(inputs)
        else:
            weights = {key: self._weight(op, key, stored) for key, stored in op.weights.items()}
            try:
                with self.b.attempt():
                    results = self._lower(op, inputs, weights)
            except (UnsupportedError, UnknownTypeError) as error:
                hint = " Give the input's shape." if isinstance(error, UnknownTypeError) else ""
                results = self._keep_foreign(op, inputs, weights, f"{error}{hint}".rstrip("."))
            except (TypeError, ValueError, LookupError) as error:  # nothing in the file types its arguments
                results = self._keep_foreign(op, inputs, weights, f"its arguments do not fit it ({error})")
            self._define(op.outputs, results)

    def _add_inputs(self, op: Operator) -> None:
        for name in op.outputs:
            stored, graph = op.types.get(name), self.b.graph
            dims = stored and [
                f"in{len(graph.inputs)}_{axis}" if dim is None else dim
                for axis, dim in enumerate(stored.dims)
            ]
            dtype = np.float32 if stored is None or stored.dtype is None else stored.dtype
            self._check_new(name)
            self._operands[name] = graph.input(name, dtype, self._options.input_shape(name, dims))

    def _add_outputs(self, inputs: list[Any]) -> None:
        b, pending = self.b, inputs[::-1]
        while pending:
            item = pending.pop()
            if isinstance(item, list):
                pending += item[::-1]
            elif not isinstance(item, str | None):
                value = complex_output(b, item) if isinstance(item, Complex) else tensors_in(b, item)[0]
                is_taken = value.is_output or not value.is_named
                b.graph.output(
                    value, free_name(b.graph, f"output_{len(b.graph.outputs)}") if is_taken else None
                )

    def _weight(self, op: Operator, key: str, stored: StoredType) -> Any:
        shape = tuple(dim for dim in stored.dims if isinstance(dim, int))
        if stored.dtype is None or shape != stored.dims:
            raise MirError(f"its weight '{key}' has no fixed type. Convert the model again.")
        as_shape(shape)
        member = f"{op.name}.{key}"
        if self._archive is None:
            reason = (
                f"the weights are missing. Put {self._weights_path.name} beside the graph, or give weights=."
            )
            data: Any = MissingArray(stored.dtype, shape, reason)
        else:
            data = self._archive.tensor(member, stored.dtype, shape)
        return weight_constant(self.b, data, None if op.type == "pnnx.Attribute" else member)

    def _lower(self, op: Operator, inputs: list[Any], weights: dict[str, Any]) -> list[Any]:
        b = self.b
        if op.type == "pnnx.Attribute" and len(weights) == 1:
            return list(weights.values())
        if op.type == "pnnx.Expression" and op.parameters.keys() == {"expr"}:
            return [evaluate(b, op.parameters["expr"], inputs)]
        if op.type == "prim::Constant" and op.parameters.keys() <= {"value"}:
            return list(weights.values()) or [op.parameters.get("value")]
        if op.type in _PACKING:
            return [inputs]
        if op.type in _UNPACKING:
            if len(inputs) != 1 or not isinstance(inputs[0], list):
                raise UnsupportedError("what it unpacks is not known")
            return inputs[0]
        packed_count = self._unpacked.get(op.outputs[0]) if len(op.outputs) == 1 else None
        b.result_count = packed_count or len(op.outputs)
        b.needs_all_results = b.result_count > 1
        results = call_operator(b, op, inputs, weights)
        is_list = op.type.endswith(_LIST_MAKERS)
        if packed_count is not None or (is_list and len(op.outputs) == 1 < len(results)):
            return [results]
        if len(results) < len(op.outputs):
            raise UnsupportedError(
                f"it has {len(op.outputs)} results here, of which mir gives {len(results)}"
            )
        return results if is_list else results[: len(op.outputs)]

    def _keep_foreign(
        self, op: Operator, inputs: list[Any], weights: dict[str, Any], reason: str
    ) -> list[Value]:
        properties = {key: as_property(value) for key, value in op.parameters.items()}
        operands = []
        for slot, item in enumerate([*inputs, *weights.values()]):
            if tensors := tensors_in(self.b, item):
                operands += tensors
            else:
                properties[f"input_{slot}"] = as_property(item)
        foreign = ops.Foreign(
            *operands,
            op_type=op.type,
            properties=properties,
            result_types=tuple(self._stored_type(op, name) for name in op.outputs),
            reason=reason,
        )
        return list(self.b.add_all(foreign))

    def _stored_type(self, op: Operator, name: str) -> TensorType:
        if name not in op.types:
            return UNKNOWN
        dtype, dims = op.types[name]
        # A stored size holds only for the input shapes that pnnx was given.
        is_stale = self._options.has_shapes
        sizes = [f"t{name}_{axis}" if dim is None or is_stale else dim for axis, dim in enumerate(dims)]
        return TensorType(dtype, as_shape(sizes))

    def _define(self, names: Sequence[str], results: Sequence[Any]) -> None:
        if len(names) != len(results):
            raise MirError(f"it has {len(names)} outputs, but gives {len(results)} at these input sizes.")
        for name, result in zip(names, results):
            self._check_new(name)
            if isinstance(result, Value):
                is_number = result in self.b.numbers
                result = self.b.named(result, free_name(self.b.graph, name))
                if is_number:
                    self.b.numbers.add(result)
            self._operands[name] = result

    def _check_new(self, name: str) -> None:
        if name in self._operands:
            raise MirError(f"the operand '{name}' is made twice. Convert the model again.")
