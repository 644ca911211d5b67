"""Products and attention."""

from __future__ import annotations

import functools
import itertools
import string
from collections.abc import Sequence

from mir import ops
from mir.core.value import Value
from mir.importing import vectors
from mir.importing.attributes import UnsupportedError

from .activation import IN_TRAINING_MODE
from .arithmetic import add, mul
from .builder import Scalar, TorchBuilder
from .layout import movedim
from .precision import in_float32
from .promotion import BOOL, INT64, is_narrow_float
from .table import ATEN, Lowering, aten

_MOST_EXPERTS = 1024
"""Each becomes ops of its own, so a small file could otherwise ask for any number."""


@aten("matmul", "linalg_matmul")
def matmul(b: TorchBuilder, input: Value, other: Value) -> Value:
    return b.add(ops.MatMul(input, other))


@in_float32
def _add_product(
    b: TorchBuilder, x: Value, product: Lowering, left: Value, right: Value, beta: Scalar, alpha: Scalar
) -> Value:
    result = product(b, left, right)
    if beta == 0:  # x is not even read, so its NaNs do not spread
        return result if alpha == 1 else mul(b, result, alpha)
    return add(b, x if beta == 1 else mul(b, x, beta), result, alpha)


@aten()
def addmm(
    b: TorchBuilder, input: Value, mat1: Value, mat2: Value, beta: Scalar = 1, alpha: Scalar = 1
) -> Value:
    if is_narrow_float(mat2.known_dtype) and beta == alpha == 1 and input.dims == mat2.dims[1:]:
        return linear(b, mat1, b.transpose(mat2, (1, 0)), input)  # one op, and the weight stays narrow
    return _add_product(b, input, matmul, mat1, mat2, beta, alpha)


@aten("outer", "ger")
def outer(b: TorchBuilder, input: Value, vec2: Value) -> Value:
    return mul(b, b.unsqueeze(input, [1]), vec2)


aten("mm", "bmm")(lambda b, input, mat2: matmul(b, input, mat2))
aten("mv")(lambda b, input, vec: matmul(b, input, vec))
aten("dot")(lambda b, input, tensor: matmul(b, input, tensor))
aten("vdot")(matmul)
aten("linalg_multi_dot")(lambda b, tensors: functools.reduce(functools.partial(matmul, b), tensors))
aten("linalg_vecdot")(lambda b, x, y, dim=-1: ATEN["sum"](b, mul(b, x, y), dim))
aten("addmv")(
    lambda b, input, mat, vec, beta=1, alpha=1: _add_product(b, input, matmul, mat, vec, beta, alpha)
)
aten("addr")(
    lambda b, input, vec1, vec2, beta=1, alpha=1: _add_product(b, input, outer, vec1, vec2, beta, alpha)
)


@aten()
def baddbmm(
    b: TorchBuilder, input: Value, batch1: Value, batch2: Value, beta: Scalar = 1, alpha: Scalar = 1
) -> Value:
    return _add_product(b, input, matmul, batch1, batch2, beta, alpha)


@aten()
def addbmm(
    b: TorchBuilder, input: Value, batch1: Value, batch2: Value, beta: Scalar = 1, alpha: Scalar = 1
) -> Value:
    product = functools.partial(tensordot, dims_self=(0, 2), dims_other=(0, 1))
    return _add_product(b, input, product, batch1, batch2, beta, alpha)


@aten("_grouped_mm")
def grouped_mm(b: TorchBuilder, input: Value, mat2: Value, offs: Value | None = None) -> Value:
    """A mixture of experts: the rows up to each offset meet the next matrix. Later rows give zeros."""
    if offs is None:
        return matmul(b, input, mat2)
    if (input.rank, mat2.rank) != (2, 3) or not isinstance(experts := mat2.dims[0], int):
        raise UnsupportedError("mir groups only the rows of a matrix, among a fixed number of experts")
    if experts > _MOST_EXPERTS:
        raise UnsupportedError(f"it has over {_MOST_EXPERTS} experts")
    offsets = b.cast(offs, INT64)
    stops = [b.gather(offsets, expert, 0) for expert in range(experts)]
    groups = [
        matmul(b, b.slice(input, 0, start, stop), b.gather(mat2, expert, 0))
        for expert, (start, stop) in enumerate(itertools.pairwise([b.scalar(0), *stops]))
    ]
    rows, columns = b.size(input, 0), b.size(mat2, 2)
    padded = b.pad(b.concat(groups, 0), [0, 0], [b.minus(rows, stops[-1]), 0])
    return b.reshape(padded, [rows, columns])  # tells shape inference that the groups add up


@aten()
def inner(b: TorchBuilder, input: Value, other: Value) -> Value:
    return tensordot(b, input, other, [-1], [-1]) if input.rank and other.rank else mul(b, input, other)


@aten()
def linear(b: TorchBuilder, input: Value, weight: Value, bias: Value | None = None) -> Value:
    if weight.rank == 2 and bias is not None and bias.dims == weight.dims[:1]:
        return b.add(ops.FullyConnected(input, weight, bias))
    product = b.add(ops.FullyConnected(input, weight)) if weight.rank == 2 else matmul(b, input, weight)
    return product if bias is None else b.plus(product, bias)


@aten()
@in_float32
def bilinear(
    b: TorchBuilder, input1: Value, input2: Value, weight: Value, bias: Value | None = None
) -> Value:
    product = einsum(b, "...i,oij,...j->...o", [input1, weight, input2])
    return product if bias is None else b.plus(product, bias)


@aten("_trilinear")
def trilinear(
    b: TorchBuilder,
    i1: Value,
    i2: Value,
    i3: Value,
    expand1: Sequence[int],
    expand2: Sequence[int],
    expand3: Sequence[int],
    sumdim: Sequence[int],
    unroll_dim: int = 1,
) -> Value:
    letters = string.ascii_letters[: i1.rank + len(expand1)]
    *operands, result = (
        "".join(letter for axis, letter in enumerate(letters) if axis not in absent)
        for absent in (expand1, expand2, expand3, sumdim)
    )
    return einsum(b, f"{','.join(operands)}->{result}", [i1, i2, i3])


@aten()
def einsum(b: TorchBuilder, equation: str, tensors: Sequence[Value], path: object = None) -> Value:
    return b.add(ops.Einsum(*b.promote(*tensors), equation=equation.replace(" ", "")))


@aten()
def tensordot(
    b: TorchBuilder, input: Value, other: Value, dims_self: Sequence[int], dims_other: Sequence[int]
) -> Value:
    count = len(dims_self)
    left, right = movedim(b, input, dims_self, range(-count, 0)), movedim(b, other, dims_other, range(count))
    if left.dims[left.rank - count :] != right.dims[:count]:  # a contracted axis may broadcast
        left, right = (
            b.broadcast(left, b.sizes(right)[:count]),
            b.broadcast(right, b.sizes(left)[left.rank - count :] + [1] * (right.rank - count)),
        )
    outer_left, outer_right = b.sizes(left)[: left.rank - count], b.sizes(right)[count:]
    depth = b.count(right, range(count))
    product = matmul(
        b, b.reshape(left, [*outer_left, depth]), b.reshape(right, [depth, b.product(outer_right)])
    )
    return b.reshape(product, outer_left + outer_right)


@aten("linalg_cross")
@in_float32
def linalg_cross(b: TorchBuilder, input: Value, other: Value, dim: int = -1) -> Value:
    return vectors.cross(b, input, other, dim)


@aten()
def cross(b: TorchBuilder, input: Value, other: Value, dim: int | None = None) -> Value:
    return linalg_cross(b, input, other, input.dims.index(3) if dim is None else dim)


@aten("scaled_dot_product_attention")
def attention(
    b: TorchBuilder,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: Scalar | None = None,
    enable_gqa: bool = False,
) -> Value:
    if dropout_p:
        raise UnsupportedError(IN_TRAINING_MODE)
    if isinstance(scale, Value):
        query, scale = mul(b, query, scale), 1.0
    rank = max(query.rank, key.rank, value.rank)
    operands = [b.unsqueeze(x, range(max(rank, 4) - x.rank)) for x in (query, key, value)]
    # The axes before the last two broadcast, but a key may have fewer heads.
    sizes = [
        next((b.size(x, axis) for x in operands if x.dims[axis] != 1), 1) for axis in range(max(rank, 4) - 2)
    ]
    for slot, x in enumerate(operands):
        shared = sizes if slot == 0 else [*sizes[:-1], 1]
        if any(dim == 1 and size != 1 for dim, size in zip(x.dims, shared)):
            operands[slot] = b.broadcast(x, [*shared, 1, 1])
    if attn_mask is not None:
        mask = attn_mask if attn_mask.dtype == BOOL else b.as_dtype_of(attn_mask, query)
        operands.append(b.broadcast(mask, [*sizes[:-1], 1, 1, 1]) if rank > 4 else mask)
    if rank > 4:
        operands = [b.flatten(x, 0, -4) for x in operands]
    result = b.add(
        ops.Attention(*operands, scale=scale, causal=is_causal, zero_masked_rows=attn_mask is not None)
    )
    if rank > 4:
        return b.reshape(result, sizes + b.sizes(result)[2:])
    return b.squeeze(result, range(4 - rank))
