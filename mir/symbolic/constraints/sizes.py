"""The sizes that one symbol may have, as a user would list them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from mir.symbolic import terms as poly
from mir.symbolic.condition import TRUE, Condition
from mir.symbolic.periodic import Flags, only_symbol, plan_enumeration
from mir.symbolic.terms import Bound
from mir.symbolic.text import format_name

_REPEATS_SHOWN = 3
_MAX_RUNS_SHOWN = 12


@dataclass(frozen=True)
class ValidSizes:
    """The sizes in `low..high` whose flag is set. The last `period` flags repeat for ever."""

    low: int
    high: Bound
    flags: Flags
    period: int

    def __contains__(self, size: int) -> bool:
        if not self.low <= size <= self.high:
            return False
        index, start = size - self.low, len(self.flags) - self.period
        if index >= len(self.flags):
            index = start + (index - start) % self.period
        return bool(self.flags[index])

    def nearest(self, size: int) -> list[int]:
        """The closest valid size below the given one and the closest above, where they exist."""
        end = self.low + len(self.flags)
        top, bottom = int(min(size - 1, self.high)), max(size + 1, self.low)
        below = [*range(top, max(top - self.period, end - 1), -1)]
        below += (self.low + np.flatnonzero(self.flags[: max(top + 1 - self.low, 0)]))[-1:].tolist()
        above = range(bottom, max(bottom, end) + self.period)
        return [x for side in (below, above) for x in islice(filter(self.__contains__, side), 1)]

    def limits(self) -> tuple[int, Bound] | None:
        """The least and the greatest valid size, if there is any."""
        valid = np.flatnonzero(self.flags)
        if not len(valid):
            return None
        if self.high < math.inf:
            return self.low + int(valid[0]), self.nearest(int(self.high) + 1)[0]
        goes_on = self.flags[-self.period :].any()
        return self.low + int(valid[0]), math.inf if goes_on else self.low + int(valid[-1])

    def runs(self) -> Iterator[tuple[int, Bound]]:
        """The first and last size of each unbroken stretch."""
        tail = self.flags[-self.period :]
        is_cut_off = self.low + len(self.flags) > self.high
        first, offset, flags = None, self.low, self.flags
        while True:
            for index in np.flatnonzero(np.diff(flags, prepend=first is not None)).tolist():
                if offset + index > self.high:
                    break
                if first is None:
                    first = offset + index
                else:
                    yield first, offset + index - 1
                    first = None
            offset, flags = offset + len(flags), tail
            if is_cut_off or offset > self.high or tail.all() or not tail.any():
                break
        if first is not None:
            yield first, self.high

    def describe(self, name: str) -> str:
        name = format_name(name)
        shown = list(islice(self.runs(), _MAX_RUNS_SHOWN + 1))
        if not shown:
            return f"no size of {name} is valid"
        if len(shown) == 1:
            first, last = shown[0]
            if first == last:
                return f"{name} == {first}"
            return f"{name} >= {first}" if last == math.inf else f"{name} in {first}..{last}"
        if len(shown) <= _MAX_RUNS_SHOWN:
            return f"{name} in {', '.join(map(_format_run, shown))}"
        step, start = self._pattern()
        irregular = sum(first < start for first, _ in shown)
        per_step = sum(start <= first < start + step for first, _ in shown)
        count = irregular + max(_REPEATS_SHOWN, 2 * per_step)
        # A first run that is merely the pattern's own is no exception.
        if irregular and _shifted(shown[irregular - 1], step) in shown:
            count -= 1
        text = f"{name} in {', '.join(map(_format_run, shown[:count]))}, ..."
        if self.high < math.inf:
            text += f" up to {self.nearest(int(self.high) + 1)[0]}"
        return text

    def _pattern(self) -> tuple[int, int]:
        """The shortest period, and the size from which it applies."""
        flags = self.flags
        if self.low + len(flags) <= self.high:
            flags = np.concatenate([flags, flags[-self.period :]])
        tail = flags[-2 * self.period :]
        steps = (step for step in range(1, self.period + 1) if self.period % step == 0)
        step = next(step for step in steps if np.array_equal(tail[step:], tail[:-step]))
        differing = np.flatnonzero(flags[step:] != flags[:-step])
        return step, self.low + (int(differing[-1]) + 1 if len(differing) else 0)


def _shifted(run: tuple[int, Bound], step: int) -> tuple[int, Bound]:
    return run[0] + step, run[1] + step


def _format_run(run: tuple[int, Bound]) -> str:
    first, last = run
    if last == math.inf:
        return f"{first} or more"
    return str(first) if first == last else f"{first}..{last}"


def as_range(condition: Condition) -> tuple[Bound, Bound] | None:
    """The range of a condition that only compares a symbol with a number."""
    if len(condition.relations) != 1 or condition.relations[0].operator == "%":
        return None
    (relation,) = condition.relations
    variable, offset = poly.variable_part(relation.terms), poly.constant_part(relation.terms)
    atom = only_symbol([variable])
    if atom is None or variable not in ((((atom,), 1),), (((atom,), -1),)):
        return None
    if relation.operator == "==":
        return -offset, -offset
    return (-offset, math.inf) if variable[0][1] > 0 else (-math.inf, offset)


def solve(conditions: Iterable[Condition], low: Bound) -> ValidSizes | None:
    """The sizes from `low` up that meet conditions on one symbol; None if that is too hard."""
    high: Bound = math.inf
    others = []
    for condition in conditions:
        if (limits := as_range(condition)) is not None:
            low, high = max(low, limits[0]), min(high, limits[1])
        elif condition != TRUE:
            others.append(condition)
    enumeration = plan_enumeration(others, low, high)
    if enumeration is None:
        return None
    return ValidSizes(int(low), high, enumeration.all_hold(others), enumeration.period)
