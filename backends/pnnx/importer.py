"""Adds a pnnx graph's operators, and follows what each operand stands for."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mir import ops
from mir.base.errors import MirError, UnknownTypeError, located
from mir.core.types import as_shape
from mir.core.weights import MissingArray
from mir.graph.graph import Graph
from mir.graph.read_options import ReadOptions
from mir.importing.attributes import UnsupportedError

from ..pytorch.file.zips import TensorZip
from ..pytorch.ops import Complex, TorchBuilder
from ..pytorch.ops.base_importer import TorchImporter
from ..pytorch.ops.values import as_property, complex_output, free_name, tensors_in, weight_constant
from .file import Operator, StoredType
from .ops.node import RULES, OperatorNode
from .ops.structure import UNPACKING


class OperatorImporter(TorchImporter[OperatorNode]):
    def __init__(
        self, graph: Graph, options: ReadOptions, weights: Path, operators: Sequence[Operator]
    ) -> None:
        super().__init__(TorchBuilder(graph), RULES, is_resized=options.has_shapes)
        self._options = options
        self._operators = operators
        self._weights_path = weights
        has_weights = weights.exists() and any(op.weights for op in operators)
        self._archive = TensorZip(weights) if has_weights else None
        self._operands: dict[str, Any] = {}

    def run(self) -> None:
        unpacked = {
            name: len(op.outputs) for op in self._operators if op.type in UNPACKING for name in op.inputs
        }
        for op in self._operators:
            packed_count = unpacked.get(op.outputs[0]) if len(op.outputs) == 1 else None
            with located(f"line {op.line}, {op.type} '{op.name}'"):
                node = OperatorNode(op, [self._operand(name) for name in op.inputs], packed_count)
                self.builder.origin = node.origin
                if op.type == "pnnx.Input":
                    self._add_inputs(op)
                elif op.type == "pnnx.Output":
                    self._add_outputs(list(node.inputs))
                else:
                    node.weights = {key: self._weight(op, key, stored) for key, stored in op.weights.items()}
                    for name, result in zip(op.outputs, self.add(node)):
                        self._check_new(name)
                        self._operands[name] = result

    def lower(self, node: OperatorNode) -> Any:
        if node.op_type not in self.rules:
            raise UnsupportedError("mir has no lowering for it")
        results = super().lower(node)
        if len(results) != len(node.outputs):
            raise MirError(
                f"it has {len(node.outputs)} outputs, but gives {len(results)} at these input sizes."
            )
        return results

    def keep(self, node: OperatorNode, error: MirError) -> list[Any]:
        if isinstance(error, UnknownTypeError):
            error = UnknownTypeError(f"{error} Give the input's shape.")
        return super().keep(node, error)

    def foreign(self, node: OperatorNode, reason: str) -> ops.Foreign:
        properties = {key: as_property(value) for key, value in node.operator.parameters.items()}
        operands = []
        for slot, item in enumerate([*node.inputs, *node.weights.values()]):
            if tensors := tensors_in(self.builder, item):
                operands += tensors
            else:
                properties[f"input_{slot}"] = as_property(item)
        return ops.Foreign(*operands, op_type=node.op_type, properties=properties, reason=reason)

    def _operand(self, name: str) -> Any:
        if name not in self._operands:
            raise MirError(f"its input '{name}' is made by no operator before it. Convert the model again.")
        return self._operands[name]

    def _add_inputs(self, op: Operator) -> None:
        for name in op.outputs:
            stored, graph = op.types.get(name), self.builder.graph
            dims = stored and [
                f"in{len(graph.inputs)}_{axis}" if dim is None else dim
                for axis, dim in enumerate(stored.dims)
            ]
            dtype = np.float32 if stored is None or stored.dtype is None else stored.dtype
            self._check_new(name)
            self._operands[name] = graph.input(name, dtype, self._options.input_shape(name, dims))

    def _add_outputs(self, inputs: list[Any]) -> None:
        b, pending = self.builder, inputs[::-1]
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
        return weight_constant(self.builder, data, None if op.type == "pnnx.Attribute" else member)

    def _check_new(self, name: str) -> None:
        if name in self._operands:
            raise MirError(f"the operand '{name}' is made twice. Convert the model again.")
