"""Products of matrices."""

from __future__ import annotations

import re
from collections import Counter

import numpy as np

from mir import ops
from mir.core.types import Shape, TensorType
from mir.core.value import Value
from mir.shapes.rules import ShapeRules, Types
from mir.symbolic.condition import divisible
from mir.symbolic.dim import Size, maximum

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


class LinearRules(ShapeRules):
    def visit_MatMul(self, op: ops.MatMul) -> Types:
        return [TensorType(self.same_dtype(op.a, op.b), self.product_shape(op.a, op.b))]

    def product_shape(self, a: Value, b: Value) -> Shape:
        left, right = self.dims(a, least_rank=1), self.dims(b, least_rank=1)
        self.same("the inner dims", left[-1], right[-2] if len(right) > 1 else right[0])
        columns = right[-1:] if len(right) > 1 else ()
        return (*self.broadcast(left[:-2], right[:-2]), *left[-2:-1], *columns)

    def visit_FullyConnected(self, op: ops.FullyConnected) -> Types:
        outputs, inputs = self.dims(op.weight, 2)
        *rows, features = self.dims(op.x, least_rank=1)
        self.same("the features of the input and of the weight", features, inputs)
        self.expect(op.bias, outputs)
        return [TensorType(self.same_dtype(op.x, op.weight, op.bias), (*rows, outputs))]

    def visit_Determinant(self, op: ops.Determinant) -> Types:
        *batch, rows, columns = self.dims(op.x, least_rank=2)
        self.same("the rows and columns", rows, columns)
        return [TensorType(op.x.dtype, tuple(batch))]

    def visit_Solve(self, op: ops.Solve) -> Types:
        matrices, sides = self.dims(op.a, least_rank=2), self.dims(op.b, least_rank=2)
        order = self.same("the rows and columns", *matrices[-2:])
        order = self.same("the rows of the two operands", order, sides[-2])
        batch = self.broadcast(matrices[:-2], sides[:-2])
        return [TensorType(self.same_dtype(op.a, op.b), (*batch, order, sides[-1]))]

    def visit_BandedAttention(self, op: ops.BandedAttention) -> Types:
        (result,) = self.visit_Attention(op)
        assert result.shape is not None
        for bound in (op.starts, op.stops):
            if bound.dtype not in (None, np.int64):
                self.refuse("its starts and stops must be int64")
            self.broadcast_to(bound, (result.shape[0], result.shape[2]))
        if op.masked_rows == "mean" and op.mask is not None and op.mask.dtype not in (None, np.bool_):
            self.refuse("masked_rows='mean' takes no float mask")
        return [result]

    def visit_UpdateCache(self, op: ops.UpdateCache) -> Types:
        cache, entries = self.dims(op.cache, 4), self.dims(op.entries, 4)
        batch, heads, depth = (
            self.same("the cache and its entries", cache[at], entries[at]) for at in (0, 1, 3)
        )
        self.expect(op.offsets, batch)
        if op.offsets.dtype not in (None, np.int64):
            self.refuse("its offsets must be int64")
        wanted = self.scalar(op.length)
        length = self.fresh() if wanted is None else maximum(cache[2], wanted)
        return [TensorType(self.same_dtype(op.cache, op.entries), (batch, heads, length, depth))]

    def visit_Attention(self, op: ops.Attention | ops.BandedAttention) -> Types:
        query, key, value = (self.dims(operand, 4) for operand in op.inputs[:3])
        (batch,) = self.broadcast(query[:1], key[:1], value[:1])
        shared_heads = self.same("the heads of key and value", key[1], value[1])
        self.require(divisible(query[1], shared_heads), "the key heads must divide the query heads")
        self.same("the depths of query and key", query[3], key[3])
        keys = self.same("the lengths of key and value", key[2], value[2])
        self.broadcast_to(op.mask, (batch, query[1], query[2], keys))
        return [TensorType(self.same_dtype(*op.inputs[:3]), (batch, query[1], query[2], value[3]))]

    def visit_Einsum(self, op: ops.Einsum) -> Types:
        sizes, ellipsis, result = self.einsum_sizes(op)
        before, dots, after = result.partition("...")
        shape = (*map(sizes.__getitem__, before), *(ellipsis if dots else ()), *map(sizes.__getitem__, after))
        return [TensorType(self.same_dtype(*op.operands), shape)]

    def einsum_sizes(self, op: ops.Einsum) -> tuple[dict[str, Size], Shape, str]:
        """The size of each letter, the dims that `...` stands for, and the result's term."""
        inputs, arrow, result = op.equation.replace(" ", "").partition("->")
        terms = inputs.split(",")
        if len(terms) != len(op.operands) or not all(map(_TERM.fullmatch, [*terms, result])):
            self.refuse(f"{op.equation!r} is not an equation for {len(op.operands)} operands")
        sizes: dict[str, Size] = {}
        ellipsis: Shape = ()
        for term, operand in zip(terms, op.operands, strict=True):
            before, dots, after = term.partition("...")
            letters = before + after
            dims = self.dims(operand, None if dots else len(letters), len(letters))
            end = len(dims) - len(after)
            ellipsis = self.broadcast(ellipsis, dims[len(before) : end])
            own: dict[str, Size] = {}
            for letter, dim in zip(letters, dims[: len(before)] + dims[end:], strict=True):
                own[letter] = self.same(f"the sizes of '{letter}'", own.get(letter, dim), dim)
            for letter, dim in own.items():
                sizes[letter] = self.broadcast_size(sizes.get(letter, dim), dim)
        if not arrow:
            counts = Counter(filter(str.isalpha, inputs))
            result = "..." + "".join(sorted(letter for letter in counts if counts[letter] == 1))
        letters = result.replace("...", "")
        if len(set(letters)) < len(letters) or not set(letters) <= sizes.keys():
            self.refuse(f"the result of {op.equation!r} repeats a letter, or has a new one")
        return sizes, ellipsis, result
