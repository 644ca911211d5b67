"""Spectra."""

from __future__ import annotations

import math

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.value import Value
from mir.graph.builder import Builder

from ..file.tensors import dtype_of
from .node import Lowered, Node, as_scalar, lowers
from .precision import in_float32


@lowers("DFT")
def dft(b: Builder, node: Node) -> Lowered:
    if node.opset < 20:
        axis = node.get("axis", 1)
    else:
        axis = -2 if node.optional(2) is None else node.array(2).item()
    length = node.optional(1)
    return ops.DFT(
        node[0],
        *([] if length is None else [b.cast(as_scalar(b, length), np.int64)]),
        axis=axis,
        inverse=node.flag("inverse"),
        one_sided=node.flag("onesided"),
    )


@lowers("STFT")
@in_float32
def stft(b: Builder, node: Node) -> Lowered:
    signal, window, length = node[0], node.optional(2), node.optional(3)
    if signal.rank == 2:  # PyTorch leaves out the axis that tells real from complex.
        signal = b.unsqueeze(signal, [2])
    if length is None:
        if window is None:
            raise MirError("it needs a window or a frame_length. Export the model again.")
        length = b.scalar(b.size(window, 0))
    step, length = (b.cast(as_scalar(b, number), np.int64) for number in (node[1], length))
    room = b.binary(ops.Max, b.minus(b.size(signal, 1), length), 0)  # The first frame must fit.
    starts = b.arange(0, b.plus(room, 1), step)
    frames = b.gather(signal, b.plus(b.unsqueeze(starts, [1]), b.arange(0, length)), 1)
    if window is not None:
        frames = b.times(frames, b.unsqueeze(window, [1]))
    return ops.DFT(frames, axis=2, one_sided=node.flag("onesided", True))


@lowers("MelWeightMatrix")
def mel_weight_matrix(b: Builder, node: Node) -> Lowered:
    """Triangles whose corners lie evenly on the mel scale, each rounded down to a bin."""

    def real(x: Value) -> Value:
        return b.cast(x, np.float64)

    def mel(hertz: Value) -> Value:
        return b.times(b.add(ops.Log1p(b.divide(real(hertz), 700))), 2595 / math.log(10))

    count, length, rate = (b.cast(as_scalar(b, node[index]), np.int64) for index in range(3))
    low, high = mel(as_scalar(b, node[3])), mel(as_scalar(b, node[4]))
    corner_count = b.plus(count, 2)
    mels = b.plus(
        b.times(real(b.arange(0, corner_count)), b.divide(b.minus(high, low), real(corner_count))), low
    )
    hertz = b.times(b.add(ops.Expm1(b.times(mels, math.log(10) / 2595))), 700)
    corners = b.binary(ops.FloorDiv, b.times(hertz, real(b.plus(length, 1))), real(rate))
    left, peak, right = b.slice(corners, 0, 0, -2), b.slice(corners, 0, 1, -1), b.slice(corners, 0, 2)
    bins = b.unsqueeze(real(b.arange(0, b.plus(b.binary(ops.FloorDiv, length, 2), 1))), [1])
    widths = b.select(b.binary(ops.Less, bins, peak), b.minus(peak, left), b.minus(right, peak))
    distances = b.divide(b.add(ops.Abs(b.minus(bins, peak))), b.binary(ops.Max, widths, 1))
    return b.cast(b.add(ops.Relu(b.minus(1, distances))), dtype_of(node.get("output_datatype", 1)))
