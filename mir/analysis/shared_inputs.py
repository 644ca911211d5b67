"""The same inputs for two models that may name, lay out or quantize them differently."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from mir.analysis.agreement import real_numbers, stored_as
from mir.analysis.samples import random_inputs
from mir.core.errors import MirError
from mir.core.feeds import as_operand
from mir.core.graph import Graph
from mir.core.types import Array, is_float
from mir.core.value import Value

_SPREADS_IN_RANGE = 24


def pair_inputs(reference: Graph, subject: Graph) -> dict[Value, Value]:
    """For each input of the subject, the reference's: by name, and those left in order."""
    theirs = {value.name: value for value in reference.inputs}
    pairs = {value: theirs.pop(value.name) for value in subject.inputs if value.name in theirs}
    left = [value for value in subject.inputs if value not in pairs]
    if left and len(left) != len(theirs):
        raise MirError(
            f"the inputs do not match: one model has {', '.join(value.name for value in reference.inputs)}, "
            f"and the other {', '.join(value.name for value in subject.inputs)}."
        )
    return pairs | dict(zip(left, theirs.values(), strict=False))


def shared_feeds(
    reference: Graph, subject: Graph, given: Mapping[str, Array], seed: int
) -> tuple[dict[str, Array], dict[str, Array]]:
    """`given` is for the reference. What it lacks is drawn for whichever model is the choosier."""
    pairs = pair_inputs(reference, subject)
    if not given and len(pairs) == len(reference.inputs) and _choosiness(subject) > _choosiness(reference):
        drawn = _made_up(subject, pairs, {}, seed)
        return {b.name: _converted(drawn[a.name], a, b) for a, b in pairs.items()}, drawn
    feeds = _made_up(reference, {b: a for a, b in pairs.items()}, given, seed)
    feeds |= {x.name: as_operand(f"input '{x.name}'", x.type, feeds[x.name]) for x in reference.inputs}
    return feeds, {a.name: _converted(feeds[b.name], b, a) for a, b in pairs.items()}


def _made_up(
    graph: Graph, partners: Mapping[Value, Value], given: Mapping[str, Array], seed: int
) -> dict[str, Array]:
    """Signed data lies near zero. Noise over all its range would saturate a model, and not its twin."""
    feeds, rng = random_inputs(graph, seed=seed, given=given), np.random.default_rng(seed)
    for value, partner in partners.items():
        if (
            value.name not in given
            and value.quantization
            and partner.dtype is not None
            and is_float(partner.dtype)
        ):
            reals = real_numbers(feeds[value.name], value.quantization)
            if reals.min(initial=0) < 0:
                reals = rng.normal(0, (reals.max(initial=0) - reals.min()) / _SPREADS_IN_RANGE, reals.shape)
                feeds[value.name] = stored_as(reals, value.known_dtype, value.quantization)
    return feeds


def _choosiness(graph: Graph) -> tuple[int, int]:
    fixed = sum(isinstance(size, int) for value in graph.inputs for size in value.shape or ())
    return fixed, sum(value.quantization is not None for value in graph.inputs)


def _converted(array: Array, source: Value, target: Value) -> Array:
    if target.type.containers or target.dtype is None:
        return array
    if (source.dtype, source.quantization) != (target.dtype, target.quantization):
        is_plain_twin = source.dtype == target.dtype and None in (source.quantization, target.quantization)
        if not is_plain_twin:
            array = stored_as(real_numbers(array, source.quantization), target.dtype, target.quantization)
    if target.shape is None:
        return array
    channel_moves = [np.moveaxis(array, 1, -1), np.moveaxis(array, -1, 1)] if array.ndim > 2 else []
    for option in (array, *channel_moves):
        pairs = zip(target.shape, option.shape, strict=False)
        if option.ndim == target.rank and all(size == n or not isinstance(size, int) for size, n in pairs):
            return option
    raise MirError(
        f"one model takes '{source.name}' as {source.type}, and the other '{target.name}' as {target.type}. "
        "Give them a --shape that both accept."
    )
