"""Folds BatchNorm, scales and biases into the weights of the layer next to them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.types import Array
from mir.core.value import Value
from mir.passes.matching import (
    is_wide_float,
    made_only_for_this_use,
    same_type,
    with_constant,
)
from mir.passes.sensitivity import LARGE_OFFSET
from mir.rewrite import Rewriter, rule
from mir.symbolic.dim import all_static

Layer = ops.Convolution | ops.FullyConnected
_COPIED_WEIGHT_BYTES = 1 << 16


class Affine(NamedTuple):
    """x * scale + shift, with constants that broadcast against x."""

    x: Value
    scale: Array
    shift: Array


def _as_affine(op: Operation) -> Affine | None:
    if not is_wide_float(op):
        return None
    one, zero = np.ones(()), np.zeros(())
    with np.errstate(all="ignore"):
        if isinstance(op, ops.BatchNorm):
            arrays = [array.astype(np.float64) for v in op.inputs[1:] if (array := v.constant) is not None]
            if len(arrays) < 4:
                return None
            gain, bias, mean, variance = (
                a.reshape(op.join_dims(1, -1, [1] * (op.x.rank - 2))) for a in arrays
            )
            scale = gain / np.sqrt(variance + op.epsilon)
            affine = Affine(op.x, scale, bias - mean * scale)
        elif isinstance(op, ops.Binary) and (parts := with_constant(op)) is not None:
            x, array = parts[0], parts[1].astype(np.float64)
            if isinstance(op, ops.Mul | ops.Div):
                affine = Affine(x, array if isinstance(op, ops.Mul) else 1 / array, zero)
            else:
                affine = Affine(x, one, array if isinstance(op, ops.Add) else -array)
        else:
            return None
    is_finite = np.isfinite(affine.scale).all() and np.isfinite(affine.shift).all()
    return affine if is_finite and same_type(affine.x, op.output) else None


def _along(array: Array, x: Value, axis: int) -> Array | None:
    """A constant as a vector over one axis of x, if it varies along no other."""
    shape, size = (1,) * (x.rank - array.ndim) + array.shape, x.dims[axis]
    if not isinstance(size, int) or array.size != shape[axis]:
        return None
    return np.broadcast_to(array.reshape(-1), size)


def _channel_axis(layer: Layer | ops.BatchNorm | ops.GroupNorm) -> int:
    return 1 if isinstance(layer, ops.Spatial) and layer.data_format == "NCHW" else -1


def _has_wide_weights(layer: Operation) -> bool:
    """A norm's may be narrower than what it normalises."""
    return is_wide_float(layer) and layer.inputs[1].dtype == layer.output.dtype


def _array(value: Value, rewriter: Rewriter) -> Array:
    if (array := value.constant) is None or value.quantization is not None:
        rewriter.decline("the layer's weights are not float constants")
    return array


def _scaled_weight(layer: Layer, factors: Array, rewriter: Rewriter, *, of_outputs: bool) -> Value:
    if np.all(factors == 1):
        return layer.weight
    weight = _array(layer.weight, rewriter)
    if not weight.size:
        rewriter.decline("the weight is empty")
    if layer.weight.use_count > 1 and weight.nbytes > _COPIED_WEIGHT_BYTES:
        rewriter.decline("another layer shares the weight")
    groups = layer.groups if isinstance(layer, ops.Convolution) else 1
    is_first_axis = of_outputs != isinstance(layer, ops.DeConv)
    blocks = weight.reshape(groups, weight.shape[0] // groups, weight.shape[1], -1)
    factors = factors.reshape((groups, -1, 1, 1) if is_first_axis else (groups, 1, -1, 1))
    with np.errstate(all="ignore"):
        scaled = (blocks * factors.astype(weight.dtype)).reshape(weight.shape)
    if (
        not np.finfo(weight.dtype).tiny <= max(scaled.max(), -scaled.min()) < np.inf
        and factors.all()
        and weight.any()
    ):
        rewriter.decline("the scaled weight would leave the range of its dtype")
    return rewriter.constant(scaled)


def _shifted_bias(
    bias: Value | None, scale: Array, shift: Array, like: Value, rewriter: Rewriter
) -> list[Value]:
    if bias is None and not shift.any():
        return []
    if bias is None:
        return [rewriter.constant(shift, like.dtype)]
    scaled = _array(bias, rewriter) * scale
    if np.any((np.abs(scaled) >= LARGE_OFFSET) & (np.abs(scaled + shift) * LARGE_OFFSET < np.abs(scaled))):
        rewriter.decline("the shift cancels a large bias, which may be meant to round the result")
    return [rewriter.constant(scaled + shift, like.dtype)]


@rule(ops.BatchNorm, ops.Add, ops.Sub, ops.Mul, ops.Div, exact=False)
def fold_into_previous_layer(op: Operation, rewriter: Rewriter) -> None:
    layers = [value.producer for value in op.inputs[:2]]
    kinds = ops.Convolution | ops.FullyConnected | ops.BatchNorm | ops.GroupNorm
    layer = next((each for each in layers if isinstance(each, kinds)), None)
    if not isinstance(layer, kinds) or not _has_wide_weights(layer):
        return
    if (affine := _as_affine(op)) is None or affine.x is not layer.output:
        return
    if layer.output.use_count > 1:
        rewriter.decline("something else reads the layer's result")
    scale, shift = (_along(array, affine.x, _channel_axis(layer)) for array in affine[1:])
    if scale is None or shift is None:
        rewriter.decline("the constant varies along more than the channels")
    if isinstance(layer, ops.BatchNorm | ops.GroupNorm):
        weight = rewriter.constant(_array(layer.scale, rewriter) * scale, layer.scale.dtype)
    else:
        weight = _scaled_weight(layer, scale, rewriter, of_outputs=True)
    bias = _shifted_bias(layer.bias, scale, shift, weight, rewriter)
    rewriter.replace(op, layer.copy_with_inputs([layer.x, weight, *bias, *layer.inputs[3:]]))


@rule(ops.Mul, ops.Div, ops.Add, ops.Sub, exact=False)
def fold_into_previous_norm(op: ops.Binary, rewriter: Rewriter) -> None:
    norms = (made_only_for_this_use(value, ops.TrailingNorm) for value in op.inputs)
    norm = next(filter(None, norms), None)
    if norm is None or not _has_wide_weights(norm) or (affine := _as_affine(op)) is None:
        return
    shape = all_static(norm.x.dims[norm.axis :])
    parts = affine.scale, affine.shift
    if shape is None or any(math.prod(a.shape[: -len(shape)]) != 1 for a in parts):
        rewriter.decline("the constant varies along more than the normalised axes")
    if affine.shift.any() and not isinstance(norm, ops.LayerNorm):
        return
    scale, shift = (np.broadcast_to(a.reshape(a.shape[-len(shape) :]), shape) for a in parts)
    gain = rewriter.constant(_array(norm.scale, rewriter) * scale, norm.scale.dtype)
    bias = _shifted_bias(norm.bias if isinstance(norm, ops.LayerNorm) else None, scale, shift, gain, rewriter)
    rewriter.replace(op, norm.copy_with_inputs([norm.x, gain, *bias]))


@rule(ops.Convolution, ops.FullyConnected, exact=False)
def fold_scale_into_next_layer(layer: Layer, rewriter: Rewriter) -> None:
    """A shift stays: the padding would not be shifted."""
    op = layer.x.producer
    if not isinstance(op, ops.Mul | ops.Div) or layer.x.use_count > 1 or not is_wide_float(layer):
        return
    if (affine := _as_affine(op)) and (
        scale := _along(affine.scale, layer.x, _channel_axis(layer))
    ) is not None:
        weight = _scaled_weight(layer, scale, rewriter, of_outputs=False)
        rewriter.replace(layer, layer.copy_with_inputs([affine.x, weight, *layer.inputs[2:]]))


@rule(ops.MatMul, exact=False)
def make_fully_connected(op: ops.MatMul, rewriter: Rewriter) -> None:
    """A product with a constant matrix is a layer, which can then take a bias."""
    if is_wide_float(op) and op.b.rank == 2 and op.b.use_count == 1 and (matrix := op.b.constant) is not None:
        rewriter.replace(op, ops.FullyConnected(op.a, rewriter.constant(matrix.T)))


RULES = (fold_into_previous_layer, fold_into_previous_norm, fold_scale_into_next_layer, make_fully_connected)
