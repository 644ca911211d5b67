"""Convolution, pooling, and the other layers that take one image with its channels first."""

from __future__ import annotations

import math
from collections.abc import Sequence

from mir import Value, ops
from mir.core.operation import Operation
from mir.core.types import Shape
from mir.ops.window import WindowAxis
from mir.symbolic.dim import Size, all_static, product

from ..file import codes
from ..file.param import UNSET, Parameter
from .emitter import Emitter, Written, plain, tagged
from .frames import NoLayerError
from .net import Blob
from .sizes import FIX_THE_SHAPE

_MOST_UNROLLED_SAMPLES = 64
"""Each sample stores the weights again."""


class BatchError(NoLayerError):
    """The op is given several samples, or a free number of them."""


def per_axis(id: int, sizes: Sequence[int], step: int = 10) -> dict[int, Parameter]:
    """A parameter for each axis: `id` for the width, and `step` more for each axis further out."""
    return {id + step * index: size for index, size in enumerate(sizes[::-1])}


def padding(
    ids: Sequence[tuple[int, int]], before: Sequence[int], after: Sequence[int]
) -> dict[int, Parameter]:
    sides = zip(ids, before[::-1], after[::-1], strict=False)
    return {id: cells for pair, *both in sides for id, cells in zip(pair, both, strict=True)}


class WindowRules(Emitter):
    def image(self, op: Operation, x: Value, *ranks: int) -> Blob:
        """The blob of x's one sample. `ranks` are those of the blobs that the layer takes."""
        if op.attributes.get("data_format", "NCHW") != "NCHW" or x.rank - 1 not in (ranks or range(1, 5)):
            raise NoLayerError("ncnn has no such layer for this layout")
        if x.dims[0] != 1:
            raise BatchError(f"ncnn runs one sample, but its batch is {x.dims[0]}")
        return self.blob(x, x.dims[1:])

    def sample_by_sample(self, op: Operation) -> Written | None:
        """Repeats the op for each sample of a batch that the model makes itself, such as a clip's frames."""
        count = op.inputs[0].dims[0]
        is_inner = all(x.dims[0] == 1 for x in self.graph.inputs if x.rank > 1)
        is_small = isinstance(count, int) and 1 < count <= _MOST_UNROLLED_SAMPLES
        if not (is_inner and is_small and isinstance(op, ops.Spatial)):
            return None
        samples = self.b.add_all(ops.Split(op.x, self.b.ints([1] * self.fixed([count])[0]), axis=0))
        return self.b.concat([self.b.add(op.copy_with_inputs([x, *op.inputs[1:]])) for x in samples], 0)

    def _convolved(self, op: ops.Convolution, parameters: dict[int, Parameter]) -> Blob:
        """`parameters` are those of the padding. Weights that the model computes are further bottoms."""
        is_transposed, (first, second, *window) = isinstance(op, ops.DeConv), self.fixed(op.weight.dims)
        parameters = {0: op.groups * second if is_transposed else first} | per_axis(1, window) | parameters
        parameters |= per_axis(2, op.dilations) | per_axis(3, op.strides)
        parameters |= {7: op.groups} if op.groups > 1 else {}
        parameters |= {5: int(op.bias is not None), 6: first * second * math.prod(window)}
        bottoms, weights = [self.image(op, op.x)], []
        if op.spatial_rank < 3 and not all(each in self.arrays for each in op.inputs[1:]):
            parameters[28 if is_transposed else 19] = 1
            bottoms += [self.blob(each, each.dims) for each in op.inputs[1:]]
        else:
            weight, *bias = map(self.array, op.inputs[1:])
            if is_transposed:  # ncnn stores the outputs first, as for a convolution.
                weight = weight.reshape(op.groups, -1, second, *window).swapaxes(1, 2)
            weights = [tagged(weight), *map(plain, bias)]
        type = ("Deconvolution" if is_transposed else "Convolution") + ("DepthWise" if op.groups > 1 else "")
        return self.emit(
            type + codes.SPATIAL_SUFFIXES[op.spatial_rank], bottoms, op.output.dims[1:], parameters, weights
        )

    def _check_same_padding(self, op: ops.Window, axes: Sequence[WindowAxis[Size]]) -> None:
        if not codes.pads_same_as_usual(op.padding, self.fixed([axis.span for axis in axes]), op.strides):
            raise NoLayerError(f"ncnn's SAME padding differs for this window. {FIX_THE_SHAPE}")

    def visit_Conv(self, op: ops.Conv) -> Written:
        axes = op.geometry(op.x.dims[2:], op.weight.dims[2:])
        before, after = all_static([axis.before for axis in axes]), all_static([axis.after for axis in axes])
        if before is None or after is None:
            self._check_same_padding(op, axes)
            code = codes.SAME_UPPER if op.padding == "same_upper" else codes.SAME_LOWER
            before = after = [code] * len(axes)
        is_one_pixel = product(op.x.dims[2:] + op.weight.dims[2:]) == 1 and not any(before + after)
        if is_one_pixel and op.groups == 1 and op.data_format == "NCHW":
            matrices = (self.b.add(ops.Flatten(each, first=1)) for each in op.inputs[:2])
            return self.b.add(ops.FullyConnected(*matrices, *op.inputs[2:]))
        return self._convolved(op, padding(codes.CONVOLUTION_PADDING_IDS, before, after))

    def visit_DeConv(self, op: ops.DeConv) -> Written:
        axes = op.geometry(op.x.dims[2:], op.weight.dims[2:])
        before, after = self.fixed([axis.before for axis in axes]), self.fixed([axis.after for axis in axes])
        reached = [(axis.input - 1) * axis.stride + axis.span - axis.before - axis.after for axis in axes]
        extra = self.fixed([axis.output - size for axis, size in zip(axes, reached, strict=True)])
        return self._convolved(
            op, padding(codes.CONVOLUTION_PADDING_IDS, before, after) | per_axis(18, extra, 1)
        )

    def _pooled(self, op: ops.Pool, dims: Shape, parameters: dict[int, Parameter]) -> Blob:
        if op.attributes.get("indices") and op.outputs[1].use_count:
            raise NoLayerError("ncnn does not give the positions of the maxima")
        x = self.image(op, op.x, 2, 3, 4)
        type = "Pooling" + codes.SPATIAL_SUFFIXES[op.x.rank - 2]
        return self.emit(type, [x], dims, {0: int(op.averages), **parameters})

    def visit_GlobalPool(self, op: ops.Pool) -> Written:
        return self._pooled(op, op.x.dims[1:2], {4: 1})

    def visit_AdaptivePool(self, op: ops.AdaptivePool) -> Written:
        if set(op.output_size) == {1}:
            return self.visit_GlobalPool(op)
        if op.output_size == (None,):
            return op.x
        sizes = [size or UNSET for size in op.output_size]
        return self._pooled(op, op.output.dims[1:], {7: 1, **per_axis(8, sizes)})

    def visit_WindowPool(self, op: ops.WindowPool) -> Written:
        """ncnn rounds the size down here. A last, partial window gets the padding that makes it whole."""
        if max(op.dilations) > 1:
            raise NoLayerError("ncnn's pooling has no dilations")
        axes = op.geometry(op.x.dims[2:], op.window_size)
        parameters = per_axis(1, op.window_size) | per_axis(2, op.strides)
        divisor = op.attributes.get("divisor")
        counts_padding = bool(op.attributes.get("include_pad") or divisor)
        has_free_padding = all_static([axis.before + axis.after for axis in axes]) is None
        if has_free_padding and (counts_padding or not op.averages):  # ncnn's SAME padding always counts.
            self._check_same_padding(op, axes)
            parameters[5] = codes.POOLING_SAME_MODES[op.padding]
        else:
            before, after = (
                self.fixed([axis.before for axis in axes]),
                self.fixed([axis.after for axis in axes]),
            )
            overhangs = [_overhang(op, index, axis) for index, axis in enumerate(axes)]
            if counts_padding and not divisor and any(overhangs):  # The padding counts, but not the overhang.
                if any(before + after):
                    return self._padded_first(op, before, after, overhangs)
                counts_padding = False
            after = [cells + more for cells, more in zip(after, overhangs, strict=True)]
            parameters |= padding(codes.POOLING_PADDING_IDS, before, after) | {5: codes.POOLING_ROUNDS_DOWN}
        y = self._pooled(op, op.output.dims[1:], parameters | ({6: 1} if counts_padding else {}))
        if not divisor:
            return y
        factor = math.prod(op.window_size) / divisor
        return self.apply("BinaryOp", y, {0: codes.BINARY_OPS[ops.Mul][0], 1: 1, 2: factor})

    def _padded_first(
        self, op: ops.WindowPool, before: list[int], after: list[int], overhangs: list[int]
    ) -> Value:
        """The pool over an input that has its zeros already, so that only the overhang is left to pad."""
        x = self.b.pad(op.x, [0, 0, *before], [0, 0, *after])
        geometry = {"padding_before": [0] * len(before), "padding_after": overhangs, "rounding": "floor"}
        return self.b.add(op.copy_with_inputs([x], include_pad=False, **geometry))

    def visit_PixelRearrange(self, op: ops.PixelRearrange) -> Written:
        type = "PixelShuffle" if isinstance(op, ops.PixelShuffle) else "Reorg"
        parameters = {0: op.factor, 1: codes.PIXEL_ORDERS.index(op.order)}
        return self.emit(type, [self.image(op, op.x, 3)], op.output.dims[1:], parameters)

    def visit_GridSample(self, op: ops.GridSample) -> Written:
        if op.padding == "reflection" or op.mode == "nearest" or (op.mode == "cubic" and op.x.rank > 4):
            reason = "ncnn reflects only once, rounds ties otherwise, and has no cubic sampling of volumes"
            raise NoLayerError(reason, is_final=op.grid not in self.arrays)
        modes = codes.SAMPLING_MODES[op.mode], codes.SAMPLING_PADDINGS[op.padding], int(op.align_corners)
        bottoms = [self.image(op, x, 3, 4) for x in op.inputs]
        return self.emit("GridSample", bottoms, op.output.dims[1:], dict(enumerate(modes)))


def _overhang(op: ops.WindowPool, index: int, axis: WindowAxis[Size]) -> int:
    """How far the last window reaches past the declared padding; for a free size, how far it may."""
    reach = axis.reach - axis.input - axis.before - axis.after
    return max(reach, 0) if isinstance(reach, int) else op.overhang_allowed(index)
