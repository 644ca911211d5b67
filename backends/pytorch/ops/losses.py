"""The losses that a model may return beside its prediction."""

from __future__ import annotations

from mir import ops
from mir.core.value import Value

from .activation import log_sigmoid, log_softmax
from .builder import TorchBuilder
from .precision import in_float32
from .promotion import INT64
from .reduction import reduce
from .special import xlogy
from .table import aten

_NONE, _MEAN, _SUM = range(3)  # ATen's numbers for a reduction
_LOWEST_LOG = -100  # where binary_cross_entropy cuts its logarithms off


def _reduced(b: TorchBuilder, losses: Value, reduction: int) -> Value:
    if reduction == _NONE:
        return losses
    return reduce(b, {_MEAN: ops.ReduceMean, _SUM: ops.ReduceSum}[reduction], losses, None, False)


def _distance(b: TorchBuilder, x: Value, y: Value) -> Value:
    return b.add(ops.Abs(b.minus(*b.promote(x, y))))


@aten()
@in_float32
def l1_loss(b: TorchBuilder, input: Value, target: Value, reduction: int = _MEAN) -> Value:
    return _reduced(b, _distance(b, input, target), reduction)


@aten()
@in_float32
def mse_loss(b: TorchBuilder, input: Value, target: Value, reduction: int = _MEAN) -> Value:
    error = b.minus(*b.promote(input, target))
    return _reduced(b, b.times(error, error), reduction)


@aten()
@in_float32
def huber_loss(
    b: TorchBuilder, input: Value, target: Value, reduction: int = _MEAN, delta: float = 1.0
) -> Value:
    error = _distance(b, input, target)
    near, far = b.times(b.times(error, error), 0.5), b.times(b.minus(error, delta / 2), delta)
    return _reduced(b, b.select(b.binary(ops.Less, error, delta), near, far), reduction)


@aten()
@in_float32
def smooth_l1_loss(
    b: TorchBuilder, input: Value, target: Value, reduction: int = _MEAN, beta: float = 1.0
) -> Value:
    if beta == 0:
        return l1_loss(b, input, target, reduction)
    return b.divide(huber_loss(b, input, target, reduction, beta), beta)


@aten()
@in_float32
def kl_div(
    b: TorchBuilder, input: Value, target: Value, reduction: int = _MEAN, log_target: bool = False
) -> Value:
    x, y = b.promote(input, target)
    if log_target:
        return _reduced(b, b.times(b.add(ops.Exp(y)), b.minus(y, x)), reduction)
    return _reduced(b, b.minus(xlogy(b, y, y), b.times(y, x)), reduction)


def _binary_loss(
    b: TorchBuilder, log_yes: Value, log_no: Value, target: Value, weight: Value | None, reduction: int
) -> Value:
    y = b.as_dtype_of(target, log_yes)
    losses = b.minus(b.times(b.minus(y, 1), log_no), b.times(y, log_yes))
    return _reduced(b, losses if weight is None else b.times(losses, b.as_dtype_of(weight, y)), reduction)


@aten()
@in_float32
def binary_cross_entropy(
    b: TorchBuilder, input: Value, target: Value, weight: Value | None = None, reduction: int = _MEAN
) -> Value:
    logs = b.add(ops.Log(input)), b.add(ops.Log1p(b.add(ops.Neg(input))))
    log_yes, log_no = (b.add(ops.Clip(each, min=_LOWEST_LOG)) for each in logs)
    return _binary_loss(b, log_yes, log_no, target, weight, reduction)


@aten()
@in_float32
def binary_cross_entropy_with_logits(
    b: TorchBuilder,
    input: Value,
    target: Value,
    weight: Value | None = None,
    pos_weight: Value | None = None,
    reduction: int = _MEAN,
) -> Value:
    log_yes, log_no = log_sigmoid(b, input), log_sigmoid(b, b.add(ops.Neg(input)))
    if pos_weight is not None:
        log_yes = b.times(log_yes, b.as_dtype_of(pos_weight, input))
    return _binary_loss(b, log_yes, log_no, target, weight, reduction)


def _class_loss(
    b: TorchBuilder,
    logs: Value,
    target: Value,
    weight: Value | None,
    reduction: int,
    ignore_index: int,
    smoothing: float,
) -> Value:
    """From log-probabilities and class numbers. A mean is over the weights of the targets that count."""
    axis = min(1, logs.rank - 1)
    counts = b.add(ops.Not(b.binary(ops.Equal, b.cast(target, INT64), ignore_index)))
    classes = b.select(counts, b.cast(target, INT64), 0)
    shares = b.as_dtype_of(counts, logs)
    if weight is not None:
        shares = b.times(shares, b.gather(weight, classes, 0))
        logs = b.times(logs, b.along_axis(weight, axis, logs.rank))
    places = b.unsqueeze(classes, [axis]) if logs.rank > 1 else b.flatten(classes)
    picked = b.squeeze(b.add(ops.GatherElements(logs, places, axis=axis)), [axis])
    if smoothing:
        spread = reduce(b, ops.ReduceMean, logs, axis, False)
        picked = b.plus(b.times(picked, 1 - smoothing), b.times(spread, smoothing))
    losses = b.select(counts, b.add(ops.Neg(picked)), 0)
    if reduction != _MEAN:
        return _reduced(b, losses, reduction)
    return b.divide(_reduced(b, losses, _SUM), _reduced(b, shares, _SUM))


@aten("nll_loss", "nll_loss_nd", "nll_loss2d")
@in_float32
def nll_loss(
    b: TorchBuilder,
    input: Value,
    target: Value,
    weight: Value | None = None,
    reduction: int = _MEAN,
    ignore_index: int = -100,
) -> Value:
    return _class_loss(b, input, target, weight, reduction, ignore_index, 0)


@aten()
@in_float32
def cross_entropy_loss(
    b: TorchBuilder,
    input: Value,
    target: Value,
    weight: Value | None = None,
    reduction: int = _MEAN,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Value:
    axis = min(1, input.rank - 1)
    logs = log_softmax(b, input, axis)
    if target.known_dtype.kind in "iu":
        return _class_loss(b, logs, target, weight, reduction, ignore_index, label_smoothing)
    shares = b.as_dtype_of(target, logs)
    if label_smoothing:
        floor = b.divide(label_smoothing, b.as_dtype_of(b.size(input, axis), logs))
        shares = b.plus(b.times(shares, 1 - label_smoothing), floor)
    if weight is not None:
        shares = b.times(shares, b.along_axis(weight, axis, logs.rank))
    losses = b.add(ops.Neg(reduce(b, ops.ReduceSum, b.times(logs, shares), axis, False)))
    return _reduced(b, losses, reduction)
