"""From a Caffe network's layers to a graph."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mir import Graph, MirError, Value, ops
from mir.base.errors import UnknownTypeError, located
from mir.base.limits import check_operation_count
from mir.core.operation import Origin
from mir.core.types import ShapeLike, tensor_type
from mir.graph.builder import Builder
from mir.graph.read_options import ReadOptions
from mir.importing.attributes import Attributes, UnsupportedError

from .blobs import Blobs, WeightsFile
from .layer import LOWERINGS, Layer

# Importing a family of layers enters it in the table of lowerings.
from .ops import detection, elementwise, layout, learned, normalization, recurrent, window  # noqa: F401
from .prototxt import LayerText, NetText, read_prototxt

_SOURCES = (
    "Input",
    "AnnotatedData",
    "Data",
    "DummyData",
    "HDF5Data",
    "ImageData",
    "MemoryData",
    "WindowData",
)


def supported_ops() -> list[str]:
    return sorted([*LOWERINGS, "Input"])


def read(path: Path, options: ReadOptions) -> Graph:
    if path.suffix.lower() == ".caffemodel":
        raise MirError("a .caffemodel holds the weights. Give the .prototxt, and this file as --weights.")
    net = read_prototxt(path)
    check_operation_count(len(net.layers))
    weights = WeightsFile(options.weights_file(_weights_beside(path)), net.layers)
    return _Translator(net, weights, options).translate()


def _weights_beside(path: Path) -> Path:
    """The .caffemodel of the same name. Another in the folder could be that of another network."""
    twins = (file for file in sorted(path.parent.iterdir()) if file.stem == path.stem)
    return next(
        (file for file in twins if file.suffix.lower() == ".caffemodel"), path.with_suffix(".caffemodel")
    )


def _source_shapes(layer: LayerText) -> Sequence[ShapeLike | None]:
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


class _Translator:
    def __init__(self, net: NetText, weights: WeightsFile, options: ReadOptions) -> None:
        self._net, self._weights, self._options = net, weights, options
        self._builder = Builder(Graph(net.name))
        self._values: dict[str, Value] = {}
        self._unread: dict[str, None] = {}  # Caffe's outputs are the blobs that no layer reads
        self._last_writers = {top: layer for layer in net.layers for top in layer.tops}

    def translate(self) -> Graph:
        for name, shape in self._net.inputs.items():
            self._add_input(name, shape)
        for layer in self._net.layers:
            with located(f"{layer.type} '{layer.name}'"):
                self._add_layer(layer)
        graph = self._builder.graph
        for name in self._unread:
            graph.output(self._values[name])
        return graph

    def _add_input(self, name: str, shape: ShapeLike | None) -> None:
        self._values[name] = self._builder.graph.input(
            name, "float32", self._options.input_shape(name, shape)
        )

    def _add_layer(self, layer: LayerText) -> None:
        if layer.type in _SOURCES:
            for top, shape in zip(layer.tops, _source_shapes(layer), strict=False):
                self._add_input(top, shape)
            return
        for bottom in layer.bottoms:
            if bottom not in self._values:
                raise MirError(f"no earlier layer makes its bottom '{bottom}'.")
            self._unread.pop(bottom, None)
        self._builder.origin = Origin(layer.type, layer.name, tuple(layer.name.split("/")[:-1]))
        results = self._lower(layer, [self._values[bottom] for bottom in layer.bottoms])
        if len(results) != len(layer.tops):
            raise MirError(f"it makes {len(results)} tops, but names {len(layer.tops)}.")
        for top, result in zip(layer.tops, results, strict=True):
            self._values[top] = self._builder.named(result, self._name_for(top, layer))
            self._unread[top] = None

    def _lower(self, text: LayerText, bottoms: list[Value]) -> Sequence[Value]:
        builder = self._builder
        try:
            if text.type not in LOWERINGS:
                raise UnsupportedError("mir does not know this layer type")
            if text.unknown_field is not None:
                raise UnsupportedError(f"mir does not know its field {text.unknown_field}")
            lower, block = LOWERINGS[text.type]
            parameters, blobs = Attributes(text.blocks.get(block, {})), Blobs(self._weights, text)
            layer = Layer(
                text.name, text.type, bottoms, len(text.tops), parameters, builder, blobs, text.is_training
            )
            with builder.attempt():
                results = lower(layer, builder)
                parameters.check_all_read()
            blobs.check_all_taken()
            return [results] if isinstance(results, Value) else results
        except (UnsupportedError, UnknownTypeError) as reason:
            foreign = ops.Foreign(
                *bottoms,
                op_type=text.type,
                properties={name: value for block in text.blocks.values() for name, value in block.items()},
                result_types=[tensor_type("float32", None)] * len(text.tops),
                reason=str(reason).rstrip("."),
            )
            return builder.add_all(foreign)

    def _name_for(self, top: str, layer: LayerText) -> str:
        """A blob's name goes to its last contents. What in-place layers overwrite is `blob@layer`."""
        graph = self._builder.graph
        name = top if self._last_writers[top] is layer and not graph.has_name(top) else f"{top}@{layer.name}"
        while graph.has_name(name):  # layers may share a name
            name += "'"
        return name
