"""Wrapping a tall picture into columns, so that it fits a page."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping

from .boxes import Box, Item
from .view import View


def assign_columns(
    view: View, edges: Iterable[tuple[Item, Item]], heights: Mapping[Item, int], count: int
) -> dict[Item, int]:
    """Columns of similar height that end where few edges pass, and never inside a frame."""
    blocks = list(_blocks(view, view.root))
    place = {item: index for index, block in enumerate(blocks) for item in block}
    last_use: dict[Item, int] = {}
    for source, target in edges:
        last_use[source] = max(last_use.get(source, 0), place[target])
    changes = [0] * (len(blocks) + 1)
    for source, last in last_use.items():
        changes[place[source] + 1] += 1
        changes[last + 1] -= 1
    widths = list(itertools.accumulate(changes))
    tops = [0, *itertools.accumulate(sum(heights[item] for item in block) for block in blocks)]

    count = max(min(count, len(blocks)), 1)
    step = tops[-1] / count
    cuts = {
        min(range(1, len(blocks)), key=lambda at: abs(tops[at] / step - index) + 0.3 * widths[at])
        for index in range(1, count)
    }
    columns = list(itertools.accumulate(int(index in cuts) for index in range(len(blocks))))
    return {item: columns[index] for item, index in place.items()}


def _blocks(view: View, box: Box) -> Iterator[list[Item]]:
    for child in view.children(box):
        if not isinstance(child, Box) or child not in view.opened:
            yield [child]
        elif view.is_framed(child):
            yield list(view.items(child))
        else:
            yield from _blocks(view, child)
