"""The memory plan: buffers whose lifetimes do not overlap share the bytes of one arena."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Collection, Mapping, Sequence

from .views import ALIGNMENT, Buffer


class Lifetimes:
    """When each buffer is first and last touched. It serves for any sizes."""

    def __init__(self, touched: Sequence[Sequence[Buffer]], planned: Collection[Buffer]) -> None:
        first: dict[Buffer, int] = {}
        last: dict[Buffer, int] = {}
        for position, buffers in enumerate(touched):
            for buffer in buffers:
                if buffer in planned:
                    first.setdefault(buffer, position)
                    last[buffer] = position
        self.spans = {buffer: (start, last[buffer]) for buffer, start in first.items()}

    def place(self, sizes: Mapping[Buffer, int]) -> tuple[dict[Buffer, int], int]:
        """The offset of each buffer, and the arena's size, in bytes.

        Buffers are placed in order of birth, each at the end of the arena that its predecessor
        is not at. A chain of layers then needs only its largest pair of neighbours.
        """
        rounded = {buffer: -(-sizes[buffer] // ALIGNMENT) * ALIGNMENT for buffer in self.spans}
        limit = self._peak(rounded)
        offsets: dict[Buffer, int] = {}
        live: list[tuple[int, int, int]] = []  # start, end and last use, by address
        total = 0
        for buffer, (birth, death) in self.spans.items():
            live = [block for block in live if block[2] >= birth]
            offset = offsets[buffer] = _fit(live, rounded[buffer], limit)
            bisect.insort(live, (offset, offset + rounded[buffer], death))
            total = max(total, offset + rounded[buffer])
        return offsets, total

    def _peak(self, sizes: Mapping[Buffer, int]) -> int:
        """The most bytes alive at once, which no plan can beat."""
        changes = [(birth, sizes[buffer]) for buffer, (birth, _) in self.spans.items()]
        changes += [(death + 1, -sizes[buffer]) for buffer, (_, death) in self.spans.items()]
        peak = alive = 0
        for _, change in sorted(changes):
            alive += change
            peak = max(peak, alive)
        return peak


def _fit(live: Sequence[tuple[int, int, int]], size: int, limit: int) -> int:
    """The bottom of the arena if that is free, else the top, else the tightest gap, else beyond."""
    top = live[-1][1] if live else 0
    if not live or live[0][0] >= size:
        return 0
    if top + size <= limit:
        return limit - size
    gaps = [(after[0] - before[1], before[1]) for before, after in itertools.pairwise(live)]
    return min((gap for gap in gaps if gap[0] >= size), default=(0, top))[1]
