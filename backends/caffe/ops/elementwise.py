"""Activations, arithmetic and reductions."""

from __future__ import annotations

import functools
import math

import numpy as np

from mir import MirError, Value, ops
from mir.graph.builder import Builder
from mir.importing.attributes import UnsupportedError

from .node import CaffeNode, lowers

_PLAIN = {"AbsVal": ops.Abs, "BNLL": ops.Softplus, "Sigmoid": ops.Sigmoid, "TanH": ops.Tanh}


@lowers(*_PLAIN)
def plain(b: Builder, node: CaffeNode) -> Value:
    return b.add(_PLAIN[node.op_type](node.x))


def _affine(b: Builder, node: CaffeNode) -> Value:
    x, shift = b.scaled(node.x, node.get("scale", 1)), node.get("shift", 0)
    return b.plus(x, shift) if shift else x


def _log_of_base(node: CaffeNode) -> float:
    base = node.get("base", -1)
    if base != -1 and (base <= 0 or base == 1):
        raise MirError(f"its base is {base}. Use a positive one other than 1, or -1 for e.")
    return 1 if base == -1 else math.log(base)


@lowers("ReLU")
def relu(b: Builder, node: CaffeNode) -> Value:
    slope = node.get("negative_slope", 0)
    return b.add(ops.LeakyRelu(node.x, alpha=slope) if slope else ops.Relu(node.x))


@lowers("ReLU6")
def relu6(b: Builder, node: CaffeNode) -> Value:
    node.attributes.expect("negative_slope", 0)
    return b.add(ops.Clip(node.x, min=0, max=6))


@lowers("Clip")
def clip(b: Builder, node: CaffeNode) -> Value:
    return b.add(ops.Clip(node.x, min=node.attributes["min"], max=node.attributes["max"]))


@lowers("ELU")
def elu(b: Builder, node: CaffeNode) -> Value:
    return b.add(ops.Elu(node.x, alpha=node.get("alpha", 1)))


@lowers("Swish")
def swish(b: Builder, node: CaffeNode) -> Value:
    return b.swish(node.x, node.get("beta", 1))


@lowers("Mish")
def mish(b: Builder, node: CaffeNode) -> Value:
    return b.times(node.x, b.add(ops.Tanh(b.add(ops.Softplus(node.x)))))


@lowers("Threshold")
def threshold(b: Builder, node: CaffeNode) -> Value:
    return b.cast(b.binary(ops.Greater, node.x, node.get("threshold", 0)), np.float32)


@lowers("Power")
def power(b: Builder, node: CaffeNode) -> Value:
    x, exponent = _affine(b, node), node.get("power", 1)
    return x if exponent == 1 else b.binary(ops.Pow, x, exponent)


@lowers("Exp")
def exp(b: Builder, node: CaffeNode) -> Value:
    return b.add(ops.Exp(b.scaled(_affine(b, node), _log_of_base(node))))


@lowers("Log")
def log(b: Builder, node: CaffeNode) -> Value:
    return b.scaled(b.add(ops.Log(_affine(b, node))), 1 / _log_of_base(node))


@lowers("Dropout")
def dropout(b: Builder, node: CaffeNode) -> Value:
    """Caffe scales while it trains. Faster R-CNN's fork can scale at test time instead."""
    if node.layer.is_training:
        raise UnsupportedError("it is held in the TRAIN phase, where it drops at random")
    kept = 1 - node.get("dropout_ratio", 0.5)
    return b.scaled(node.x, 1 if node.get("scale_train", True) else kept)


@lowers("Eltwise")
def eltwise(b: Builder, node: CaffeNode) -> Value:
    op_class = node.attributes.choice("operation", {"SUM": ops.Add, "PROD": ops.Mul, "MAX": ops.Max}, "SUM")
    terms = [node.x, node[1], *node.operands(2)]
    if len({term.rank for term in terms if term.shape is not None}) > 1:
        raise MirError("its bottoms differ in rank. Use a Scale or a Bias layer, which say how they align.")
    if (coefficients := node.get("coeff")) and op_class is not ops.Max:  # which ignores them
        if len(coefficients) != len(terms) or op_class is not ops.Add:
            raise MirError("coeff needs the operation SUM, and one value for each bottom.")
        terms = [b.scaled(term, factor) for term, factor in zip(terms, coefficients, strict=True)]
    return functools.reduce(functools.partial(b.binary, op_class), terms)


@lowers("Axpy")
def axpy(b: Builder, node: CaffeNode) -> Value:
    """SENet's a * x + y, with a factor for each channel of each sample."""
    factors = b.unsqueeze(node.x, range(node.x.rank, node[1].rank))
    return b.plus(b.times(factors, node[1]), node[2])


@lowers("Softmax")
def softmax(b: Builder, node: CaffeNode) -> Value:
    return b.add(ops.Softmax(node.x, axis=node.axis(1)))


@lowers("Reduction")
def reduction(b: Builder, node: CaffeNode) -> Value:
    operation, x = node.get("operation", "SUM"), node.x
    x = b.add(ops.Abs(x)) if operation == "ASUM" else b.times(x, x) if operation == "SUMSQ" else x
    op_class = ops.ReduceMean if operation == "MEAN" else ops.ReduceSum
    return b.scaled(b.add(op_class(x, axes=range(node.axis(0), x.rank))), node.get("coeff", 1))


@lowers("ArgMax")
def arg_max(b: Builder, node: CaffeNode) -> Value:
    """Of equal maxima Caffe takes the last, so the axis is searched in reverse."""
    parameters = node.attributes
    has_axis, wants_values = "axis" in parameters, parameters.get("out_max_val", False)
    x, axis = (node.x, node.axis(0)) if has_axis else (b.add(ops.Flatten(node.x, first=1)), 1)
    backwards = b.reverse(x, axis)
    values, places = b.add_all(ops.TopK(backwards, b.ints([parameters.get("top_k", 1)]), axis=axis))
    indices = b.cast(b.minus(b.minus(b.scalar(b.size(x, axis)), 1), places), np.float32)
    if has_axis:
        return values if wants_values else indices
    rows = b.stack([indices, values] if wants_values else [indices], 1)
    return b.unsqueeze(rows, range(3, node.x.rank))
