"""Chooses the few ops that compute in int16, by the measured effect of each tensor's rounding.

A tensor escapes int8 only if the ops that make it and those that read it are all widened.
"""

from __future__ import annotations

from mir import ops
from mir.core.operation import Operation
from mir.quantizer.integer.calibration import Calibration
from mir.quantizer.integer.plan import Plan, can_widen, is_layer

_WORTH_A_LAYER = 0.015**2
"""The squared relative error of the outputs that widening one layer must save."""
_PRICE_BETWEEN_LAYERS = 0.25
"""Of widening another op, where a layer costs 1."""
_PRICE_OF_DECODING = 1e-4
"""For arithmetic after the last layer. It is little work, and a box in 256 steps misses a small object."""
_MOST_WIDE_LAYERS = 0.25
_RUINOUS = 0.06**2
"""A saving for which a layer is widened even past that share."""
_HARMLESS = 0.1**2
"""Below this squared error in all, that share is 0. ResNet-18 gains nothing from four int16 layers, which
make it 27 times slower in LiteRT."""


def choose_wide_ops(plan: Plan, calibration: Calibration) -> set[Operation]:
    needs = {
        frozenset((*plan.writers(value), *plan.readers(value))): 0.0
        for value in calibration.rounded_tensors()
    }
    for value, effect in calibration.effects.items():
        needs[frozenset((*plan.writers(value), *plan.readers(value)))] += effect
    needs = {group: effect for group, effect in needs.items() if all(map(can_widen, group))}
    prices = _prices(plan)
    share = _MOST_WIDE_LAYERS if sum(calibration.effects.values()) > _HARMLESS else 0
    budget = int(sum(op.sums_products for op in plan.roles) * share)
    neighbours = {op: [group for group in needs if op in group] for op in plan.roles}
    wide: set[Operation] = set()

    def saving_for_its_price(added: frozenset[Operation]) -> float:
        touched = dict.fromkeys(
            group for op in sorted(added, key=order.__getitem__) for group in neighbours[op]
        )
        saving = sum(needs[group] for group in touched if all(op in wide or op in added for op in group))
        ratio = saving / sum(sorted(prices[op] for op in added))
        layers = sum(op.sums_products for op in added)
        return ratio if not layers or layers <= budget or ratio > _RUINOUS else 0.0

    order = {op: index for index, op in enumerate(plan.roles)}
    while options := [group - wide for group in needs if not group <= wide]:
        best = max(options, key=saving_for_its_price)
        if saving_for_its_price(best) < _WORTH_A_LAYER:
            break
        wide |= best
        budget -= sum(op.sums_products for op in best)
    return wide


def _prices(plan: Plan) -> dict[Operation, float]:
    before_a_layer: set[Operation] = set()
    for op in reversed(plan.graph.operations):
        users = (use.operation for result in op.outputs for use in result.uses)
        if any(user.sums_products or user in before_a_layer for user in users):
            before_a_layer.add(op)

    def price(op: Operation) -> float:
        if is_layer(op):
            return 1.0
        is_decoding = op not in before_a_layer and isinstance(op, ops.Elementwise) and not op.is_bounded
        return _PRICE_OF_DECODING if is_decoding else _PRICE_BETWEEN_LAYERS

    return {op: price(op) for op in plan.roles}
