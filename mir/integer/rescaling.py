"""How a layer in fixed point takes its sums of products to steps of its result."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.types import Array
from mir.integer.fixed_point import Multiplier, product_scale, round_half_away, scaling_of
from mir.integer.products import integer_product, layer_of

Method = Literal["twice", "once", "double", "float"]


class Rescaling(NamedTuple):
    method: Method
    """`Multiplier.apply`; `Multiplier.apply_wide`; a product in float64, with ties away from zero; or one in
    float32, with ties to even."""
    factors: Array
    """One for each of the weight's scales, in float64."""

    def apply(self, sums: Array) -> Array:
        """`sums` are int64, with the channels last."""
        if self.method == "double":
            return round_half_away(sums * self.factors)
        if self.method == "float":
            return np.asarray(np.rint(sums.astype(np.float32) * self.factors.astype(np.float32)))
        multiplier = Multiplier.of(self.factors)
        return multiplier.apply(sums) if self.method == "twice" else multiplier.apply_wide(sums)


def rescaling_of(op: Operation) -> Rescaling:
    """That of a convolution, a FullyConnected or a MatMul whose operands and result are quantized."""
    if (product := integer_product(op)) is not None and product.multipliers is not None:
        return Rescaling("float", product.multipliers.astype(np.float64).reshape(-1))
    layer = layer_of(op)
    if layer is None or layer.weight.quantization is None or op.computes_in_floats:
        op.reject("does not rescale integer sums.")
    x, weight, result = scaling_of(layer.x), layer.weight.quantization, scaling_of(op.output)
    factors = product_scale(x, weight, result)
    if isinstance(op, ops.FullyConnected) and op.arithmetic == "litert":
        return Rescaling("once" if weight.dtype == np.int16 else "double", factors)
    is_wide = x.dtype == np.int16 and (layer.bias is None or layer.bias.dtype == np.int64)
    return Rescaling("once" if is_wide else "twice", factors)
