"""Orders steps so that the tensors alive at once take little memory."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ..ir.steps import Step
from ..ir.views import Buffer
from .memory import bytes_of

_SEARCH = 40_000
"""Partial orders tried in all, which takes a few tenths of a second."""
_WIDEST_BEAM = 64


def schedule(steps: Sequence[Step], kept: Collection[Buffer], external: Collection[Buffer]) -> list[Step]:
    """The steps in a better order. One without a target stays put.

    `kept` buffers are read after these steps, and `external` ones take no room in the arena.
    """
    last = {buffer: at for at, step in enumerate(steps) for buffer in step.buffers()}
    ordered: list[Step] = []
    for can_move, group in itertools.groupby(steps, lambda step: step.target is not None):
        run = list(group)
        if can_move and len(run) <= _SEARCH // 8:
            later = {buffer for buffer, at in last.items() if at >= len(ordered) + len(run)}
            run = _Search(run, later.union(kept), external).best()
        ordered += run
    return ordered


class _Partial(NamedTuple):
    """The start of an order. Sets of steps are bit masks."""

    peak: int
    alive: int
    done: int
    ready: tuple[int, ...]
    last: int = -1
    before: _Partial | None = None


class _Search:
    """A beam search over the sets of steps that have run. It is exhaustive for chains with a few branches."""

    def __init__(self, steps: Sequence[Step], kept: Collection[Buffer], external: Collection[Buffer]) -> None:
        self.steps, self.needs = steps, [0] * len(steps)
        self.followers: list[list[int]] = [[] for _ in steps]
        writers: dict[Buffer, int] = {}
        users: dict[Buffer, int] = defaultdict(int)
        for at, step in enumerate(steps):
            for earlier in {writers[buffer] for buffer in step.buffers() if buffer in writers}:
                self.needs[at] |= 1 << earlier
                self.followers[earlier].append(at)
            for buffer in step.buffers():
                users[buffer] |= 1 << at
            writers[step.buffers()[-1]] = at
        self.touched = [
            [
                (bytes_of(buffer), users[buffer], buffer in writers, buffer in kept)
                for buffer in dict.fromkeys(step.buffers())
                if not buffer.is_known and buffer not in external
            ]
            for step in steps
        ]

    def best(self) -> list[Step]:
        given = start = _Partial(0, 0, 0, tuple(at for at, needs in enumerate(self.needs) if not needs))
        for at in range(len(self.steps)):
            given = self._after(given, at)
        beam, budget = [start], _SEARCH // len(self.steps)
        for _ in self.steps:
            found: dict[int, _Partial] = {}
            for each in itertools.islice(self._extensions(beam), budget):
                if each.done not in found or each.peak < found[each.done].peak:
                    found[each.done] = each
            beam = sorted(found.values(), key=lambda each: (each.peak, each.alive))[:_WIDEST_BEAM]
        order, partial = [], min(given, beam[0], key=lambda each: each.peak)
        while partial.before is not None:
            order.append(self.steps[partial.last])
            partial = partial.before
        return order[::-1]

    def _extensions(self, beam: Sequence[_Partial]) -> Iterator[_Partial]:
        return (self._after(partial, at) for partial in beam for at in partial.ready)

    def _after(self, partial: _Partial, at: int) -> _Partial:
        done, born, freed = partial.done | 1 << at, 0, 0
        for size, users, is_made_here, is_kept in self.touched[at]:
            born += size if is_made_here and not users & partial.done else 0
            freed += size if not is_kept and not users & ~done else 0
        opened = (each for each in self.followers[at] if not self.needs[each] & ~done)
        ready = tuple(sorted([*(each for each in partial.ready if each != at), *opened]))
        return _Partial(
            max(partial.peak, partial.alive + born), partial.alive + born - freed, done, ready, at, partial
        )
