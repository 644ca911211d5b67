"""Rewrites that suit this back end, but would slow other engines."""

from __future__ import annotations

from mir import ops
from mir.rewrite import Rewriter, rule


@rule(ops.Reshape)
def raise_group_norm(op: ops.Reshape, rewriter: Rewriter) -> None:
    """PyTorch exports GroupNorm as an instance norm between two Reshapes, which would put channels first."""
    norm = op.x.producer
    if not isinstance(norm, ops.GroupNorm) or norm.groups is not None or norm.data_format != "NCHW":
        return
    split, scale, bias = norm.x.producer, norm.scale.constant, norm.bias.constant
    if not isinstance(split, ops.Reshape) or scale is None or bias is None or not scale.size:
        return
    shape = split.x.shape
    if shape is None or norm.x.shape is None or len(shape) < 3 or shape != op.output.shape:
        return
    batch, channels, *_ = shape
    if batch == norm.x.shape[0] and isinstance(channels, int) and channels % scale.size == 0:
        spread = (rewriter.constant(each.repeat(channels // scale.size)) for each in (scale, bias))
        rewriter.rely_on_sizes()
        rewriter.replace(op, ops.GroupNorm(split.x, *spread, groups=scale.size, epsilon=norm.epsilon))
