"""Folding by structure alone: blocks that repeat, and parts between the narrowest cuts."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Literal

from mir import ops
from mir.core.value import Value

from .boxes import Box, Item, nodes_in, nodes_of
from .flow import Node

MOST_CHILDREN = 32
_MOST_PARTS = 12
_PART_SIZE = 10
_PERIODS_TRIED = 16
_FEWEST_SAVED = 4  # A repeat that spares the reader fewer nodes is not worth its box.
_WORK_PER_NODE = 12


class Structure:
    """Folds the items of one box after another. Things that look alike get the same number."""

    def __init__(self, most_children: int) -> None:
        self._most_children = most_children
        self._numbers: dict[Hashable, int] = {}
        self._looks: dict[Item, int] = {}

    def fold(self, items: list[Item]) -> list[Item]:
        if len(items) < 2:
            return items
        folded: list[Item] = []
        end = 0
        for start, period, count in _RepeatSearch(self, items).repeats():
            folded += items[end:start]
            end = start + period * count
            blocks = [items[at : at + period] for at in range(start, end, period)]
            folded.append(_repeat([self._block(block) for block in blocks]))
        return self._thinned(folded + items[end:])

    def look(self, item: Item) -> int:
        if item not in self._looks:
            is_box = isinstance(item, Box)
            self._looks[item] = (
                self.look_of_run([item]) if is_box else self._number(_traits(nodes_of(item)[0]))
            )
        return self._looks[item]

    def look_of_run(self, items: Sequence[Item]) -> int:
        """Equal for runs of the same nodes, wired alike."""
        nodes = nodes_in(items)
        place = {node: index for index, node in enumerate(nodes)}
        wiring = tuple(place.get(link.source) for node in nodes for link in node.links)
        return self._number((tuple(map(self.look, nodes)), wiring))

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _thinned(self, items: list[Item]) -> list[Item]:
        """Where a few scopes stand among many loose ops, the ops fold, so that the names stay in sight."""
        scopes = sum(isinstance(item, Box) and item.kind == "scope" for item in items)
        if len(items) > MOST_CHILDREN and 0 < scopes <= _MOST_PARTS:
            runs = itertools.groupby(items, key=lambda item: isinstance(item, Node))
            items = []
            for is_loose, group in runs:
                run = list(group)
                is_long = is_loose and len(run) >= _PART_SIZE
                items += [Box("part", in_parts(run, "part", self._most_children))] if is_long else run
        return in_parts(items, "part", self._most_children)

    def _block(self, items: list[Item]) -> Item:
        return items[0] if len(items) == 1 else Box("part", self._thinned(items))


class _RepeatSearch:
    """Finds runs of equal blocks, of which each feeds the next."""

    def __init__(self, structure: Structure, items: list[Item]) -> None:
        self._structure = structure
        self._items = items
        self._looks = [structure.look(item) for item in items]
        self._widths = cut_widths(items)
        # Equal ops under irregular wiring would make the search quadratic, so it gives up in time.
        self._allowance = 20_000 + _WORK_PER_NODE * len(nodes_in(items))
        self._next_alike = [0] * len(items)
        latest: dict[int, int] = {}
        for index in reversed(range(len(items))):
            self._next_alike[index] = latest.get(self._looks[index], len(items))
            latest[self._looks[index]] = index

    def repeats(self) -> Iterator[tuple[int, int, int]]:
        """The start, period and count of each."""
        start = 0
        while start < len(self._items) and self._allowance > 0:
            best = (start, 1, 1)
            for period in self._periods(start):
                if period % best[1] == 0 and best[2] > 1 and 2 * period <= best[1] * best[2]:
                    continue  # only the same repeat again, in larger blocks
                found = self._follow(start, period)
                if found and found[1] * found[2] > best[1] * best[2]:
                    best = found
            if best[2] > 1:
                yield best
            start = best[0] + best[1] * best[2]

    def _periods(self, start: int) -> Iterator[int]:
        looks, other = self._looks, start
        for _ in range(_PERIODS_TRIED):
            other = self._next_alike[other]
            period = other - start
            if other + period > len(looks):
                return
            half = period // 2
            if looks[other - 1] == looks[other + period - 1] and looks[start + half] == looks[other + half]:
                yield period

    def _follow(self, start: int, period: int) -> tuple[int, int, int] | None:
        looks, end = self._looks, start + period
        while end < len(looks) and looks[end] == looks[end - period]:
            end += 1
        self._allowance -= (end - start - period) // 4
        count, slack = divmod(end - start, period)
        if count < 2:
            return None
        # Where the pattern goes on for part of a block, the blocks may begin later: at the narrowest cut.
        start = min(range(start + slack, start - 1, -1), key=self._widths.__getitem__)
        blocks = (self._items[at : at + period] for at in range(start, start + count * period, period))
        first = next(blocks)
        look, previous, equal = self._structure.look_of_run(first), set(nodes_in(first)), 1
        for block in blocks:
            nodes = nodes_in(block)
            self._allowance -= len(nodes)
            is_fed = any(link.source in previous for node in nodes for link in node.links)
            if not is_fed or self._structure.look_of_run(block) != look:
                break
            previous, equal = set(nodes), equal + 1
        return (start, period, equal) if (equal - 1) * len(previous) >= _FEWEST_SAVED else None


def in_parts(items: list[Item], kind: Literal["part", "ports"], most: int = MOST_CHILDREN) -> list[Item]:
    """Too many items for one box become a few parts of similar size, cut where the fewest tensors pass."""
    if len(items) <= most:
        return items
    count = min(_MOST_PARTS, len(items) // _PART_SIZE)
    widths, step = cut_widths(items), len(items) / count

    def best_cut(ideal: float) -> int:
        # A cut before an op with weights keeps a convolution and its activation together.
        places = range(math.ceil(ideal - step / 2 + 1), math.floor(ideal + step / 2))
        return min(places, key=lambda at: (widths[at], not _opens_a_layer(items[at]), abs(at - ideal)))

    cuts = [0, *(best_cut(step * index) for index in range(1, count)), len(items)]
    runs = [items[start:end] for start, end in itertools.pairwise(cuts)]
    return [run[0] if len(run) == 1 else Box(kind, in_parts(run, kind, most)) for run in runs]


def cut_widths(items: Sequence[Item]) -> list[int]:
    """For each item, how many earlier nodes are read by it or by a later one."""
    place = {node: index for index, item in enumerate(items) for node in nodes_of(item)}
    last_use = {link.source: index for node, index in place.items() for link in node.links}
    changes = [0] * (len(items) + 1)
    for source, last in last_use.items():
        if source in place:
            changes[place[source] + 1] += 1
            changes[last + 1] -= 1
    return list(itertools.accumulate(changes))


def _repeat(copies: list[Item]) -> Box:
    if len(copies) <= MOST_CHILDREN:
        return Box("repeat", copies, copies=copies)
    step = math.ceil(len(copies) / _MOST_PARTS)
    runs = [copies[at : at + step] for at in range(0, len(copies), step)]
    return Box("repeat", [run[0] if len(run) == 1 else _repeat(run) for run in runs], copies=copies)


def _opens_a_layer(item: Item) -> bool:
    return isinstance(item, Box) or (item.op is not None and item.op.sums_products)


def _traits(node: Node) -> Hashable:
    op = node.op
    if op is None or node.is_removed or op.subgraphs or isinstance(op, ops.Constant):
        return node
    return (
        op.structural_key()[:2],  # without the quantization, which differs as weights do
        tuple((link.role, link.value.dtype, link.value.shape) for link in node.links),
        tuple((role, value.dtype, value.shape, _sizes_in(value)) for role, value in node.inline),
        tuple((value.dtype, value.shape) for value in op.outputs),
    )


def _sizes_in(value: Value) -> Hashable:
    return value.type.contents if value.dtype == "int64" else None
