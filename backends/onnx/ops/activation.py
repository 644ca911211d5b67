"""Activation functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Builder

from .node import Lowered, Node, as_scalar, expand, lowers
from .precision import in_float32


class Activation(NamedTuple):
    """One that is a node of its own, or is named by a FusedConv or a FusedGemm."""

    apply: Callable[..., Value]
    """Takes the builder, x and the parameters."""
    defaults: Mapping[str, float]
    is_one_op: bool = False


def _one_op(op_class: type[ops.Activation], **defaults: float) -> Activation:
    return Activation(lambda b, x, **given: b.add(op_class(x, **given)), defaults, is_one_op=True)


def _selu(b: Builder, x: Value, alpha: float, gamma: float) -> Value:
    return b.times(b.add(ops.Elu(x, alpha=alpha)), gamma)


def _softsign(b: Builder, x: Value) -> Value:
    return b.divide(x, b.plus(1, b.add(ops.Abs(x))))


def _thresholded_relu(b: Builder, x: Value, alpha: float) -> Value:
    return b.select(b.binary(ops.Greater, x, alpha), x, 0)


def _affine(b: Builder, x: Value, alpha: float, beta: float) -> Value:
    return b.plus(b.scaled(x, alpha), beta)


def _scaled(op_class: type[ops.Activation]) -> Activation:
    """alpha * f(beta * x)."""
    return Activation(
        lambda b, x, alpha, beta: b.scaled(b.add(op_class(b.scaled(x, beta))), alpha),
        {"alpha": 1.0, "beta": 1.0},
    )


ACTIVATIONS = {
    "Relu": _one_op(ops.Relu),
    "Sigmoid": _one_op(ops.Sigmoid),
    "Tanh": _one_op(ops.Tanh),
    "HardSwish": _one_op(ops.HardSwish),
    "Softplus": _one_op(ops.Softplus),
    "LeakyRelu": _one_op(ops.LeakyRelu, alpha=0.01),
    "Elu": _one_op(ops.Elu, alpha=1.0),
    "HardSigmoid": _one_op(ops.HardSigmoid, alpha=0.2, beta=0.5),
    "Selu": Activation(_selu, {"alpha": 1.6732631921768188, "gamma": 1.0507010221481323}),
    "Softsign": Activation(_softsign, {}),
    "ThresholdedRelu": Activation(_thresholded_relu, {"alpha": 1.0}),
    # ONNX dropped these three, but old models hold them and ONNX Runtime runs them.
    "Affine": Activation(_affine, {"alpha": 1.0, "beta": 0.0}),
    "ScaledTanh": _scaled(ops.Tanh),
    "ParametricSoftplus": _scaled(ops.Softplus),
}
FUSED_ACTIVATIONS = ACTIVATIONS | {"Clip": _one_op(ops.Clip, min=-np.inf, max=np.inf)}


@lowers(*ACTIVATIONS)
def activation(b: Builder, node: Node) -> Lowered:
    apply, defaults, is_one_op = ACTIVATIONS[node.op_type]

    def rule(b: Builder, node: Node) -> Value:
        return apply(b, node[0], **{name: node.get(name, default) for name, default in defaults.items()})

    return rule(b, node) if is_one_op else in_float32(rule)(b, node)


@lowers("Clip")
def clip(b: Builder, node: Node) -> Lowered:
    x = node[0]
    if node.opset < 11:
        largest = float(np.finfo(np.float32).max)
        return ops.Clip(x, min=node.get("min", -largest), max=node.get("max", largest))
    given = {name: bound for name, index in (("min", 1), ("max", 2)) if (bound := node.optional(index))}
    known = {name: array for name, bound in given.items() if (array := node.known(bound)) is not None}
    if len(known) == len(given):
        return ops.Clip(x, **{name: array.item() for name, array in known.items()})
    for name, bound in given.items():
        x = b.binary(ops.Max if name == "min" else ops.Min, x, as_scalar(b, bound))
    return x


@lowers("PRelu")
def prelu(b: Builder, node: Node) -> Lowered:
    return ops.PRelu(node[0], node[1])


@lowers("Celu")
@in_float32
def celu(b: Builder, node: Node) -> Lowered:
    """The spec's body agrees with its formula only for a positive alpha."""
    x, alpha = node[0], node.get("alpha", 1.0)
    if alpha > 0:
        return expand(b, node)
    curve = b.times(b.add(ops.Expm1(b.divide(x, alpha))), alpha)
    return b.select(b.binary(ops.Greater, x, 0), x, curve)


@lowers("Gelu")
def gelu(b: Builder, node: Node) -> Lowered:
    approximate = node.attributes.choice("approximate", {"none": False, "tanh": True}, "none")
    return ops.Gelu(node[0], approximate=approximate)


@lowers("Swish")
def swish(b: Builder, node: Node) -> Lowered:
    if (alpha := node.get("alpha", 1.0)) == 1:
        return ops.Silu(node[0])
    return in_float32(lambda b, node: b.swish(node[0], alpha))(b, node)


@lowers("Shrink")
@in_float32
def shrink(b: Builder, node: Node) -> Lowered:
    """The spec's body casts its two numbers to the operand's dtype, which is wrong for integers."""
    dtype = node[0].known_dtype
    x = b.cast(node[0], np.float64) if dtype.kind in "iu" else node[0]
    bias, threshold = node.get("bias", 0.0), node.get("lambd", 0.5)
    upper = b.select(b.binary(ops.Greater, x, threshold), b.minus(x, bias), 0)
    return b.cast(b.select(b.binary(ops.Less, x, -threshold), b.plus(x, bias), upper), dtype)
