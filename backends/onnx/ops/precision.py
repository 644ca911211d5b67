"""An op on float16 or bfloat16 that takes several of ours computes in float32, and rounds once."""

from __future__ import annotations

import functools
from collections.abc import Container

import numpy as np

from mir.core.operation import Operation
from mir.core.value import Value
from mir.graph.builder import Builder

from .node import Lowered, Node, Rule, expand, lowers


def is_half(x: Value) -> bool:
    return x.dtype is not None and x.dtype.name in ("float16", "bfloat16")


def widened(b: Builder, x: Value) -> Value:
    """x as float32 if it is a 16-bit float, else x itself."""
    return b.cast(x, np.float32) if is_half(x) else x


def in_float32(rule: Rule, float32_outputs: Container[int] = ()) -> Rule:
    """Wraps a rule so that it sees float32 where the node's first input is a 16-bit float.

    Float results are rounded back to that type, except those at the positions `float32_outputs`.
    """

    @functools.wraps(rule)
    def wrapped(b: Builder, node: Node) -> Lowered:
        if not is_half(node[0]):
            return rule(b, node)
        dtype = node[0].known_dtype
        node.inputs = [x and widened(b, x) for x in node.inputs]
        lowered = rule(b, node)
        if isinstance(lowered, Operation):
            lowered = b.add_all(lowered)
        return [
            b.cast(y, dtype) if y and y.dtype == np.float32 and index not in float32_outputs else y
            for index, y in enumerate([lowered] if isinstance(lowered, Value) else lowered)
        ]

    return wrapped


# The spec's bodies of these ops would round at each of their steps.
lowers("Mish", "GeGLU", "SwiGLU", "LogCumSumExp", "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")(
    in_float32(expand)
)
lowers("CausalConvWithState", "GroupedMatMul", "RotaryEmbedding")(in_float32(expand))
