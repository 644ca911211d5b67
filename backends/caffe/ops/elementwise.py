"""Activations, arithmetic and reductions."""

from __future__ import annotations

import functools
import math

import numpy as np

from mir import MirError, Value, ops
from mir.graph.builder import Builder
from mir.importing.attributes import UnsupportedError

from ..layer import Layer, lowers

_PLAIN = {"AbsVal": ops.Abs, "BNLL": ops.Softplus, "Sigmoid": ops.Sigmoid, "TanH": ops.Tanh}


@lowers(*_PLAIN)
def plain(layer: Layer, b: Builder) -> Value:
    return b.add(_PLAIN[layer.type](layer.x))


def _affine(layer: Layer, b: Builder) -> Value:
    x, shift = b.scaled(layer.x, layer.parameters.get("scale", 1)), layer.parameters.get("shift", 0)
    return b.plus(x, shift) if shift else x


def _log_of_base(layer: Layer) -> float:
    base = layer.parameters.get("base", -1)
    if base != -1 and (base <= 0 or base == 1):
        raise MirError(f"its base is {base}. Use a positive one other than 1, or -1 for e.")
    return 1 if base == -1 else math.log(base)


@lowers("ReLU")
def relu(layer: Layer, b: Builder) -> Value:
    slope = layer.parameters.get("negative_slope", 0)
    return b.add(ops.LeakyRelu(layer.x, alpha=slope) if slope else ops.Relu(layer.x))


@lowers("ReLU6", block="relu")
def relu6(layer: Layer, b: Builder) -> Value:
    layer.parameters.expect("negative_slope", 0)
    return b.add(ops.Clip(layer.x, min=0, max=6))


@lowers("Clip")
def clip(layer: Layer, b: Builder) -> Value:
    return b.add(ops.Clip(layer.x, min=layer.parameters["min"], max=layer.parameters["max"]))


@lowers("ELU")
def elu(layer: Layer, b: Builder) -> Value:
    return b.add(ops.Elu(layer.x, alpha=layer.parameters.get("alpha", 1)))


@lowers("Swish")
def swish(layer: Layer, b: Builder) -> Value:
    return b.swish(layer.x, layer.parameters.get("beta", 1))


@lowers("Mish")
def mish(layer: Layer, b: Builder) -> Value:
    return b.times(layer.x, b.add(ops.Tanh(b.add(ops.Softplus(layer.x)))))


@lowers("Threshold")
def threshold(layer: Layer, b: Builder) -> Value:
    return b.cast(b.binary(ops.Greater, layer.x, layer.parameters.get("threshold", 0)), np.float32)


@lowers("Power")
def power(layer: Layer, b: Builder) -> Value:
    x, exponent = _affine(layer, b), layer.parameters.get("power", 1)
    return x if exponent == 1 else b.binary(ops.Pow, x, exponent)


@lowers("Exp")
def exp(layer: Layer, b: Builder) -> Value:
    return b.add(ops.Exp(b.scaled(_affine(layer, b), _log_of_base(layer))))


@lowers("Log")
def log(layer: Layer, b: Builder) -> Value:
    return b.scaled(b.add(ops.Log(_affine(layer, b))), 1 / _log_of_base(layer))


@lowers("Dropout")
def dropout(layer: Layer, b: Builder) -> Value:
    """Caffe scales while it trains. Faster R-CNN's fork can scale at test time instead."""
    if layer.is_training:
        raise UnsupportedError("it is held in the TRAIN phase, where it drops at random")
    kept = 1 - layer.parameters.get("dropout_ratio", 0.5)
    return b.scaled(layer.x, 1 if layer.parameters.get("scale_train", True) else kept)


@lowers("Eltwise")
def eltwise(layer: Layer, b: Builder) -> Value:
    op_class = layer.parameters.choice("operation", {"SUM": ops.Add, "PROD": ops.Mul, "MAX": ops.Max}, "SUM")
    terms = [layer.x, layer.bottom(1), *layer.bottoms[2:]]
    if len({term.rank for term in terms if term.shape is not None}) > 1:
        raise MirError("its bottoms differ in rank. Use a Scale or a Bias layer, which say how they align.")
    if (coefficients := layer.parameters.get("coeff")) and op_class is not ops.Max:  # which ignores them
        if len(coefficients) != len(terms) or op_class is not ops.Add:
            raise MirError("coeff needs the operation SUM, and one value for each bottom.")
        terms = [b.scaled(term, factor) for term, factor in zip(terms, coefficients, strict=True)]
    return functools.reduce(functools.partial(b.binary, op_class), terms)


@lowers("Axpy")
def axpy(layer: Layer, b: Builder) -> Value:
    """SENet's a * x + y, with a factor for each channel of each sample."""
    factors = b.unsqueeze(layer.x, range(layer.x.rank, layer.bottom(1).rank))
    return b.plus(b.times(factors, layer.bottom(1)), layer.bottom(2))


@lowers("Softmax")
def softmax(layer: Layer, b: Builder) -> Value:
    return b.add(ops.Softmax(layer.x, axis=layer.axis(1)))


@lowers("Reduction")
def reduction(layer: Layer, b: Builder) -> Value:
    operation, x = layer.parameters.get("operation", "SUM"), layer.x
    x = b.add(ops.Abs(x)) if operation == "ASUM" else b.times(x, x) if operation == "SUMSQ" else x
    op_class = ops.ReduceMean if operation == "MEAN" else ops.ReduceSum
    return b.scaled(b.add(op_class(x, axes=range(layer.axis(0), x.rank))), layer.parameters.get("coeff", 1))


@lowers("ArgMax")
def arg_max(layer: Layer, b: Builder) -> Value:
    """Of equal maxima Caffe takes the last, so the axis is searched in reverse."""
    parameters = layer.parameters
    has_axis, wants_values = "axis" in parameters, parameters.get("out_max_val", False)
    x, axis = (layer.x, layer.axis(0)) if has_axis else (b.add(ops.Flatten(layer.x, first=1)), 1)
    backwards = b.reverse(x, axis)
    values, places = b.add_all(ops.TopK(backwards, b.ints([parameters.get("top_k", 1)]), axis=axis))
    indices = b.cast(b.minus(b.minus(b.scalar(b.size(x, axis)), 1), places), np.float32)
    if has_axis:
        return values if wants_values else indices
    rows = b.stack([indices, values] if wants_values else [indices], 1)
    return b.unsqueeze(rows, range(3, layer.x.rank))
