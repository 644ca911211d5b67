"""Chooses modest input sizes that meet a graph's constraints."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence

from mir.base.errors import MirError
from mir.core.types import Shape, is_float
from mir.graph.graph import Graph
from mir.symbolic.condition import equal
from mir.symbolic.constraints.constraint_set import Constraint
from mir.symbolic.constraints.text import nearest_valid
from mir.symbolic.dim import Dim, symbol, symbols_in

_USUAL, _OTHER = (1, 16, 64, 512), (2, 11, 37, 576)
"""The batch, a number of tokens, the side of an image, and a number of audio samples."""
_MAX_TRIALS = 500


def sample_sizes(
    graph: Graph,
    given: Mapping[str, tuple[int, ...]] | None = None,
    *,
    other: bool = False,
    near: Mapping[str, int] | None = None,
) -> dict[str, int]:
    """A value for each input symbol: the usual one, the `other` one, or that in `near`, or the nearest valid.

    `given` holds the shapes of the inputs that are already chosen.
    """
    sizes = _usual_sizes(graph, *(_OTHER if other else _USUAL)) | dict(near or {})
    fixed, required = set(), list(graph.constraints)
    for value in graph.inputs:
        for dim, size in zip(value.shape or (), (given or {}).get(value.name, ())):
            if isinstance(dim, Dim) and dim.name is not None:
                sizes[dim.name] = size
                fixed.add(dim.name)
            elif isinstance(dim, Dim):
                required.append(Constraint(equal(dim, size), f"input '{value.name}'"))

    # It is not known which branches will run, so sizes that suit all of them are best.
    in_branches = [c for op in graph.walk() for inner in op.subgraphs.values() for c in inner.constraints]
    for names in _paired_symbols(required + in_branches, sizes):
        leader = min(names, key=lambda name: (name not in fixed, name not in (near or ()), sizes[name]))
        sizes |= dict.fromkeys(names - fixed - set(near or ()), sizes[leader])
    order = {name: index for index, name in enumerate(sizes)}
    for constraints in (required + in_branches, required):
        # What the given inputs alone break is for the run to report, and the rest depends on data.
        relevant = [
            c for c in constraints if not c.condition.symbols <= fixed and sizes.keys() >= c.condition.symbols
        ]
        chosen = dict(sizes)
        for group in _independent_groups(relevant):
            names = frozenset().union(*(constraint.condition.symbols for constraint in group))
            start = {name: sizes[name] for name in sorted(names, key=order.__getitem__)}
            if (found := _search(start, fixed, group)) is None:
                break
            chosen |= found
        else:
            return chosen
    broken = next(c for c in group if _is_broken(c, sizes))
    raise MirError(f"found no input sizes that the model accepts: {broken}. Choose them with --shape.")


def _usual_sizes(graph: Graph, batch: int, tokens: int, frames: int, samples: int) -> dict[str, int]:
    """A small batch, and other dims long enough for windows and attention to have work to do."""
    sizes: dict[str, int] = {}
    batches = set()
    for value in graph.inputs:
        shape: Shape = value.shape or ()
        is_signal = value.dtype is not None and (is_float(value.dtype) or value.dtype.itemsize < 4)
        usual = tokens if not is_signal else samples if len(shape) == 2 else frames
        for axis, dim in enumerate(shape):
            for name in symbols_in(dim):
                sizes.setdefault(name, usual)
                if len(shape) > 1 and axis == 0:
                    batches.add(name)
    return sizes | dict.fromkeys(batches, batch)


def _paired_symbols(constraints: Sequence[Constraint], sizes: Mapping[str, int]) -> set[frozenset[str]]:
    """Groups of symbols that must be equal or broadcast, such as the batches of an input and of a state.

    Broadcasting lets one be 1 and the other not, but no real run is like that.
    """
    groups: dict[str, frozenset[str]] = {}
    for condition in {constraint.condition for constraint in constraints}:
        names = condition.symbols
        if len(names) != 2 or not sizes.keys() >= names:
            continue
        if equal(*map(symbol, names)).relations[0] in condition.relations:
            joined = names.union(*(groups.get(name, ()) for name in names))
            groups |= dict.fromkeys(joined, joined)
    return set(groups.values())


def _independent_groups(constraints: Sequence[Constraint]) -> Iterator[list[Constraint]]:
    """No two groups share a symbol, so each is searched on its own."""
    by_symbol: dict[str, list[int]] = {}
    for index, constraint in enumerate(constraints):
        for name in constraint.condition.symbols:
            by_symbol.setdefault(name, []).append(index)
    while by_symbol:
        members, pending = set(), by_symbol.popitem()[1]
        while pending:
            members.add(index := pending.pop())
            for name in constraints[index].condition.symbols:
                pending += by_symbol.pop(name, ())
        yield [constraints[index] for index in sorted(members)]


def _search(
    start: dict[str, int], fixed: set[str], constraints: Sequence[Constraint]
) -> dict[str, int] | None:
    """Best first: the fewest broken constraints, then the least change from the start."""

    def entry(sizes: dict[str, int]) -> tuple[int, float, tuple[int, ...]]:
        broken = sum(_is_broken(constraint, sizes) for constraint in constraints)
        change = sum(abs(math.log(sizes[name] / start[name])) for name in start if name not in fixed)
        return broken, change, tuple(sizes.values())

    queue, seen = [entry(start)], {tuple(start.values())}
    for _ in range(_MAX_TRIALS):
        if not queue:
            break
        broken, _, values = heapq.heappop(queue)
        sizes = dict(zip(start, values))
        if not broken:
            return sizes
        for repair in _repairs(sizes, fixed, constraints):
            changed = sizes | repair
            if min(repair.values()) >= 1 and tuple(changed.values()) not in seen:
                seen.add(tuple(changed.values()))
                heapq.heappush(queue, entry(changed))
    return None


def _repairs(
    sizes: dict[str, int], fixed: set[str], constraints: Sequence[Constraint]
) -> Iterator[dict[str, int]]:
    """Changes that mend the first broken constraint, or may let a later change mend it."""
    broken = next(constraint for constraint in constraints if _is_broken(constraint, sizes))
    names = sorted(broken.condition.symbols - fixed)
    if len(names) > 1:
        yield from ({name: sizes[name] + step for name in names} for step in (-1, 1))
    for name in names:
        own = [constraint for constraint in constraints if constraint.condition.symbols == {name}]
        candidates = nearest_valid(list(constraints), sizes, name)
        if not candidates and len(broken.condition.symbols) > 1:
            candidates = nearest_valid([broken, *own], sizes, name)
            candidates += nearest_valid(own, sizes, name) if own else [sizes[name] - 1, sizes[name] + 1]
        yield from ({name: size} for size in candidates)


def _is_broken(constraint: Constraint, sizes: Mapping[str, int]) -> bool:
    try:
        return not constraint.condition.holds(sizes)
    except MirError:  # These sizes make a divisor zero.
        return True
