"""Batch, instance, group, layer and RMS normalisation."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Integer
from mir.importing.attributes import UnsupportedError

from .activation import IN_TRAINING_MODE
from .builder import Ints, TorchBuilder, listed
from .layout import unflatten
from .promotion import FLOAT32, FLOAT64, is_narrow_float
from .reduction import moments
from .table import aten


def _parameter(b: TorchBuilder, given: Value, x: Value) -> Value:
    """A float16 or bfloat16 tensor may have float32 weights and statistics, which must keep their range."""
    return given if is_narrow_float(x.known_dtype) and given.dtype == FLOAT32 else b.as_dtype_of(given, x)


def _given_or(b: TorchBuilder, given: Value | None, fill: float, x: Value, axes: Sequence[int]) -> Value:
    if given is not None:
        return _parameter(b, given, x)
    return b.full([b.size(x, axis) for axis in axes], fill, x.known_dtype)


def _affine(b: TorchBuilder, x: Value, weight: Value | None, bias: Value | None) -> tuple[Value, Value]:
    return _given_or(b, weight, 1, x, [1]), _given_or(b, bias, 0, x, [1])


def _statistics(b: TorchBuilder, x: Value, axes: Sequence[int], eps: float) -> list[Value]:
    """The mean and the reciprocal deviation, which ATen's own forms give for the gradient's sake."""
    variance, mean = moments(b, x, axes)
    return [b.as_dtype_of(each, x) for each in (mean, b.add(ops.Rsqrt(b.plus(variance, eps))))]


@aten(
    "batch_norm",
    "native_batch_norm",
    "_native_batch_norm_legit",
    "_native_batch_norm_legit_functional",
    "_native_batch_norm_legit_no_training",
    "_batch_norm_no_update",
)
def batch_norm(
    b: TorchBuilder,
    input: Value,
    weight: Value | None = None,
    bias: Value | None = None,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    training: bool = False,
    eps: float = 1e-5,
) -> Value:
    if input.rank < 2:
        raise UnsupportedError("its operand has no channel axis")
    if training and running_mean is not None:
        raise UnsupportedError(IN_TRAINING_MODE)
    if running_mean is None or running_var is None:
        others = [0, *range(2, input.rank)]
        running_var, running_mean = (b.squeeze(each, others) for each in moments(b, input, others))
    stored = (_parameter(b, each, input) for each in (running_mean, running_var))
    return b.add(ops.BatchNorm(input, *_affine(b, input, weight, bias), *stored, epsilon=eps))


@aten()
def instance_norm(
    b: TorchBuilder,
    input: Value,
    weight: Value | None = None,
    bias: Value | None = None,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    use_input_stats: bool = True,
    eps: float = 1e-5,
) -> Value:
    if running_mean is not None:
        return batch_norm(b, input, weight, bias, running_mean, running_var, use_input_stats, eps)
    return b.add(ops.GroupNorm(input, *_affine(b, input, weight, bias), epsilon=eps))


@aten()
def group_norm(
    b: TorchBuilder,
    input: Value,
    num_groups: int,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
) -> Value:
    return b.add(ops.GroupNorm(input, *_affine(b, input, weight, bias), groups=num_groups, epsilon=eps))


@aten()
def native_group_norm(
    b: TorchBuilder,
    input: Value,
    weight: Value | None,
    bias: Value | None,
    N: Integer,  # noqa: N803
    C: Integer,  # noqa: N803
    HxW: Integer,  # noqa: N803
    group: int,
    eps: float,
) -> list[Value]:
    result = group_norm(b, input, group, weight, bias, eps)
    if not b.needs_all_results:
        return [result]
    groups = unflatten(b, b.flatten(input, 1), 1, (group, -1))
    return [result, *(b.squeeze(each, [2]) for each in _statistics(b, groups, [2], eps))]


@aten()
def layer_norm(
    b: TorchBuilder,
    input: Value,
    normalized_shape: Ints,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
) -> Value:
    axes = range(-len(listed(normalized_shape)), 0)
    shift = [] if bias is None else [_parameter(b, bias, input)]
    return b.add(
        ops.LayerNorm(input, _given_or(b, weight, 1, input, axes), *shift, axis=axes[0], epsilon=eps)
    )


@aten()
def native_layer_norm(
    b: TorchBuilder,
    input: Value,
    normalized_shape: Ints,
    weight: Value | None,
    bias: Value | None,
    eps: float,
) -> list[Value]:
    result = layer_norm(b, input, normalized_shape, weight, bias, eps)
    axes = range(-len(listed(normalized_shape)), 0)
    return [result, *_statistics(b, input, axes, eps)] if b.needs_all_results else [result]


@aten("rms_norm", "_fused_rms_norm")
def rms_norm(
    b: TorchBuilder,
    input: Value,
    normalized_shape: Ints,
    weight: Value | None = None,
    eps: float | None = None,
) -> Value:
    if eps is None:
        eps = float(np.finfo(np.float64 if input.dtype == FLOAT64 else np.float32).eps)
    axes = range(-len(listed(normalized_shape)), 0)
    return b.add(ops.RMSNorm(input, _given_or(b, weight, 1, input, axes), axis=axes[0], epsilon=eps))
