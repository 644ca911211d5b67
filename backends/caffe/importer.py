"""Adds a Caffe network's layers to a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mir import Graph, MirError, Value, ops
from mir.base.errors import located
from mir.core.types import ShapeLike, as_dtype
from mir.graph.builder import Builder
from mir.graph.read_options import ReadOptions
from mir.importing.attributes import UnsupportedError
from mir.importing.importer import Importer
from mir.importing.node import Declared, Output

from .file.blobs import Blobs, WeightsFile
from .file.prototxt import LayerText, NetText
from .ops import RULES
from .ops.node import CaffeNode

_DATA_LAYERS = (
    "Input",
    "AnnotatedData",
    "Data",
    "DummyData",
    "HDF5Data",
    "ImageData",
    "MemoryData",
    "WindowData",
)


class CaffeImporter(Importer[Builder, CaffeNode]):
    def __init__(self, net: NetText, weights: WeightsFile, options: ReadOptions) -> None:
        super().__init__(Builder(Graph(net.name)), RULES)
        self._net, self._weights, self._options = net, weights, options
        self._values: dict[str, Value] = {}
        self._unread: dict[str, None] = {}  # Caffe's outputs are the blobs that no layer reads
        self._last_writers = {top: layer for layer in net.layers for top in layer.tops}

    def build_graph(self) -> Graph:
        for name, shape in self._net.inputs.items():
            self._add_input(name, shape)
        for layer in self._net.layers:
            if layer.type in _DATA_LAYERS:
                with located(f"{layer.type} '{layer.name}'"):
                    for top, top_shape in zip(layer.tops, _input_shapes(layer)):
                        self._add_input(top, top_shape)
            else:
                self._add_layer(layer)
        for name in self._unread:
            self.builder.graph.output(self._values[name])
        return self.builder.graph

    def lower(self, node: CaffeNode) -> Any:
        if node.op_type in RULES and node.layer.unknown_field is not None:
            raise UnsupportedError(f"mir does not know its field {node.layer.unknown_field}")
        return super().lower(node)

    def foreign(self, node: CaffeNode, reason: str) -> ops.Foreign:
        fields = {name: value for block in node.layer.blocks.values() for name, value in block.items()}
        return ops.Foreign(*node.inputs, op_type=node.op_type, properties=fields, reason=reason)

    def _add_input(self, name: str, shape: ShapeLike | None) -> None:
        self._values[name] = self.builder.graph.input(name, "float32", self._options.input_shape(name, shape))

    def _add_layer(self, layer: LayerText) -> None:
        for bottom in layer.bottoms:
            if bottom not in self._values:
                raise MirError(f"no layer before {layer.type} '{layer.name}' makes its bottom '{bottom}'.")
            self._unread.pop(bottom, None)
        bottoms = [self._values[bottom] for bottom in layer.bottoms]
        tops = [Output(self._name_for(top, layer), Declared(as_dtype("float32"))) for top in layer.tops]
        results = self.add(CaffeNode(layer, bottoms, tops, Blobs(self._weights, layer)))
        self._values.update(zip(layer.tops, results, strict=True))
        self._unread.update(dict.fromkeys(layer.tops))

    def _name_for(self, top: str, layer: LayerText) -> str:
        """A blob's name goes to its last contents. What in-place layers overwrite is `blob@layer`."""
        graph = self.builder.graph
        name = top if self._last_writers[top] is layer and not graph.has_name(top) else f"{top}@{layer.name}"
        while graph.has_name(name):  # layers may share a name
            name += "'"
        return name


def _input_shapes(layer: LayerText) -> Sequence[ShapeLike | None]:
    """The shapes of the inputs that a layer's tops become. Most data layers leave them to the data set."""
    count = len(layer.tops)

    def for_each_top(items: Sequence[Any]) -> list[Any]:
        if len(items) not in (1, count):
            raise MirError("it needs one shape, or one for each top.")
        return [items[index % len(items)] for index in range(count)]

    if layer.type == "MemoryData":
        block = layer.blocks.get("memory_data", {})
        shape = [block.get(name, 0) for name in ("batch_size", "channels", "height", "width")]
        return [shape, *[shape[:1]] * count]
    if layer.type not in ("Input", "DummyData"):
        return [("N", "C", "H", "W"), *[None] * count]
    block = layer.blocks.get("input" if layer.type == "Input" else "dummy_data", {})
    if "num" in block:
        return list(
            zip(*(for_each_top(block.get(name, ())) for name in ("num", "channels", "height", "width")))
        )
    return for_each_top(block.get("shape", [None]))
