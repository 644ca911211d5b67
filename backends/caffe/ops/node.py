"""A Caffe layer as its rule sees it, and the table of rules."""

from __future__ import annotations

from collections.abc import Sequence

from mir import MirError, Value
from mir.core.operation import Origin
from mir.graph.builder import Builder
from mir.importing.importer import Rules
from mir.importing.node import Node, Output, wrap_axis
from mir.symbolic.dim import Size

from ..file.blobs import Blobs
from ..file.prototxt import LayerText

# A layer's attributes are in `BLOCK_param`, where BLOCK is its type in lower case unless it is listed here.
_BLOCKS = {
    **dict.fromkeys(("ConvolutionDepthwise", "Deconvolution", "DepthwiseConvolution"), "convolution"),
    **dict.fromkeys(("LSTM", "RNN"), "recurrent"),
    "BatchNorm": "batch_norm",
    "DetectionOutput": "detection_output",
    "InnerProduct": "inner_product",
    "Normalize": "norm",
    "PriorBox": "prior_box",
    "ReLU6": "relu",
    "ROIPooling": "roi_pooling",
    "ShuffleChannel": "shuffle_channel",
}


class CaffeNode(Node):
    """Its inputs are the layer's bottoms, and its outputs the tops."""

    def __init__(self, layer: LayerText, bottoms: list[Value], tops: list[Output], blobs: Blobs) -> None:
        origin = Origin(layer.type, layer.name, tuple(layer.name.split("/")[:-1]))
        attributes = layer.blocks.get(_BLOCKS.get(layer.type, layer.type.lower()), {})
        super().__init__(layer.type, origin, bottoms, attributes, tops)
        self.layer = layer
        self.blobs = blobs

    @property
    def x(self) -> Value:
        return self[0]

    def image(self, index: int) -> Value:
        if (bottom := self[index]).rank != 4:
            raise MirError(f"it needs '{bottom.name}' to have 4 dims, but that has {bottom.rank}.")
        return bottom

    def axis(self, default: int, name: str = "axis") -> int:
        return wrap_axis(self.get(name, default), self.x.rank)

    def weight(self, b: Builder, index: int, shape: Sequence[Size]) -> Value:
        return b.constant(self.blobs.take(index, shape))

    def check_all_read(self) -> None:
        super().check_all_read()
        self.blobs.check_all_taken()


RULES = Rules[Builder, CaffeNode]()
lowers = RULES.lowers
