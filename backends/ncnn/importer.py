"""Adds an ncnn model's layers to a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mir import Graph, MirError, ops
from mir.core.types import as_dtype
from mir.graph.builder import Builder
from mir.importing.importer import Importer, remove_unused
from mir.importing.node import Declared, Output

from .file.codes import FEATURE_MASK_ID, SHAPE_HINT_ID
from .file.param import Layer
from .file.weights import WeightStream
from .ops import RULES
from .ops.node import NcnnNode


class NcnnImporter(Importer[Builder, NcnnNode]):
    def __init__(self, graph: Graph, weights: WeightStream) -> None:
        """The graph has its inputs already."""
        super().__init__(Builder(graph), RULES)
        self._weights = weights
        self._is_trusting = True
        self.has_foreign_layer = False

    def build_graph(self, layers: Sequence[Layer], *, trusts_foreign_layers: bool = True) -> Graph:
        """A layer that mir cannot express is trusted to have no weights other than those that were read."""
        graph, self._is_trusting = self.builder.graph, trusts_foreign_layers
        values = {value.name: value for value in graph.inputs}
        read = {bottom for layer in layers for bottom in layer.bottoms}
        declared = Declared(as_dtype("float32"))
        for layer in (layer for layer in layers if layer.type != "Input"):
            # ncnn needs a Split wherever a blob is read twice. Its copies would only clutter the graph.
            tops = [
                Output(None if layer.type == "Split" and top in read else top, declared) for top in layer.tops
            ]
            node = NcnnNode(layer, [values[bottom] for bottom in layer.bottoms], tops, self._weights)
            node.attributes.ignore(str(SHAPE_HINT_ID), str(FEATURE_MASK_ID))
            values.update(zip(layer.tops, self.add(node), strict=True))
        self._weights.check_all_taken()
        for top in (top for layer in layers for top in layer.tops if top not in read):
            graph.output(values[top], top)
        if not graph.outputs:
            raise MirError("it has no output, which is a blob that no layer reads.")
        remove_unused(graph, keeps=lambda op: any(value.is_named for value in op.outputs))
        return graph

    def keep(self, node: NcnnNode, error: MirError) -> list[Any]:
        results = super().keep(node, error)
        self.has_foreign_layer = True
        if not self._is_trusting and self._weights.absence is None:
            self._weights.absence = (
                f"{self._weights.path} cannot be read past {node.label}, whose weights mir does not know."
            )
        return results

    def foreign(self, node: NcnnNode, reason: str) -> ops.Foreign:
        return ops.Foreign(
            *node.inputs, op_type=node.op_type, properties=dict(node.attributes.values), reason=reason
        )
