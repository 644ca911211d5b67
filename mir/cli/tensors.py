"""Lists of a model's tensors, in which the many of an attention cache take one line."""

import re
from collections.abc import Collection, Iterable, Sequence

from mir.graph.graph import Graph
from mir.runtime.cache_names import cache_pairs

_FEWEST_SUMMED = 3


def cache_names(graph: Graph) -> set[str]:
    return {name for pair in cache_pairs(graph).items() for name in pair}


def summed_up(rows: Iterable[Sequence[object]], caches: Collection[str]) -> list[Sequence[object]]:
    """Each row is a name and its description. Caches that are described alike share a line."""
    groups: dict[object, list[Sequence[object]]] = {}
    for row in rows:
        groups.setdefault(tuple(map(str, row[1:])) if row[0] in caches else row[0], []).append(row)
    lines: list[Sequence[object]] = []
    for group in groups.values():
        if len(group) < _FEWEST_SUMMED:
            lines += group
        else:
            stem = re.split(r"\d", str(group[0][0]), maxsplit=1)[0]
            lines.append((f"{stem}* ({len(group)} cache tensors)", *group[0][1:]))
    return lines
