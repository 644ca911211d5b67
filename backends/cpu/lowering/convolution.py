"""Convolution, computed with the channels last."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

import numpy as np

from mir import ops
from mir.base.limits import MAX_PADDING_RATIO
from mir.ops.window import WindowAxis
from mir.symbolic.dim import Size, ceil_div, maximum, product

from ..ir.formula import Literal, load
from ..ir.steps import Field, Kernel
from ..ir.views import FLOAT, Array, Shape, TensorView, estimate
from . import tiling
from .builder import NoKernelError
from .layout import channels_last, from_channels_last
from .linear import LinearLowering
from .window import MOST_TAPS, Axes, WindowLowering, geometry

_MOST_PHASES = 64
"""Of a transposed convolution. Each is a step with its own C."""
_LARGEST_WINOGRAD_WEIGHT = 2.0**40
"""The kernel takes inputs up to 2**64, whose squares are finite. Sums of these products cannot overflow."""
_WEIGHT_COST = 26
"""What holding a weight and fetching it from memory is worth, in multiplications."""


def static(sizes: Shape) -> tuple[int, ...]:
    """The sizes as numbers. A symbolic one leaves the op to the interpreter."""
    numbers = tuple(size for size in sizes if isinstance(size, int))
    if len(numbers) < len(sizes):
        raise NoKernelError("the size of its weights or window is symbolic")
    return numbers


def overhang(axis: WindowAxis[Size]) -> Size:
    """How far the last window reaches past the input."""
    reach = (axis.output - 1) * axis.stride + (axis.window - 1) * axis.dilation + 1
    return maximum(reach - axis.before - axis.input, 0)


def windows(x: TensorView, axes: Axes, groups: int) -> tuple[TensorView, list[Size]]:
    """A padded input as (groups, batch, *outputs, depth), and the offset of each run of a window."""
    depth = x.shape[-1] // groups
    taps = [
        [tap * axis.dilation * stride for tap in range(estimate(axis.window))]
        for axis, stride in zip(axes, x.strides[1:-1])
    ]
    strides = (depth, x.strides[0], *(axis.stride * stride for axis, stride in zip(axes, x.strides[1:-1])), 1)
    if axes[-1].dilation == 1 and x.strides[-2] == depth:
        depth, taps = depth * axes[-1].window, taps[:-1]  # neighbouring taps form one run
    shape = (groups, x.shape[0], *(axis.output for axis in axes), depth)
    return replace(x, shape=shape, strides=strides), [sum(offsets) for offsets in itertools.product(*taps)]


class ConvolutionLowering(LinearLowering, WindowLowering):
    def visit_Conv(self, op: ops.Conv) -> TensorView:
        x, weight = channels_last(op, self.floats(op.x)), self.floats(op.weight)
        result = self.convolve(x, weight, geometry(op, x, weight.shape[2:]), op.groups)
        return from_channels_last(op, self.add_bias(result, op.bias))

    def convolve(self, x: TensorView, weight: TensorView, axes: Axes, groups: int) -> TensorView:
        outputs, inputs, *window = static(weight.shape)
        x = replace(x, shape=(*x.shape[:-1], inputs * groups))
        known = weight.array()
        # The window kernel skips padding, which is only right while zero times a weight is zero.
        if groups > 1 and len(axes) <= 2 and known is not None and np.isfinite(known).all():
            if inputs == 1:
                return self.depthwise(
                    x, TensorView.constant(known.reshape(outputs, math.prod(window)).T), axes
                )
            if outputs == inputs * groups and self._fit_one_vector(inputs):
                return self.slide(
                    "WINDOW_WEIGHTED", x, axes, TensorView.constant(_by_swap(known)), group=inputs
                )
        edge = self._winograd_edge(x.shape[0], axes, inputs, outputs) if groups == 1 else None
        if edge and known is not None and _suits_winograd(known):
            return self._winograd(x, weight, axes, edge)

        before, after = self.padding(axes)
        rows, offsets = windows(
            self.dense_rows(x) if {*before, *after} == {0} else self.pad(x, before, after), axes, groups
        )
        grouped = self.reshape(weight, (groups, outputs // groups, inputs, *window))
        return self.multiply(rows, offsets, grouped.moved(2, -1).moved(1, -1))

    def _fit_one_vector(self, channels: int) -> bool:
        """Whether several groups of this many channels fill a vector that can swap its lanes quickly."""
        lanes = self.target.lanes
        return not self.target.exported and lanes >= 8 and channels < lanes and lanes % channels == 0

    def depthwise(self, x: TensorView, taps: TensorView, axes: Axes, zero_point: int = 0) -> TensorView:
        """`taps` is (window, outputs), and neighbouring outputs may share an input channel."""
        outputs = taps.shape[-1]
        repeated = self.reshape(x.expanded(x.rank, outputs // x.shape[-1]), (*x.shape[:-1], outputs))
        return self.slide("WINDOW_WEIGHTED", repeated, axes, taps, zero_point=zero_point)

    def padding(self, axes: Axes) -> tuple[Shape, Shape]:
        """The cells that the windows need before and after each axis of the input."""
        before = (0, *(axis.before for axis in axes), 0)
        after = (0, *(overhang(axis) if axis.after != 0 else 0 for axis in axes), 0)
        spans = (estimate(a.input + start + end) for a, start, end in zip(axes, before[1:], after[1:]))
        if math.prod(spans) > MAX_PADDING_RATIO * estimate(product(axis.input for axis in axes)) + MOST_TAPS:
            raise NoKernelError("its padding dwarfs its input")
        return before, after

    def _winograd_edge(self, batch: Size, axes: Axes, inputs: int, outputs: int) -> int | None:
        """The m of the quickest Winograd F(m x m, 3 x 3), or None if the direct sum is quicker."""
        lanes = self.target.lanes
        is_3x3 = [(axis.window, axis.stride, axis.dilation) for axis in axes] == [(3, 1, 1)] * 2
        if self.target.exported or self.is_exact or not is_3x3:
            return None
        height, width = (estimate(axis.output) for axis in axes)
        images = batch if isinstance(batch, int) else 1
        products = inputs * tiling.round_up(outputs, lanes)

        def cost(edge: int | None) -> float:
            """In multiplications. Fetching weights overlaps with them, and the larger of the two counts."""
            if edge is None:
                return 9 * estimate(products) * max(images * height * width, _WEIGHT_COST)
            patches = images * -(-height // edge) * -(-width // edge)
            transforms = 10 * (max(inputs, lanes) + max(outputs, lanes)) * patches
            return (edge + 2) ** 2 * (estimate(products) * max(patches, _WEIGHT_COST) + transforms) * 1.15

        return min((None, 2, 4), key=cost)

    def _winograd(self, x: TensorView, weight: TensorView, axes: Axes, edge: int) -> TensorView:
        x, (outputs, inputs, _, _), (down, across) = self.dense_rows(x), static(weight.shape), axes
        points = (edge + 2) ** 2
        in_an_image = ceil_div(down.output, edge) * ceil_div(across.output, edge)
        patches = x.shape[0] * in_an_image
        # A block's transformed input should stay in the cache, but each block reads all the weights.
        block = tiling.even_block(
            patches if isinstance(patches, int) else in_an_image, max(96 * 1024 // (points * inputs), 28)
        )
        tile = tiling.choose_tile(
            self.target, block, outputs, most_rows=tiling.most_rows(inputs), has_tail=False
        )
        block = estimate(tiling.round_up(block, tile.rows))
        fields: dict[str, Field] = {
            "images": x.shape[0],
            "input_y": down.input,
            "input_x": across.input,
            "channels": inputs,
            **dict(zip(("stride_image", "stride_y", "stride_x"), x.strides)),
            "size_y": down.output,
            "size_x": across.output,
            "columns": outputs,
            "pad_y": down.before,
            "pad_x": across.before,
            "edge": edge,
            "tile_rows": tile.rows,
            "width": tile.width,
            "block_patches": block,
        }
        shape = (x.shape[0], down.output, across.output, outputs)
        gains = self.packed_once(_channel_gains, weight)
        transformed = self.packed_once(
            tiling.pack_winograd, weight.transposed((2, 3, 1, 0)), edge, tile.width
        )
        per_point = block * (tiling.round_up(inputs, self.target.lanes) + tile.width) + 32
        kernel = Kernel(
            "winograd.h",
            "winograd",
            "winograd",
            fields,
            (x, transformed, gains, self.dense(weight)),
            tasks=ceil_div(patches, block) * ceil_div(outputs, tile.width),
            scratch=points * per_point + block + 9 * inputs,
            flops=2 * 9 * inputs * product(shape),
        )
        return self.launch(kernel, shape)

    def visit_DeConv(self, op: ops.DeConv) -> TensorView:
        """Outputs a stride apart see the same taps, so each such phase is a plain convolution."""
        x, weight = channels_last(op, self.floats(op.x)), self.floats(op.weight)
        inputs, group_outputs, *window = static(weight.shape)
        if math.prod(op.strides) > _MOST_PHASES:
            raise NoKernelError("its strides are very large")
        axes = geometry(op, x, tuple(window))
        if op.groups == 1 and all(map(_tiles_the_output, axes)):
            return from_channels_last(op, self.add_bias(self._spread(x, weight, axes), op.bias))
        grouped = self.reshape(weight, (op.groups, inputs // op.groups, group_outputs, *window)).moved(2, 1)
        weight = self.reshape(grouped, (op.groups * group_outputs, inputs // op.groups, *window))

        crops = static(tuple(axis.before for axis in axes))
        margins = [-(-(size - 1) * axis.dilation // axis.stride) + 1 for size, axis in zip(window, axes)]
        beyond = [maximum(ceil_div(a.output + crop, a.stride) - a.input, 0) for a, crop in zip(axes, crops)]
        x = self.pad(x, (0, *margins, 0), (0, *beyond, 0))
        result = TensorView.new(FLOAT, (x.shape[0], *(axis.output for axis in axes), weight.shape[0]))
        for phase in itertools.product(*map(range, op.strides)):
            place, source, taps, plain = result, x, weight, []
            for at, (axis, first) in enumerate(zip(axes, phase)):
                count = ceil_div(axis.output - first, axis.stride)
                place = place.sliced(at + 1, first, maximum(count, 0), axis.stride)
                reach = first + crops[at]
                used = [tap for tap in range(window[at]) if (reach - tap * axis.dilation) % axis.stride == 0]
                common = math.gcd(axis.stride, axis.dilation)
                last = max(used, default=0)
                start = margins[at] + (reach - last * axis.dilation) // axis.stride
                source = source.sliced(at + 1, start, source.shape[at + 1] - start)
                taps = taps.sliced(at + 2, last, len(used), -axis.stride // common)
                size = place.shape[at + 1]
                plain.append(
                    WindowAxis(source.shape[at + 1], size, len(used), 1, axis.dilation // common, 0, 0)
                )
            if 0 in taps.shape or 0 in place.shape:
                bias = load(self.floats(op.bias).broadcast(place.shape)) if op.bias else Literal(FLOAT, (), 0)
                self.assign(place, bias)
            else:
                self.assign(
                    place, load(self.add_bias(self.convolve(source, taps, plain, op.groups), op.bias))
                )
        return from_channels_last(op, result)

    def _spread(self, x: TensorView, weight: TensorView, axes: Axes) -> TensorView:
        """A transposed convolution in which each input fills a block of its own: one product, reordered."""
        inputs, outputs, *window = weight.shape
        matrix = self.reshape(weight.moved(1, -1), (inputs, product(window) * outputs))
        blocks = self.reshape(self.matmul(x, matrix), (*x.shape[:-1], *window, outputs))
        interleaved = [axis + shift for axis in range(1, len(axes) + 1) for shift in (0, len(axes))]
        pixels = blocks.transposed((0, *interleaved, blocks.rank - 1))
        return self.reshape(pixels, (x.shape[0], *(axis.output for axis in axes), outputs))


def _suits_winograd(weight: Array) -> bool:
    """False for filters of whole numbers or of one sign, which count or average.

    Their readers may rely on exact zeros and signs, and Winograd's rounding errors would change those.
    """
    is_mixed = -_LARGEST_WINOGRAD_WEIGHT < weight.min() < 0 < weight.max() < _LARGEST_WINOGRAD_WEIGHT
    return bool(is_mixed and any(np.any(part != np.rint(part)) for part in weight))


def _channel_gains(weight: Array) -> Array:
    """The sum of the squared weights of each input channel, relative to the largest."""
    sums: Array = np.einsum("oiyx,oiyx->i", weight, weight)
    return sums / (sums.max() or FLOAT.type(1))


def _tiles_the_output(axis: WindowAxis[Size]) -> bool:
    is_block = (axis.window, axis.dilation, axis.before) == (axis.stride, 1, 0)
    return is_block and axis.output == axis.input * axis.stride


def _by_swap(weight: Array) -> Array:
    """(outputs, group, *window) as (tap y, swap, tap x, outputs), in the order of kernels/window.h."""
    outputs, group, *_, across = weight.shape
    output = np.arange(outputs)[:, None]
    swapped: Array = weight[output, (output % group) ^ np.arange(group)]
    return swapped.reshape(outputs, group, -1, across).transpose(2, 1, 3, 0)
