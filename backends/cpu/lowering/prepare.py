"""The graph passes that run before lowering."""

from __future__ import annotations

from mir import ops
from mir.graph.decompositions import decompose
from mir.graph.graph import Graph
from mir.passes import optimize_for_backend
from mir.passes.transposes import merge_transposes
from mir.rewrite import Rewriter, rule

from .bands import raise_band
from .caches import allowing_empty_caches
from .packed import move_into_branches

_PASSES = (
    *("dead_code", "shapes", "constants", "identities", "common_subexpressions", "quantization"),
    *("activations", "norms", "attention", "padding", "reshapes"),
)


def prepare(graph: Graph) -> Graph:
    """A cleaned copy, with a user's composite ops decomposed, and idioms raised to the ops that have kernels.

    Nothing is folded into weights: that would copy them, and fusion applies it for free.
    """
    if not all(op.is_builtin for op in graph.walk()):
        graph = graph.copy()
        decompose(graph, is_supported=lambda op: op.is_builtin)
    if any(isinstance(op, ops.If) for op in graph.walk()):
        graph = graph.copy()
        move_into_branches(graph)
    return optimize_for_backend(
        allowing_empty_caches(graph), [*_PASSES, raise_group_norm, raise_band, merge_transposes]
    )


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
