"""Activation functions."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.graph.builder import Builder

from .node import Lowered, Node, as_scalar, lowers

_PLAIN = {
    "Relu": ops.Relu,
    "Sigmoid": ops.Sigmoid,
    "Tanh": ops.Tanh,
    "HardSwish": ops.HardSwish,
    "Softplus": ops.Softplus,
}


@lowers(*_PLAIN)
def plain(b: Builder, node: Node) -> Lowered:
    return _PLAIN[node.op_type](node[0])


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


@lowers("LeakyRelu")
def leaky_relu(b: Builder, node: Node) -> Lowered:
    return ops.LeakyRelu(node[0], alpha=node.get("alpha", 0.01))


@lowers("PRelu")
def prelu(b: Builder, node: Node) -> Lowered:
    return ops.PRelu(node[0], node[1])


@lowers("Elu")
def elu(b: Builder, node: Node) -> Lowered:
    return ops.Elu(node[0], alpha=node.get("alpha", 1.0))


@lowers("Celu")
def celu(b: Builder, node: Node) -> Lowered:
    """The spec's body agrees with its formula only for a positive alpha."""
    x, alpha = node[0], node.get("alpha", 1.0)
    if alpha > 0:
        return node.scope.expand(node)
    curve = b.times(b.add(ops.Expm1(b.divide(x, alpha))), alpha)
    return b.select(b.binary(ops.Greater, x, 0), x, curve)


@lowers("Selu")
def selu(b: Builder, node: Node) -> Lowered:
    curve = b.add(ops.Elu(node[0], alpha=node.get("alpha", 1.6732631921768188)))
    return b.times(curve, node.get("gamma", 1.0507010221481323))


@lowers("HardSigmoid")
def hard_sigmoid(b: Builder, node: Node) -> Lowered:
    return ops.HardSigmoid(node[0], alpha=node.get("alpha", 0.2), beta=node.get("beta", 0.5))


@lowers("Gelu")
def gelu(b: Builder, node: Node) -> Lowered:
    approximate = node.attributes.choice("approximate", {"none": False, "tanh": True}, "none")
    return ops.Gelu(node[0], approximate=approximate)


@lowers("Swish")
def swish(b: Builder, node: Node) -> Lowered:
    return ops.Silu(node[0]) if node.get("alpha", 1.0) == 1 else node.scope.expand(node)


@lowers("Shrink")
def shrink(b: Builder, node: Node) -> Lowered:
    """The spec's body casts its two numbers to the operand's dtype, which is wrong for integers."""
    dtype = node[0].known_dtype
    x = b.cast(node[0], np.float64) if dtype.kind in "iu" else node[0]
    bias, threshold = node.get("bias", 0.0), node.get("lambd", 0.5)
    upper = b.select(b.binary(ops.Greater, x, threshold), b.minus(x, bias), 0)
    return b.cast(b.select(b.binary(ops.Less, x, -threshold), b.plus(x, bias), upper), dtype)
