"""For each op that computes, the gradients of its operands from that of its result."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mir import ops
from mir.core.types import Array
from mir.core.visitor import Visitor
from mir.quantizer.tensors import evaluate, is_real

Gradients = Sequence[Array | None]
"""One for each of an op's first operands."""


class Derivatives(Visitor[Gradients]):
    """`visit_X(op, gradient, result, *operands)`. The gradients may still have the result's shape."""

    def visit_Elementwise(self, op: ops.Elementwise, g: Array, y: Array, *operands: Array) -> Gradients:
        """By a finite difference, which serves every function."""
        found: list[Array | None] = []
        for slot, x in enumerate(operands):
            if not is_real(op.inputs[slot]):
                found.append(None)
                continue
            step = np.abs(x) * 2.0**-8 + 2.0**-12
            (moved,) = evaluate(op, [*operands[:slot], x + step, *operands[slot + 1 :]])
            found.append((moved - y) / step * g)
        return found

    def visit_Relu(self, op: ops.Relu, g: Array, y: Array, x: Array) -> Gradients:
        return [g * (x > 0)]

    def visit_Sigmoid(self, op: ops.Sigmoid, g: Array, y: Array, x: Array) -> Gradients:
        return [g * y * (1 - y)]

    def visit_Add(self, op: ops.Add, g: Array, y: Array, a: Array, b: Array) -> Gradients:
        return g, g

    def visit_Sub(self, op: ops.Sub, g: Array, y: Array, a: Array, b: Array) -> Gradients:
        return g, -g

    def visit_Mul(self, op: ops.Mul, g: Array, y: Array, a: Array, b: Array) -> Gradients:
        return g * b, g * a

    def visit_FullyConnected(
        self, op: ops.FullyConnected, g: Array, y: Array, x: Array, weight: Array, *bias: Array
    ) -> Gradients:
        return [g @ weight]

    def visit_MatMul(self, op: ops.MatMul, g: Array, y: Array, a: Array, b: Array) -> Gradients:
        rows, columns = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
        g = g[..., None] if b.ndim == 1 else g
        g = g[..., None, :] if a.ndim == 1 else g
        of_a = summed_to(g @ columns.mT, rows.shape).reshape(a.shape)
        if isinstance(op.b.producer, ops.Constant):
            return [of_a]
        return of_a, summed_to(rows.mT @ g, columns.shape).reshape(b.shape)

    def visit_Conv(
        self, op: ops.Conv, g: Array, y: Array, x: Array, weight: Array, *bias: Array
    ) -> Gradients:
        g = _channels_last(op, g)
        groups, window = op.groups, weight.shape[2:]
        taps = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
        if taps.shape[1:3] == (1, 1):
            g = np.ascontiguousarray(g)
            parts = (g * tap for tap in np.ascontiguousarray(taps[:, 0, 0].T))
        else:
            rows = g.reshape(-1, groups, taps.shape[1]).transpose(1, 0, 2)
            parts = (
                (rows @ np.ascontiguousarray(tap)).transpose(1, 0, 2).reshape(*g.shape[:-1], -1)
                for tap in np.moveaxis(taps, -1, 0)
            )
        return [_scattered(op, parts, x, window)]

    def visit_DeConv(
        self, op: ops.DeConv, g: Array, y: Array, x: Array, weight: Array, *bias: Array
    ) -> Gradients:
        sizes, groups = op.split_dims(x.shape)[2], op.groups
        axes = op.static_geometry(sizes, weight.shape[2:])
        padded = np.pad(
            _channels_last(op, g), [(0, 0), *((a.before, a.after + a.span) for a in axes), (0, 0)]
        )
        total = np.zeros((groups, len(x) * math.prod(sizes), len(weight) // groups), np.float32)
        for tap in np.ndindex(weight.shape[2:]):
            seen = padded[:, *(_cells(t, a, a.input) for t, a in zip(tap, axes, strict=True))]
            matrix = weight[:, :, *tap].reshape(groups, -1, weight.shape[1])
            total += seen.reshape(-1, groups, weight.shape[1]).transpose(1, 0, 2) @ matrix.mT
        return [_in_format(op, total.transpose(1, 0, 2).reshape(len(x), *sizes, -1))]

    def visit_AvgPool(self, op: ops.AvgPool, g: Array, y: Array, x: Array) -> Gradients:
        count = math.prod(op.window_size)
        return [_scattered(op, [_channels_last(op, g) / count] * count, x, op.window_size)]

    def visit_MaxPool(self, op: ops.MaxPool, g: Array, y: Array, x: Array) -> Gradients:
        g, y, x = (_channels_last(op, each) for each in (g, y, x))
        axes = op.static_geometry(x.shape[1:-1], op.window_size)
        padded = np.pad(x, [(0, 0), *((a.before, a.reach) for a in axes), (0, 0)], constant_values=-np.inf)
        places = (
            [_cells(t, a, a.output) for t, a in zip(tap, axes, strict=True)]
            for tap in np.ndindex(op.window_size)
        )
        return [
            _scattered(
                op, (g * (padded[:, *cells] == y) for cells in places), _in_format(op, x), op.window_size
            )
        ]

    def visit_GlobalAvgPool(self, op: ops.GlobalAvgPool, g: Array, y: Array, x: Array) -> Gradients:
        return [np.broadcast_to(g * (y.size / x.size), x.shape)]

    def visit_GlobalMaxPool(self, op: ops.GlobalMaxPool, g: Array, y: Array, x: Array) -> Gradients:
        return [g * (x == y)]

    def visit_ReduceSum(self, op: ops.Reduce, g: Array, y: Array, x: Array) -> Gradients:
        if not op.keep_dims:
            g, y = (np.expand_dims(each, op.reduced_axes(x.ndim)) for each in (g, y))
        if op.only_compares:
            return [g * (x == y)]
        if isinstance(op, ops.FrobeniusNorm):
            return [g * x / y]
        return [np.broadcast_to(g * (y.size / max(x.size, 1) if op.averages else 1), x.shape)]

    visit_ReduceMean = visit_ReduceMax = visit_ReduceMin = visit_FrobeniusNorm = visit_ReduceSum

    def visit_Resize(self, op: ops.Resize, g: Array, y: Array, x: Array, *sizes: Array) -> Gradients:
        """As if it took the nearest cell, whatever its mode."""
        for axis in op.axes:
            sources = np.arange(g.shape[axis]) * x.shape[axis] // max(g.shape[axis], 1)
            shares = (sources[:, None] == np.arange(x.shape[axis])).astype(np.float32)
            g = np.moveaxis(np.moveaxis(g, axis, -1) @ shares, -1, axis)
        return [g]

    def visit_Softmax(self, op: ops.Softmax, g: Array, y: Array, x: Array) -> Gradients:
        return [_through_softmax(g, y, op.axis)]

    def visit_LogSoftmax(self, op: ops.LogSoftmax, g: Array, y: Array, x: Array) -> Gradients:
        return [g - np.exp(y) * g.sum(op.axis, keepdims=True)]

    def visit_BatchNorm(self, op: ops.BatchNorm, g: Array, y: Array, x: Array, *weights: Array) -> Gradients:
        return [_in_format(op, _channels_last(op, g) * (weights[0] / np.sqrt(weights[3] + op.epsilon)))]

    def visit_TrailingNorm(
        self, op: ops.TrailingNorm, g: Array, y: Array, x: Array, scale: Array, *bias: Array
    ) -> Gradients:
        axes = tuple(range(op.axis, x.ndim))
        return [_through_norm(g * scale, x, axes, op.epsilon, is_centred=isinstance(op, ops.LayerNorm))]

    def visit_GroupNorm(
        self, op: ops.GroupNorm, g: Array, y: Array, x: Array, scale: Array, bias: Array
    ) -> Gradients:
        g, x = _channels_last(op, g) * scale, _channels_last(op, x)
        groups = op.groups or x.shape[-1]
        grouped = (len(x), -1, groups, x.shape[-1] // groups)
        found = _through_norm(g.reshape(grouped), x.reshape(grouped), (1, 3), op.epsilon, is_centred=True)
        return [_in_format(op, found.reshape(x.shape))]

    def visit_Attention(
        self,
        op: ops.Attention | ops.BandedAttention,
        g: Array,
        y: Array,
        query: Array,
        key: Array,
        value: Array,
        *mask: Array,
    ) -> Gradients:
        heads, keys = query.shape[1], key.shape[2]
        one_hot = np.broadcast_to(np.eye(keys, dtype=value.dtype), (*value.shape[:2], keys, keys))
        (weights,) = evaluate(op, [query, key, one_hot, *mask])
        every_key, every_value = (each.repeat(heads // each.shape[1], axis=1) for each in (key, value))
        scores = _through_softmax(g @ every_value.mT, weights, -1)
        scores *= query.shape[-1] ** -0.5 if op.scale is None else op.scale
        shared = (scores.mT @ query, key), (weights.mT @ g, value)
        return [
            scores @ every_key,
            *(x.reshape(len(x), like.shape[1], -1, *x.shape[2:]).sum(2) for x, like in shared),
        ]

    visit_BandedAttention = visit_Attention

    def visit_UpdateCache(
        self,
        op: ops.UpdateCache,
        g: Array,
        y: Array,
        cache: Array,
        entries: Array,
        offsets: Array,
        length: Array,
    ) -> Gradients:
        offsets = offsets.reshape(-1, 1, 1, 1)
        past, added = (np.arange(x.shape[2])[:, None] for x in (cache, entries))
        return [g[:, :, : len(past)] * (past < offsets), np.take_along_axis(g, offsets + added, 2)]


def _through_softmax(g: Array, y: Array, axis: int) -> Array:
    return np.asarray(y * (g - (g * y).sum(axis, keepdims=True)))


def _through_norm(g: Array, x: Array, axes: tuple[int, ...], epsilon: float, *, is_centred: bool) -> Array:
    if is_centred:
        x, g = x - x.mean(axes, keepdims=True), g - g.mean(axes, keepdims=True)
    variance = (x * x).mean(axes, keepdims=True) + epsilon
    return np.asarray((g - x * ((g * x).mean(axes, keepdims=True) / variance)) / np.sqrt(variance))


def _channels_last(op: ops.Spatial, x: Array) -> Array:
    return np.moveaxis(x, 1, -1) if op.data_format == "NCHW" else x


def _in_format(op: ops.Spatial, x: Array) -> Array:
    return np.moveaxis(x, -1, 1) if op.data_format == "NCHW" else x


def _cells(tap: int, axis: Any, count: int) -> slice:
    start = tap * axis.dilation
    return slice(start, start + (count - 1) * axis.stride + 1, axis.stride)


def _scattered(op: ops.Window, parts: Iterable[Array], x: Array, window: Sequence[int]) -> Array:
    """The gradient of x, from a channels-last part for each tap of the window."""
    batch, channels, sizes = op.split_dims(x.shape)
    axes = op.static_geometry(sizes, window)
    total = np.zeros((batch, *(max(a.reach, a.before + a.input) for a in axes), channels), np.float32)
    for tap, part in zip(np.ndindex(*window), parts, strict=True):
        total[:, *(_cells(t, a, a.output) for t, a in zip(tap, axes, strict=True))] += part
    return _in_format(op, total[:, *(slice(a.before, a.before + a.input) for a in axes)])


def summed_to(gradient: Array, shape: tuple[int, ...]) -> Array:
    """Undoes broadcasting."""
    if gradient.shape == shape:
        return gradient
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
    return np.asarray(gradient.sum(axes)).reshape(shape)
