"""Products of matrices, embeddings and attention."""

from __future__ import annotations

import itertools
import math

import numpy as np

from mir import MirError, Value, ops
from mir.core.types import Array
from mir.core.weights import MissingArray
from mir.graph.builder import Builder, Integer, present
from mir.graph.quantized import dequantized
from mir.importing.attributes import UnsupportedError
from mir.symbolic.condition import divisible

from .elementwise import activated
from .node import NcnnNode, lowers, quotient
from .quantization import int8_weight, rounded_by_range, take_steps, to_int8

_BLOCK_FORMS = 400
"""From here on, `quantize_term` names weights of 4 to 8 bits with a scale for each block."""


@lowers("InnerProduct", rank=1)
def inner_product(b: Builder, node: NcnnNode) -> Value:
    outputs = node.integer(0)
    inputs = quotient(node.integer(2), outputs)
    data = node.weights.take((outputs, inputs), tagged=True) if node.integer(8) else None
    weight = node.weight(b, outputs, inputs) if data is None else None
    bias = node.vector(b, outputs) if node.integer(1) else None
    if data is not None:
        weight = int8_weight(b, data, take_steps(node, outputs))
    x = node.x if data is None else to_int8(b, node.stored(0), take_steps(node, 1))
    if x.rank > 2 and not (x.rank == 3 and node.are_equal(b, x.dims[2], inputs, guess=True)):
        x = b.add(ops.Flatten(x, first=1))
    op = ops.FullyConnected(x, *present(weight, bias), arithmetic="litert" if data is None else "onnx")
    return activated(b, node, b.add(op))


def _swapped(b: Builder, x: Value) -> Value:
    return b.move_axis(x, -1, -2)


def _matrix(b: Builder, node: NcnnNode, index: int) -> Value:
    """Gemm takes (c, 1, w) for a matrix, and a vector for a row."""
    x = node.blob(index, 1, 2, 3)
    return b.squeeze(x, [2]) if x.rank == 4 else b.unsqueeze(x, [1]) if x.rank == 2 else x


def _gemm_term(b: Builder, node: NcnnNode, term: Value, product: Value) -> Value:
    """A vector is for the columns if it fits them, else for the rows."""
    if term.rank > 2:
        return term
    is_row = term.dims[1] == 1 or node.are_equal(b, term.dims[1], product.dims[2], guess=True)
    return b.unsqueeze(term, [1 if is_row else 2])


def _gemm_factor(b: Builder, node: NcnnNode, stored: Value | Array | MissingArray, is_a: bool) -> Value:
    """A or B in floats, with the axis that is summed over last. An array holds int8 weights."""
    is_turned = bool(node.integer(2)) if is_a else not node.integer(3)
    if isinstance(stored, Value):
        factor = _swapped(b, stored) if is_turned else stored
        return rounded_by_range(b, factor, [-1] if is_a else [-2, -1]) if node.integer(18) else factor
    if is_a and is_turned:
        raise UnsupportedError("a transposed int8 A is not supported")
    factor = dequantized(b, int8_weight(b, stored, take_steps(node, stored.shape[0] if is_a else 1)))
    return _swapped(b, factor) if is_turned else factor


@lowers("Gemm", rank=2)
def gemm(b: Builder, node: NcnnNode) -> Value:
    """alpha * (A @ B + beta * C), where each of the three is a weight or else the next bottom."""
    flips_a, flips_b, has_a, has_b, has_c, rows, columns, depth, c_form = map(node.integer, range(2, 11))
    if (int8_term := node.integer(18)) >= _BLOCK_FORMS:
        raise UnsupportedError("weights with a scale for each block are not supported")
    node.attributes.ignore("12", "13", "20", "21", "22")  # how the result is packed, and tile sizes
    bottoms = itertools.count()

    def operand(is_weight: int, shape: tuple[int, int]) -> Value | Array | MissingArray:
        if not is_weight:
            return _matrix(b, node, next(bottoms))
        return node.weights.take(shape, tagged=True) if int8_term else node.weight(b, *shape)

    stored_a = operand(has_a, (depth, rows) if flips_a else (rows, depth))
    stored_b = operand(has_b, (columns, depth) if flips_b else (depth, columns))
    term = None
    if has_c and c_form != -1:
        term = node.weight(b, *node.choice(10, [(1,), (rows, 1), (rows, 1), (rows, columns), (columns,)]))
    left, right = _gemm_factor(b, node, stored_a, is_a=True), _gemm_factor(b, node, stored_b, is_a=False)
    alpha, beta = node.real(0, 1), node.real(1, 1)
    if has_b and term is not None and term.dims == (columns,) and beta == 1:
        y, term = b.add(ops.FullyConnected(left, right, term)), None
    else:
        y = b.add(ops.FullyConnected(left, right) if has_b else ops.MatMul(left, _swapped(b, right)))
    y = b.unsqueeze(y, [0]) if y.rank == 2 else y
    if not has_c and node.has(index := next(bottoms)):
        term = _gemm_term(b, node, node.blob(index, 1, 2), y)
    y = b.scaled(y if term is None else b.plus(y, b.scaled(term, beta)), alpha)
    y = _swapped(b, y) if node.integer(14) else y
    return b.unsqueeze(y, [2]) if node.integer(11) else y


@lowers("MatMul")
def matmul(b: Builder, node: NcnnNode) -> Value:
    left, right = node[0], node[1]
    right = _swapped(b, right) if node.integer(0) and right.rank > 2 else right
    vectors = [axis for axis, x in ((-2, left), (-1, right)) if x.rank == 2]
    left, right = (b.unsqueeze(x, [axis]) if x.rank == 2 else x for x, axis in ((left, 1), (right, 2)))
    rank = max(left.rank, right.rank)
    y = b.add(ops.MatMul(*(b.unsqueeze(x, range(1, 1 + rank - x.rank)) for x in (left, right))))
    return b.squeeze(y, vectors[:1])


@lowers("Einsum")
def einsum(b: Builder, node: NcnnNode) -> Value:
    """Its letters run from i to x, so `a` is free for the batch."""
    equation = "".join(map(chr, node.integers(0)))
    if equation == "ii":
        return b.unsqueeze(b.add(ops.Einsum(node.x, equation="aii->a")), [1])
    terms, arrow, result = equation.partition("->")
    has_known_letters = set(terms + result) <= set("ijklmnopqrstuvwx,")
    if not (arrow and has_known_letters and result and "ijkl".startswith(result)):
        raise MirError(f"ncnn cannot run its equation {equation[:40]!r}.")
    return b.add(ops.Einsum(*node.operands(), equation=f"a{terms.replace(',', ',a')}->a{result}"))


@lowers("Embed", rank=1)
def embed(b: Builder, node: NcnnNode) -> Value:
    """It reads its bottom's bytes as int32, and clamps them to the table."""
    outputs, rows = node.integer(0), node.integer(1)
    if quotient(node.integer(3), outputs) != rows:
        raise MirError("its count of weights does not fit its other parameters.")
    data = (
        node.weights.take((rows, outputs), tagged=True) if node.integer(18) else node.weight(b, rows, outputs)
    )
    bias = node.vector(b, outputs) if node.integer(2) else None
    table = data if isinstance(data, Value) else int8_weight(b, data, take_steps(node, 1))
    ids = b.squeeze(node.x, range(1, node.x.rank - 1))
    ids = ids if ids.dtype == np.int32 else b.add(ops.Bitcast(ids, dtype=np.int32))
    ids = b.add(ops.Clip(ids, min=0, max=rows - 1))
    y = b.add(ops.Gather(table, ids, axis=0, arithmetic="litert" if table is data else "onnx"))
    return y if bias is None else b.plus(y, bias)


def _with_heads(b: Builder, x: Value) -> Value:
    return b.unsqueeze(x, range(1, 5 - x.rank))


@lowers("MultiHeadAttention", rank=2)
def multi_head_attention(b: Builder, node: NcnnNode) -> Value:
    width, heads = node.integer(0), node.integer(1, 1)
    depth, query_width = quotient(width, heads), quotient(node.integer(2), width)
    if node.integer(7) or node.integer(18):
        raise UnsupportedError("a cache and quantized weights are not supported")
    shapes = [
        (width, query_width),
        *((width, node.integer(id, width)) for id in (3, 4)),
        (query_width, width),
    ]
    *projections, last = [(node.weight(b, *shape), node.vector(b, shape[0])) for shape in shapes]
    count = len(node.inputs) - bool(node.integer(5))
    operands = []
    for index, weights in enumerate(projections):  # The last that is given stands for those that are not.
        projected = b.add(ops.FullyConnected(node.blob(min(index, count - 1), 2), *weights))
        operands.append(
            b.transpose(b.reshape(projected, [*b.sizes(projected)[:2], heads, depth]), (0, 2, 1, 3))
        )
    mask = [_with_heads(b, node.blob(count, 2, 3))] if node.integer(5) else []
    y = b.add(ops.Attention(*operands, *mask, scale=node.real(6, 1 / math.sqrt(depth))))
    return b.add(ops.FullyConnected(b.add(ops.Flatten(b.transpose(y, (0, 2, 1, 3)), first=2)), *last))


@lowers("SDPA", rank=3)
def attention(b: Builder, node: NcnnNode) -> list[Value]:
    if node.integer(18):
        raise UnsupportedError("int8 is not supported")
    query, key, value = (_with_heads(b, node.blob(index, 2, 3)) for index in range(3))
    mask = [_with_heads(b, node.blob(3, 2, 3))] if node.integer(5) else []
    if node.integer(7):
        raise UnsupportedError("a cache is not supported, since its layout is ncnn's own")
    return [b.add(ops.Attention(query, key, value, *mask, scale=node.real(6) or None))]


@lowers("RotaryEmbed")
def rotary_embed(b: Builder, node: NcnnNode) -> Value:
    """Tables as wide as x give each half its own angles. Of any others, both halves use the first columns."""
    x, is_interleaved = node.blob(0, 2, 3), node.integer(0)
    *outer, length, depth = b.sizes(x)
    half, tables = b.calculate(ops.FloorDiv, depth, 2), [node.blob(index, 2, 3) for index in (1, 2)]

    def angles(start: Integer) -> list[Value]:
        stop = b.calculate(ops.Add, start, half)
        parts = (b.slice(b.slice(table, -2, 0, length), -1, start, stop) for table in tables)
        return [b.reshape(part, [*[1] * len(outer), length, half]) for part in parts]

    cos, sin = second_cos, second_sin = angles(0)
    if is_interleaved:
        node.require(b, divisible(x.dims[-1], 2))
        first, second = b.slice(x, -1, 0, step=2), b.slice(x, -1, 1, step=2)
    else:
        first, second = b.add_all(ops.Split(x, b.ints([half, half]), axis=-1))
        if node.are_equal(b, tables[0].dims[-1], x.dims[-1], guess=False):
            second_cos, second_sin = angles(half)
    turned = [
        b.minus(b.times(first, cos), b.times(second, sin)),
        b.plus(b.times(first, second_sin), b.times(second, second_cos)),
    ]
    return b.add(ops.Flatten(b.stack(turned, x.rank), first=-2)) if is_interleaved else b.concat(turned, -1)
