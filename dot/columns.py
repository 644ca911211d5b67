"""Wrapping a tall picture into columns, so that it fits a page."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from .boxes import Box, Item
from .view import View

_TALL = 160  # rows of text; a picture up to this height stays in one piece
_COLUMN_WIDTH = 30  # in the same unit
_EDGE_COST, _FRAME_COST = 0.15, 0.08  # of cutting one, in columns of imbalance


def assign_columns(
    view: View, edges: Collection[tuple[Item, Item]], heights: Mapping[Item, int], count: int | None
) -> dict[Item, int]:
    """Columns of similar height that end where few edges and frames pass. By default, about a square."""
    blocks, frames = zip(*_blocks(view, view.root, 0), strict=True) if heights else ((), ())
    place = {item: index for index, block in enumerate(blocks) for item in block}
    last_use: dict[Item, int] = {}
    for source, target in edges:
        last_use[source] = max(last_use.get(source, 0), place[target])
    changes = [0] * (len(blocks) + 1)
    for source, last in last_use.items():
        changes[place[source] + 1] += 1
        changes[last + 1] -= 1
    widths = list(itertools.accumulate(changes))

    bottoms = path_lengths(edges, heights)
    tops = [0, *itertools.accumulate((max(map(bottoms.__getitem__, block)) for block in blocks), max)]
    if count is None:
        count = _fitting_count(tops)

    count = max(min(count, len(blocks)), 1)
    cuts = {
        min(
            range(1, len(blocks)),
            key=lambda at: (
                abs(count * tops[at] / tops[-1] - index) + _EDGE_COST * widths[at] + _FRAME_COST * frames[at]
            ),
        )
        for index in range(1, count)
    }
    columns = list(itertools.accumulate(int(index in cuts) for index in range(len(blocks))))
    return {item: columns[index] for item, index in place.items()}


def path_lengths(edges: Collection[tuple[Item, Item]], heights: Mapping[Item, int]) -> dict[Item, int]:
    """Of the longest path that ends with each item. `heights` is in an order that could run."""
    sources = defaultdict(list)
    for source, target in edges:
        sources[target].append(source)
    lengths: dict[Item, int] = {}
    for item, height in heights.items():
        lengths[item] = height + max((lengths[source] for source in sources[item]), default=0)
    return lengths


def _fitting_count(tops: list[int]) -> int:
    if tops[-1] <= _TALL:
        return 1
    tallest_block = max(below - above for above, below in itertools.pairwise(tops))
    return round(min(math.sqrt(tops[-1] / _COLUMN_WIDTH), tops[-1] / tallest_block))


def _blocks(view: View, box: Box, frames: int) -> Iterator[tuple[list[Item], int]]:
    """The runs of items that stay together, each with the frames that a cut before it would part."""
    inside = frames + view.is_framed(box) + 2 * view.shows_once(box)
    for child in view.children(box):
        if not isinstance(child, Box) or child not in view.opened:
            yield [child], frames
        elif child.kind == "body":
            yield list(view.items(child)), frames
        else:
            inner = _blocks(view, child, inside)
            yield from ((block, frames) for block, _ in itertools.islice(inner, 1))
            yield from inner
        frames = inside
