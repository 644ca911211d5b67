"""The same inputs for two models that may name, lay out or quantize them differently, step after step."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mir.analysis.extract import needed_states
from mir.base.errors import MirError
from mir.core.types import Array, is_float
from mir.core.value import Value
from mir.debug.compare.measure import Pair, real_numbers, stored_as
from mir.debug.compare.verdict import Note
from mir.graph.graph import Graph
from mir.graph.states import expose_states
from mir.runtime.feeds import bind_inputs
from mir.runtime.run import run
from mir.runtime.samples import random_inputs

Feeds = dict[str, Array]

DEFAULT_STEPS = 8
"""Two would show a lost state, and each state is compared after each step. More let a history build up."""
_SPREADS_IN_RANGE = 24
"""Rare outliers set a calibrated range, so it spans many standard deviations of ordinary data."""


class SubjectError(MirError):
    """The subject cannot run where the reference can."""


@dataclass
class Side:
    """One model, with each of its states as an input and an output."""

    original: Graph
    graph: Graph
    updates: dict[str, str]
    """For each input that is carried over, the output that feeds it."""

    @classmethod
    def of(cls, graph: Graph) -> Side:
        return cls(graph, *expose_states(graph)) if graph.states else cls(graph, graph, {})

    @property
    def own_states(self) -> Sequence[Value]:
        return self.graph.inputs[len(self.original.inputs) :]

    def initial_state(self, feeds: Feeds) -> Feeds:
        names = [state.initial.name for state in self.original.states]
        initial = run(self.original, feeds, names) if names else {}
        return {value.name: initial[name] for value, name in zip(self.own_states, names, strict=True)}


class SharedInputs:
    """Pairs the inputs and the states of two models. A state of one may be an input of the other."""

    def __init__(self, reference: Graph, subject: Graph) -> None:
        a = self.reference = Side.of(reference)
        b = self.subject = a if subject is reference else Side.of(subject)
        ours, theirs = (
            list(b.graph.inputs[: len(subject.inputs)]),
            list(a.graph.inputs[: len(reference.inputs)]),
        )
        self.states = _pair(b.own_states, a.own_states)
        """For each state of the subject that the reference has too, that state. Both are given as inputs."""
        if a.own_states and not b.own_states and len(ours) > len(theirs):
            self.states = {x: y for x, y in _pair(ours, a.graph.inputs).items() if y in a.own_states}
        elif b.own_states and not a.own_states and len(theirs) > len(ours):
            self.states = {x: y for x, y in _pair(b.graph.inputs, theirs).items() if x in b.own_states}
        ours = [value for value in ours if value not in self.states]
        theirs = [value for value in theirs if value not in self.states.values()]
        self.inputs = _pair(ours, theirs)
        """For each other input of the subject, the reference's."""
        self._takes_all = len(self.inputs) == len(theirs)
        if len(ours) != len(theirs) and not {x.name for x in ours} <= {x.name for x in theirs}:
            raise SubjectError(
                f"the inputs do not match: one model has {', '.join(value.name for value in theirs)}, "
                f"and the other {', '.join(value.name for value in ours)}."
            )

    @property
    def has_state(self) -> bool:
        return bool(self.reference.own_states or self.subject.own_states)

    def steps(self, given: Mapping[str, Array], seed: int, count: int | None) -> list[tuple[Feeds, Feeds]]:
        """The feeds of the reference and of the subject for each step, without their states.

        For a model with state, a given array that has one more axis than its input holds one frame a step.
        """
        if not self.has_state:
            return [self._feeds(given, seed, step) for step in range(count or 1)]
        ranks = {value.name: len(value.shape) for value in self.inputs.values() if value.shape is not None}
        frames = {name: array for name, array in given.items() if np.ndim(array) - 1 == ranks.get(name)}
        available = min(map(len, frames.values()), default=count or DEFAULT_STEPS)
        if not available:
            raise MirError("the inputs hold no frames.")
        return [
            self._feeds({**given, **{name: array[step] for name, array in frames.items()}}, seed, step)
            for step in range(min(count or available, available))
        ]

    def initial_states(self, theirs: Feeds, ours: Feeds) -> tuple[Feeds, Feeds]:
        """Each side starts from its own values, or else from those of the other's state."""
        a, b = self.reference.initial_state(theirs), self.subject.initial_state(ours)
        for x, y in self.states.items():
            if x.name not in b:
                b[x.name] = converted(a[y.name], y, x)
            elif y.name not in a:
                a[y.name] = converted(b[x.name], x, y)
        return a, b

    def link_updates(self, outputs: Sequence[Pair]) -> None:
        """An input that stands for a state is fed by the output that was paired with that state's update."""
        a, b = self.reference.updates, self.subject.updates
        for x, y in self.states.items():
            for pair in outputs:
                if pair.reference.name == a.get(y.name):
                    b.setdefault(x.name, pair.subject.name)
                elif pair.subject.name == b.get(x.name):
                    a.setdefault(y.name, pair.reference.name)

    def unpaired_updates(self) -> set[Value]:
        """The outputs that carry a state which the other side lacks."""
        paired = {*self.states, *self.states.values()}
        return {
            side.graph.value(side.updates[state.name])
            for side in (self.reference, self.subject)
            for state in side.own_states
            if state not in paired
        }

    def lost_states(self, titles: tuple[str, str]) -> Iterator[Note]:
        paired = {*self.states, *self.states.values()}
        for side, (has, lacks) in ((self.reference, titles), (self.subject, titles[::-1])):
            graph = side.original
            matters = {s.name for s in needed_states(graph, graph.outputs) if s.update is not s.read}
            states = zip(graph.states, side.own_states, strict=True)
            if lost := [f"'{s.name}'" for s, value in states if s.name in matters and value not in paired]:
                names = lost[0] if len(lost) == 1 else f"{lost[0]} and {len(lost) - 1} more"
                yield Note(f"{lacks} has lost state: {has} carries {names} from step to step.", counts=True)

    def _feeds(self, given: Mapping[str, Array], seed: int, step: int) -> tuple[Feeds, Feeds]:
        """`given` is for the reference. What it lacks is drawn for the model with the stricter inputs."""
        a, b, pairs = self.reference.graph, self.subject.graph, self.inputs
        states = {value.name for value in (*self.reference.own_states, *self.states.values())}
        is_free = not given and self._takes_all
        made_up = functools.partial(_made_up, seed=seed, step=step, may_resize=not self.has_state)
        if not (is_free and _strictness(list(pairs)) > _strictness(list(pairs.values()))):
            feeds = made_up(a, {y: x for x, y in pairs.items()}, given)
            feeds, _ = bind_inputs(a, {name: feeds[name] for name in feeds if name not in states}, needed=())
            ours = {x.name: converted(feeds[y.name], y, x) for x, y in pairs.items()}
            if not is_free or _accepts(b, ours):
                return feeds, ours
        drawn = made_up(b, pairs, {})
        theirs = {y.name: converted(drawn[x.name], x, y) for x, y in pairs.items()}
        for x, y in pairs.items():
            if x.dtype != y.dtype and is_float(
                x.known_dtype
            ):  # Both must get the numbers as they were rounded.
                drawn[x.name] = converted(theirs[y.name], y, x)
        return theirs, {x.name: drawn[x.name] for x in pairs}


def _pair(ours: Sequence[Value], theirs: Sequence[Value]) -> dict[Value, Value]:
    """For each of ours that has one, its counterpart: by name, else by shape, else in order."""
    left = {value.name: value for value in theirs}
    pairs = {value: left.pop(value.name) for value in ours if value.name in left}
    rest = [value for value in ours if value not in pairs]
    if list(map(_long_axes, rest)) == list(map(_long_axes, left.values())):
        return pairs | dict(zip(rest, left.values(), strict=True))
    for value in rest:
        if twin := next((each for each in left.values() if _outline(each) == _outline(value)), None):
            pairs[value] = left.pop(twin.name)
    return pairs | dict(zip((value for value in ours if value not in pairs), left.values(), strict=False))


def _long_axes(value: Value) -> list[object]:
    return [size for size in value.shape or () if size != 1]


def _outline(value: Value) -> tuple[int, list[int]]:
    """What no change of layout or of batch size alters."""
    shape = value.shape or ()
    return len(shape), sorted(size for size in shape if isinstance(size, int) and size > 1)


def _accepts(graph: Graph, feeds: Mapping[str, Array]) -> bool:
    try:
        bind_inputs(graph, feeds, needed=())
    except MirError:
        return False
    return True


def _made_up(
    graph: Graph,
    partners: Mapping[Value, Value],
    given: Mapping[str, Array],
    *,
    seed: int,
    step: int,
    may_resize: bool,
) -> Feeds:
    """Noise over a quantized input's whole range saturates a model, and not its float twin. So signed data is
    drawn near zero there, and in every other step. The second step has other sizes, if it may."""
    feeds = random_inputs(graph, seed=seed + step, given=given, other_sizes=may_resize and step == 1)
    rng = np.random.default_rng(seed + step)
    for value, partner in partners.items():
        if (
            value.name in given
            or value.quantization is None
            or not (step % 2 or is_float(partner.known_dtype))
        ):
            continue
        reals = real_numbers(feeds[value.name], value.quantization)
        if (least := reals.min(initial=0)) < 0:
            reals = rng.normal(0, (reals.max(initial=0) - least) / _SPREADS_IN_RANGE, reals.shape)
            feeds[value.name] = stored_as(reals, value.known_dtype, value.quantization)
    return feeds


def _strictness(inputs: Sequence[Value]) -> tuple[int, int]:
    free = sum(not isinstance(size, int) for value in inputs for size in value.shape or ())
    return -free - sum(value.shape is None for value in inputs), sum(
        x.quantization is not None for x in inputs
    )


def converted(array: Array, source: Value, target: Value) -> Array:
    """An array for the input `source`, in the dtype, quantization and layout of the input `target`."""
    if target.type.containers or target.dtype is None:
        return array
    if (source.dtype, source.quantization) != (target.dtype, target.quantization):
        is_plain_twin = source.dtype == target.dtype and None in (source.quantization, target.quantization)
        if not is_plain_twin:
            array = stored_as(real_numbers(array, source.quantization), target.dtype, target.quantization)
    if target.shape is None:
        return array
    channel_moves = [np.moveaxis(array, 1, -1), np.moveaxis(array, -1, 1)] if array.ndim > 2 else []
    # Some formats have no batch axis.
    batch_changes = [array[None], *([array[0]] if array.shape[:1] == (1,) else [])]
    if array.ndim == target.rank and 1 in array.shape:  # or have it elsewhere
        batch_changes.append(np.moveaxis(array, array.shape.index(1), 0))
    if array.size == 1:  # or have no scalars
        batch_changes.append(array.reshape([1] * target.rank))
    for option in (array, *channel_moves, *batch_changes):
        pairs = zip(target.shape, option.shape, strict=False)
        if option.ndim == target.rank and all(size == n or not isinstance(size, int) for size, n in pairs):
            return option
    raise SubjectError(
        f"one model takes '{source.name}' as {source.type}, and the other '{target.name}' as {target.type}. "
        "Give them a --shape that both accept."
    )
