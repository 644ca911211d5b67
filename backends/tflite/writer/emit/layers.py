"""Convolution, pooling, resizing and products of matrices. Weights go into TFLite's layouts."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, cast

import numpy as np

from mir import ops
from mir.core.quantization import Quantization
from mir.core.value import Value
from mir.integer.products import bias_quantization
from mir.symbolic.dim import Size

from ..kernels import FLOAT32, INT32, INT64
from ..model import Tensor
from ..padding import padding_of, window_axes
from .base import Emitter
from .tensors import constant

_PADDINGS = {"SAME": 0, "VALID": 1}
_INT32_CODE = 2


def is_depthwise(op: ops.Conv | ops.DeConv) -> bool:
    return op.weight.dims[1] == 1 and (op.groups > 1 or isinstance(op, ops.HybridDepthwiseConv2D))


def _window_options(op: ops.Window, *, dilated: bool) -> dict[str, Any]:
    padding = padding_of(op)
    assert padding is not None
    options = {"padding": _PADDINGS[padding]}
    for axis, stride, dilation in zip("dhw"[-op.spatial_rank :], op.strides, op.dilations, strict=True):
        options[f"stride_{axis}"] = stride
        if dilated:
            options[f"dilation_{axis}_factor"] = dilation
    return options


class LayerEmitter(Emitter):
    def _bias(self, bias: Value | None, x: Tensor, weight: Tensor, count: Size) -> Tensor:
        """Zeros if there is none. In a quantized layer it has the scale of the sums, as kernels check."""
        if bias is None:
            dtype = FLOAT32 if x.quantization is None else INT64 if x.dtype == np.int16 else INT32
            assert isinstance(count, int)
            tensor = constant(np.zeros(count), dtype)
        else:
            tensor = self.read(bias) if x.quantization is None else self.exact(bias)
        if x.quantization is None or weight.quantization is None or tensor.data is None:
            return tensor
        return replace(
            tensor, quantization=bias_quantization(x.quantization, weight.quantization, tensor.known_dtype)
        )

    def _layer(
        self, name: str, op: ops.Convolution | ops.FullyConnected, inputs: list[Tensor | None], **options: Any
    ) -> Tensor:
        if op.x.dtype == np.int16 and op.bias is not None and op.bias.dtype == INT32:
            options["quantized_bias_type"] = _INT32_CODE
        return self.b.add(name, inputs, self.result(op.output), **options)

    def _data(self, name: str, x: Value) -> Tensor:
        return self.read(x, self.working_dtype(name, [x]))

    def visit_Conv(self, op: ops.Conv) -> Tensor:
        options, outputs = _window_options(op, dilated=True), op.weight.dims[0]
        order: tuple[int, ...]
        name, order = "CONV_2D", (0, 2, 3, 1)
        if op.spatial_rank == 3:
            name, order = "CONV_3D", (2, 3, 4, 1, 0)
        elif is_depthwise(op):
            name, order = "DEPTHWISE_CONV_2D", (1, 2, 3, 0)
            options["depth_multiplier"] = outputs // op.groups
        x, weight = self._data(name, op.x), self.b.transposed(self.read(op.weight), order)
        scheme = weight.quantization
        is_grouped = op.groups > 1 or is_depthwise(op)
        if is_grouped and scheme and scheme.is_per_tensor and x.quantization is None:
            scales = np.full(cast(int, outputs), scheme.scales)  # These hybrid kernels take no single one.
            weight = replace(weight, quantization=Quantization(scheme.dtype, scales, 0, order.index(0)))
        return self._layer(name, op, [x, weight, self._bias(op.bias, x, weight, outputs)], **options)

    def visit_DeConv(self, op: ops.DeConv) -> Tensor:
        is_plane = op.spatial_rank == 2
        name, order = ("TRANSPOSE_CONV", (1, 2, 3, 0)) if is_plane else ("CONV_3D_TRANSPOSE", (2, 3, 4, 1, 0))
        x, weight = self._data(name, op.x), self.b.transposed(self.read(op.weight), order)
        inputs: list[Tensor | None] = [self._upsampled_shape(op, x), weight, x]
        if op.bias is not None:
            inputs.append(self._bias(op.bias, x, weight, op.weight.dims[1]))
        return self._layer(name, op, inputs, **_window_options(op, dilated=not is_plane))

    def _upsampled_shape(self, op: ops.DeConv, x: Tensor) -> Tensor:
        """Each size of the result is that of x times a stride, plus a fixed number."""
        dims = op.output.dims
        if all(map(self.b.knows, dims)):
            return self.b.sizes(dims)
        gains = (1, *op.strides, 0)
        offsets = (0, *(axis.output - axis.input * axis.stride for axis in window_axes(op)), dims[-1])
        scaled = self.b.add_like("MUL", [self.b.shape_of(x), constant(gains)])
        return self.b.add_like("ADD", [scaled, self.b.sizes(offsets)])

    def visit_WindowPool(self, op: ops.WindowPool) -> Tensor:
        name = "MAX_POOL_2D" if isinstance(op, ops.MaxPool) else "AVERAGE_POOL_2D"
        height, width = op.window_size
        return self.apply(
            name, op, filter_height=height, filter_width=width, **_window_options(op, dilated=False)
        )

    def visit_Resize(self, op: ops.Resize) -> Tensor:
        name = "RESIZE_BILINEAR" if op.mode == "linear" else "RESIZE_NEAREST_NEIGHBOR"
        corners, centers = op.coordinates == "align_corners", op.coordinates == "half_pixel"
        return self.apply(
            name, op, op.x, self.int32(op.target), align_corners=corners, half_pixel_centers=centers
        )

    def visit_FullyConnected(self, op: ops.FullyConnected) -> Tensor:
        x, weight = self._data("FULLY_CONNECTED", op.x), self.read(op.weight)
        flattening = op.x.producer
        is_own = flattening and flattening.origin and flattening.origin.op_type == "FULLY_CONNECTED"
        if is_own and isinstance(flattening, ops.Reshape) and op.x.rank == 2:
            x = self.read(flattening.x)  # The operator flattens by itself, as it did in its source.
        bias = None if op.bias is None else self._bias(op.bias, x, weight, op.weight.dims[0])
        asymmetric = isinstance(op, ops.HybridFullyConnected) and op.asymmetric
        options = {"keep_num_dims": op.x.rank != 2, "asymmetric_quantize_inputs": asymmetric}
        return self._layer("FULLY_CONNECTED", op, [x, weight, bias], **options)

    def visit_MatMul(self, op: ops.MatMul) -> Tensor:
        (a, a_is_adjoint), (b, b_is_adjoint) = map(
            _untransposed, (self._data("BATCH_MATMUL", op.a), self.read(op.b))
        )
        asymmetric = isinstance(op, ops.HybridMatMul) and op.asymmetric
        return self.b.add(
            "BATCH_MATMUL",
            [a, b],
            self.result(op.output),
            adjoint_lhs=a_is_adjoint,
            adjoint_rhs=b_is_adjoint,
            asymmetric_quantize_inputs=asymmetric,
        )


def _untransposed(x: Tensor) -> tuple[Tensor, bool]:
    """What x is the adjoint of, if it is one."""
    *batch, rows, columns = range(len(x.shape))
    transpose = x.made_by("TRANSPOSE")
    order = transpose and transpose.inputs[1]
    if transpose and order and np.array_equal(np.asarray(order.data), [*batch, columns, rows]):
        return transpose.source, True
    return x, False
