"""The passes by name, and the order in which they run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from mir.base.errors import MirError
from mir.graph.graph import Graph
from mir.passes import (
    activations,
    affine,
    attention,
    constants,
    identities,
    norms,
    padding,
    reshapes,
    shapes,
    transposes,
)
from mir.passes.common_subexpressions import merge_common_subexpressions, merge_equal_sizes
from mir.passes.data_format import convert_data_format
from mir.passes.dead_code import remove_dead_code
from mir.passes.dequantize import dequantize
from mir.passes.policy import Policy
from mir.passes.raise_quantization import raise_quantization
from mir.rewrite import Rule, apply_rules

Edit = Callable[[Graph], bool]
"""Changes a graph in place, and says whether it did."""
Observer = Callable[[str], None]
"""Is told after each change what made it."""

_CLEANING: dict[str, Sequence[Rule | Edit]] = {
    "dead_code": [remove_dead_code],
    "quantization": [raise_quantization],
    "shapes": [merge_equal_sizes, *shapes.RULES],
    "constants": constants.RULES,
    "identities": identities.RULES,
    "common_subexpressions": [merge_common_subexpressions],
}
_RAISING: dict[str, Sequence[Rule | Edit]] = {
    "activations": activations.RULES,
    "norms": norms.RULES,
    "attention": attention.RULES,
}
_FUSING: dict[str, Sequence[Rule | Edit]] = {
    "affine": affine.RULES,
    "padding": padding.RULES,
    "reshapes": reshapes.RULES,
    "transposes": transposes.RULES,
}
STANDARD = _CLEANING | _RAISING | _FUSING


def to_nchw(graph: Graph) -> bool:
    return convert_data_format(graph, "NCHW")


def to_nhwc(graph: Graph) -> bool:
    return convert_data_format(graph, "NHWC")


_CONVERSIONS: dict[str, Edit] = {"to_nchw": to_nchw, "to_nhwc": to_nhwc, "dequantize": dequantize}
_MOST_ROUNDS = 20


def run_passes(
    graph: Graph, passes: Iterable[str | Rule] | None, observe: Observer, *, strict: bool = False
) -> None:
    """Conversions run first and once. The rest run together until none changes anything.

    None stands for the standard passes, which are always `strict`: see Policy.
    """
    chosen = list(STANDARD if passes is None else passes)
    for each in chosen:
        if not isinstance(each, Rule) and each not in STANDARD and each not in _CONVERSIONS:
            raise MirError(
                f"there is no pass {each!r}. The passes are: {', '.join(STANDARD | _CONVERSIONS)}."
            )
        if isinstance(each, str) and each in _CONVERSIONS and _CONVERSIONS[each](graph):
            observe(f"pass '{each}'")
    policy = Policy(graph, strict=strict or passes is None)
    rules = [policy.guarded(each, is_optional=False) for each in chosen if isinstance(each, Rule)]
    edits: list[Edit] = []
    # Fusing waits for raising, since it would take the first op of an idiom away from the rest.
    for stage in (_CLEANING, _RAISING, _FUSING):
        added = [part for name in stage if name in chosen for part in stage[name]]
        rules += [policy.guarded(part, is_optional=True) for part in added if isinstance(part, Rule)]
        edits += [part for part in added if not isinstance(part, Rule)]
        if added or stage is _CLEANING:
            _run_to_fixpoint(graph, rules, edits, policy, observe)


def _run_to_fixpoint(
    graph: Graph, rules: Sequence[Rule], edits: Sequence[Edit], policy: Policy, observe: Observer
) -> None:
    for round_number in range(_MOST_ROUNDS):
        edited = False
        for edit in edits:
            if edit(graph):
                edited = True
                observe(f"pass '{edit.__name__}'")
        if round_number and not edited and not policy.has_waiting_rules:
            return  # the rules had settled, and nothing has changed since
        policy.start_round()
        apply_rules(graph, rules, on_rewrite=lambda rule, op: observe(f"rule '{rule}' at {op.label}"))
