"""The same inputs for two models that may name, lay out or quantize them differently."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from mir.base.errors import MirError
from mir.core.types import Array, is_float
from mir.core.value import Value
from mir.debug.compare.agreement import real_numbers, stored_as
from mir.graph.graph import Graph
from mir.runtime.feeds import as_operand, bind_inputs
from mir.runtime.samples import random_inputs

_SPREADS_IN_RANGE = 24


def pair_inputs(reference: Graph, subject: Graph) -> dict[Value, Value]:
    """For each input of the subject, the reference's: by name, else by shape, else in order."""
    theirs = {value.name: value for value in reference.inputs}
    pairs = {value: theirs.pop(value.name) for value in subject.inputs if value.name in theirs}
    left = [value for value in subject.inputs if value not in pairs]
    if left and len(left) != len(theirs):
        raise MirError(
            f"the inputs do not match: one model has {', '.join(value.name for value in reference.inputs)}, "
            f"and the other {', '.join(value.name for value in subject.inputs)}."
        )
    for value in left:
        twin = next((each for each in theirs.values() if _outline(each) == _outline(value)), None)
        if twin is not None:
            pairs[value] = theirs.pop(twin.name)
    return pairs | dict(zip((value for value in left if value not in pairs), theirs.values(), strict=False))


def _outline(value: Value) -> tuple[int, list[int]]:
    """What no change of layout or of batch size alters."""
    shape = value.shape or ()
    return len(shape), sorted(size for size in shape if isinstance(size, int) and size > 1)


def shared_feeds(
    reference: Graph, subject: Graph, given: Mapping[str, Array], seed: int
) -> tuple[dict[str, Array], dict[str, Array]]:
    """`given` is for the reference. What it lacks is drawn for whichever model is the choosier."""
    pairs = pair_inputs(reference, subject)
    is_free = not given and len(pairs) == len(reference.inputs)
    if not (is_free and _choosiness(subject) > _choosiness(reference)):
        feeds = _made_up(reference, {b: a for a, b in pairs.items()}, given, seed)
        feeds |= {x.name: as_operand(f"input '{x.name}'", x.type, feeds[x.name]) for x in reference.inputs}
        converted = {a.name: _converted(feeds[b.name], b, a) for a, b in pairs.items()}
        if not is_free or _accepts(subject, converted):
            return feeds, converted
    drawn = _made_up(subject, pairs, {}, seed)
    return {b.name: _converted(drawn[a.name], a, b) for a, b in pairs.items()}, drawn


def _accepts(graph: Graph, feeds: Mapping[str, Array]) -> bool:
    try:
        bind_inputs(graph, feeds)
    except MirError:
        return False
    return True


def _made_up(
    graph: Graph, partners: Mapping[Value, Value], given: Mapping[str, Array], seed: int
) -> dict[str, Array]:
    """Signed data lies near zero. Noise over all its range would saturate a model, and not its twin."""
    feeds, rng = random_inputs(graph, seed=seed, given=given), np.random.default_rng(seed)
    for value, partner in partners.items():
        if value.name in given or value.quantization is None or not is_float(partner.known_dtype):
            continue
        reals = real_numbers(feeds[value.name], value.quantization)
        if (least := reals.min(initial=0)) < 0:
            reals = rng.normal(0, (reals.max(initial=0) - least) / _SPREADS_IN_RANGE, reals.shape)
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
