"""Short-time Fourier transforms. A spectrum is (frequencies, frames), with a last axis of 2 if complex."""

from __future__ import annotations

import math

import numpy as np

from mir import MirError, Value, ops
from mir.core.types import Array
from mir.graph.builder import END, Builder
from mir.importing import patches

from ..file.codes import PADDING_MODES
from .node import NcnnNode, lowers

_LONGEST_FRAME = 1 << 20


def _framing(node: NcnnNode) -> tuple[Array, int, float]:
    """The window, the hop, and what the spectrum is divided by."""
    length = node.integer(0)
    hop, width = node.integer(2, length // 4), node.integer(3, length)
    if not 1 <= width <= length <= _LONGEST_FRAME or hop < 1:
        raise MirError(f"its hop must be positive, and its window fit a frame of {_LONGEST_FRAME:,} at most.")
    level = node.choice(4, (1, 0.5, 0.54))  # flat, Hann's and Hamming's
    window = level - (1 - level) * np.cos(2 * np.pi * np.arange(width) / width)
    window = np.pad(window, ((length - width) // 2, (length - width + 1) // 2)).astype(np.float32)
    return window, hop, node.choice(7, (1, math.sqrt(length), float(np.linalg.norm(window))))


@lowers("Spectrogram", rank=1)
def spectrogram(b: Builder, node: NcnnNode) -> Value:
    x, (window, hop, norm), mode = node.blob(0, 1), _framing(node), node.choice(6, PADDING_MODES, 2)
    if node.integer(5, 1):
        x = b.pad(x, [0, len(window) // 2], [0, len(window) // 2], mode=mode)
    (taps,) = patches.tap_positions(b, patches.Geometry([hop], [1], [0, 0]), [len(window)], [b.size(x, 1)])
    frames = b.times(b.gather(x, taps, 1), b.constant(window[:, None] / np.float32(norm)))
    spectrum = b.add(ops.DFT(b.unsqueeze(frames, [3]), axis=1, one_sided=bool(node.integer(8, 1))))
    if not (power := node.choice(1, (0, 1, 2))):
        return spectrum
    squares = b.add(ops.ReduceSum(b.times(spectrum, spectrum), axes=(3,)))
    return squares if power == 2 else b.add(ops.Sqrt(squares))


@lowers("InverseSpectrogram", rank=3)
def inverse_spectrogram(b: Builder, node: NcnnNode) -> Value:
    x, (window, hop, norm), part = node.blob(0, 3), _framing(node), node.choice(1, (None, 0, 1))
    length, count = len(window), b.size(x, 2)
    if node.are_equal(b, x.dims[1], length // 2 + 1, guess=part is not None):
        mirrored = b.reverse(b.slice(x, 1, 1, (length + 1) // 2), 1)
        x = b.concat([x, b.times(mirrored, b.constant([1, -1], np.float32))], 1)
    frames = b.move_axis(b.add(ops.DFT(x, axis=1, inverse=True)), 3, 1)
    total = b.calculate(ops.Add, b.calculate(ops.Mul, count, hop), length - hop)

    def overlapped(columns: Value) -> Value:
        sums = patches.fold(b, columns, [total], [length], patches.Geometry([hop], [1], [0, 0]))
        margin = length // 2 if node.integer(5, 1) else 0
        return b.slice(b.squeeze(sums, [-2]), -1, margin, -margin or END)

    signal = overlapped(b.times(frames, b.constant(window[:, None] * np.float32(norm))))
    envelope = overlapped(b.broadcast(b.constant(window[:, None] ** 2), [length, count]))
    signal = b.divide(signal, b.select(b.binary(ops.Equal, envelope, 0), 1, envelope))
    return b.move_axis(signal, 1, 2) if part is None else b.gather(signal, part, 1)
