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
from mir.passes.fragility import is_fragile
from mir.rewrite import Rule, apply_rules

Edit = Callable[[Graph], bool]
"""Changes a graph in place, and says whether it did."""
Step = Rule | Edit
Observer = Callable[[str], None]
"""Is told after each change what made it."""

_CLEANING: dict[str, Sequence[Step]] = {
    "dead_code": [remove_dead_code],
    "shapes": [merge_equal_sizes, *shapes.RULES],
    "constants": constants.RULES,
    "identities": identities.RULES,
    "common_subexpressions": [merge_common_subexpressions],
}
_RAISING: dict[str, Sequence[Step]] = {
    "activations": activations.RULES,
    "norms": norms.RULES,
    "attention": attention.RULES,
}
_FUSING: dict[str, Sequence[Step]] = {
    "affine": affine.RULES,
    "padding": padding.RULES,
    "reshapes": reshapes.RULES,
    "transposes": transposes.RULES,
}
STANDARD = _CLEANING | _RAISING | _FUSING
_REORDERING = (*_RAISING, "affine")
_INEXACT_RULES = (constants.fold_function, identities.merge_scales)
"""The rules of the other passes that can change a last place."""


def default_passes(graph: Graph) -> list[str | Rule]:
    if not is_fragile(graph):
        return list(STANDARD)
    chosen: list[str | Rule] = []
    for name, steps in STANDARD.items():
        if any(step in _INEXACT_RULES for step in steps):
            chosen += [step for step in steps if isinstance(step, Rule) and step not in _INEXACT_RULES]
        elif name not in _REORDERING:
            chosen.append(name)
    return chosen


def to_nchw(graph: Graph) -> bool:
    return convert_data_format(graph, "NCHW")


def to_nhwc(graph: Graph) -> bool:
    return convert_data_format(graph, "NHWC")


_CONVERSIONS: dict[str, Edit] = {"to_nchw": to_nchw, "to_nhwc": to_nhwc, "dequantize": dequantize}
_MOST_ROUNDS = 20


def run_passes(graph: Graph, passes: Iterable[str | Rule], observe: Observer) -> None:
    """Conversions run first and once. The rest run together until none changes anything."""
    chosen = list(passes)
    for each in chosen:
        if not isinstance(each, Rule) and each not in STANDARD and each not in _CONVERSIONS:
            raise MirError(
                f"there is no pass {each!r}. The passes are: {', '.join(STANDARD | _CONVERSIONS)}."
            )
        if isinstance(each, str) and each in _CONVERSIONS and _CONVERSIONS[each](graph):
            observe(f"pass '{each}'")
    steps: list[Step] = [each for each in chosen if isinstance(each, Rule)]
    # Fusing waits for raising, since it would take the first op of an idiom away from the rest.
    for stage in (_CLEANING, _RAISING, _FUSING):
        added = [step for name in stage if name in chosen for step in stage[name]]
        steps += added
        if added or stage is _CLEANING:
            _settle(graph, steps, observe)


def _settle(graph: Graph, steps: Sequence[Step], observe: Observer) -> None:
    rules = [step for step in steps if isinstance(step, Rule)]
    edits = [step for step in steps if not isinstance(step, Rule)]
    for round_number in range(_MOST_ROUNDS):
        edited = False
        for edit in edits:
            if edit(graph):
                edited = True
                observe(f"pass '{edit.__name__}'")
        if round_number and not edited:
            return  # the rules had settled, and nothing has changed since
        apply_rules(graph, rules, on_rewrite=lambda rule, op: observe(f"rule '{rule}' at {op.label}"))
