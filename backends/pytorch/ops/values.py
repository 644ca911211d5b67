"""What both readers do at a graph's edges: weights, names, outputs and the ops that stay Foreign."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from mir import ops
from mir.core.types import Array, TensorType
from mir.core.value import Value
from mir.core.weights import LazyArray, MissingArray
from mir.graph.graph import Graph

from .builder import TorchBuilder
from .complexes import Complex


def free_name(graph: Graph, name: str) -> str:
    candidates = itertools.chain([name], (f"{name}.{count}" for count in itertools.count(1)))
    return next(each for each in candidates if not graph.has_name(each))


def weight_constant(b: TorchBuilder, data: Array | LazyArray, name: str | None) -> Value | Complex:
    if data.dtype.kind == "c" and not isinstance(data, MissingArray):
        array = data.read() if isinstance(data, LazyArray) else data
        return Complex(b.constant(array.real), b.constant(array.imag))
    return b.constant(data) if name is None else b.named(b.constant(data), free_name(b.graph, name))


def complex_output(b: TorchBuilder, z: Complex) -> Value:
    types = (TensorType(np.result_type(z.real.known_dtype, np.complex64), z.real.shape),)
    reason = "an output cannot be complex. Return `torch.view_as_real` of it"
    return b.add(ops.Foreign(z.real, z.imag, op_type="complex", result_types=types, reason=reason))


def tensors_in(b: TorchBuilder, argument: Any) -> list[Value]:
    """An argument as operands. Numbers become constants; words and None give nothing."""
    if isinstance(argument, Complex):
        return [argument.real, argument.imag]
    if isinstance(argument, Value):
        return [argument]
    if not isinstance(argument, list):
        return [b.constant(argument)] if isinstance(argument, int | float | complex) else []
    if all(isinstance(item, int | float) for item in argument):
        return [b.constant(argument)]
    return [value for item in argument for value in tensors_in(b, item)]


def as_property(argument: Any) -> Any:
    if isinstance(argument, list):
        return tuple(map(as_property, argument))
    if isinstance(argument, dict):  # a subgraph
        return argument["name"]
    return str(argument) if isinstance(argument, np.dtype | complex) else argument
