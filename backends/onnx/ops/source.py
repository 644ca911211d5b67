"""Constants, shapes, ranges and random draws."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.types import DType
from mir.core.value import Value
from mir.graph.builder import END, Builder
from mir.importing.attributes import UnsupportedError
from mir.importing.diagonals import diagonal_offsets

from ..file.tensors import dtype_of
from .node import Lowered, Node, as_scalar, lowers
from .precision import widened

_CONSTANT_DTYPES = {
    "value": None,
    "sparse_value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


@lowers("Constant")
def constant(b: Builder, node: Node) -> Lowered:
    for name, dtype in _CONSTANT_DTYPES.items():
        if name in node.attributes:
            return b.constant(node.get(name), dtype)
    if node.attributes.values:
        raise UnsupportedError("strings are not supported; mir holds numbers and booleans")
    raise MirError("it has no value. Export the model again.")


@lowers("ConstantOfShape")
def constant_of_shape(b: Builder, node: Node) -> Lowered:
    return b.broadcast(as_scalar(b, b.constant(node.get("value", np.float32(0)))), node[0])


@lowers("Shape")
def shape(b: Builder, node: Node) -> Lowered:
    start, end = node.get("start", 0), node.get("end", END)
    dims = b.shape(node[0])
    return dims if (start, end) == (0, END) else b.slice(dims, 0, start, end)


@lowers("Size")
def size(b: Builder, node: Node) -> Lowered:
    return ops.ReduceProd(b.shape(node[0]), axes=(0,))


@lowers("Range")
def arange(b: Builder, node: Node) -> Lowered:
    bounds = [as_scalar(b, node[index]) for index in range(3)]
    dtype, stash = node[0].known_dtype, dtype_of(node.get("stash_type") or 1)
    if dtype.name in ("float16", "bfloat16"):
        bounds = [b.cast(bound, stash) for bound in bounds]
    return b.cast(b.add(ops.Range(*bounds)), dtype)


def _result_dtype(node: Node) -> DType:
    if "dtype" in node.attributes or not node.inputs:
        return dtype_of(node.get("dtype", 1))
    return node[0].known_dtype


@lowers("EyeLike")
def eye_like(b: Builder, node: Node) -> Lowered:
    return b.cast(b.binary(ops.Equal, diagonal_offsets(b, node[0]), node.get("k", 0)), _result_dtype(node))


def _draw(b: Builder, node: Node, shape: Value, distribution: str, dtype: DType) -> Value:
    seed = node.get("seed")
    if isinstance(seed, float):
        seed = int(seed if seed.is_integer() else np.float32(seed).view(np.uint32))
    seed = None if seed is None else seed % 2**63
    return b.add(ops.Random(shape, distribution=distribution, dtype=dtype, seed=seed))


@lowers("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def random(b: Builder, node: Node) -> Lowered:
    dims = b.shape(node[0]) if node.op_type.endswith("Like") else b.ints(node.attributes["shape"])
    if "Normal" in node.op_type:
        distribution, offset, scale = "normal", node.get("mean", 0.0), node.get("scale", 1.0)
    else:
        distribution, offset = "uniform", node.get("low", 0.0)
        scale = node.get("high", 1.0) - offset
    draws = _draw(b, node, dims, distribution, _result_dtype(node))
    if (scale, offset) == (1, 0):
        return draws
    scaled = b.scaled(widened(b, draws), scale)
    return b.cast(scaled if offset == 0 else b.plus(scaled, offset), draws.known_dtype)


@lowers("Bernoulli")
def bernoulli(b: Builder, node: Node) -> Lowered:
    draws = _draw(b, node, b.shape(node[0]), "uniform", np.dtype(np.float64))
    return b.cast(b.binary(ops.Less, draws, b.cast(node[0], np.float64)), _result_dtype(node))


@lowers("Multinomial")
def multinomial(b: Builder, node: Node) -> Lowered:
    """Adds Gumbel noise to the log-probabilities, and takes the largest."""
    logits = b.unsqueeze(b.cast(node[0], np.float64), [1])
    dims = b.ints([b.size(logits, 0), node.get("sample_size", 1), b.size(logits, 2)])
    exponential = b.add(ops.Neg(b.add(ops.Log(_draw(b, node, dims, "uniform", np.dtype(np.float64))))))
    classes = b.add(ops.ArgMax(b.minus(logits, b.add(ops.Log(exponential))), axis=2))
    return b.cast(classes, dtype_of(node.get("dtype", 6)))


@lowers("Dropout")
def dropout(b: Builder, node: Node) -> Lowered:
    x, ratio, training = node[0], node.optional(1), node.optional(2)
    node.attributes.ignore("ratio", "seed")
    known = None if training is None else node.known(training)
    if training is None or (known is not None and not known.any()):
        mask = (
            b.full(b.shape(x), 1, np.bool_ if node.opset >= 10 else x.known_dtype) if node.wants(1) else None
        )
        return [b.add(ops.Identity(x)), mask]
    rate = b.constant(0.5, np.float32) if ratio is None else b.cast(as_scalar(b, ratio), np.float32)
    rate = b.select(as_scalar(b, training), rate, 0)
    mask = b.binary(ops.GreaterEqual, _draw(b, node, b.shape(x), "uniform", np.dtype(np.float32)), rate)
    return [b.select(mask, b.divide(x, b.cast(b.minus(1, rate), x.known_dtype)), 0), mask]
