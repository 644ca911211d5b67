"""The memory plan: buffers whose lifetimes do not overlap share the bytes of one arena."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Collection, Mapping, Sequence

from .views import ALIGNMENT, Buffer


class Lifetimes:
    """The first and the last step that touches each buffer. These do not depend on the sizes."""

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
        free = _FreeSpace()
        dying: list[tuple[int, int, int]] = []  # a heap of last uses, each with its offset and size
        total = 0
        for buffer, (birth, death) in self.spans.items():
            while dying and dying[0][0] < birth:
                free.release(*heapq.heappop(dying)[1:])
            size = rounded[buffer]
            offsets[buffer] = free.take(size, limit) if size else 0
            if size:
                heapq.heappush(dying, (death, offsets[buffer], size))
                total = max(total, offsets[buffer] + size)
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


class _FreeSpace:
    """The gaps between the buffers that are alive. All from `top` up is free."""

    def __init__(self) -> None:
        self.top = 0
        self._by_size: list[tuple[int, int]] = []  # each gap's size and start
        self._ends: dict[int, int] = {}
        self._starts: dict[int, int] = {}

    def take(self, size: int, limit: int) -> int:
        """The bottom of the arena if that is free, else the top, else the tightest gap, else beyond."""
        tightest = bisect.bisect_left(self._by_size, (size, 0))
        if self._ends.get(0, 0) >= size:
            start = 0
        elif self.top and self.top + size <= limit:
            self._add(self.top, limit - size)
            self.top = limit
            return limit - size
        elif tightest < len(self._by_size):
            start = self._by_size[tightest][1]
        else:
            self.top += size
            return self.top - size
        self._add(start + size, self._remove(start))
        return start

    def release(self, start: int, size: int) -> None:
        end = self._remove(start + size) if start + size in self._ends else start + size
        if start in self._starts:
            self._remove(start := self._starts[start])
        if end == self.top:
            self.top = start
        else:
            self._add(start, end)

    def _add(self, start: int, end: int) -> None:
        if start < end:
            self._ends[start], self._starts[end] = end, start
            bisect.insort(self._by_size, (end - start, start))

    def _remove(self, start: int) -> int:
        """Removes the gap that starts here, and returns its end."""
        end = self._ends.pop(start)
        del self._starts[end], self._by_size[bisect.bisect_left(self._by_size, (end - start, start))]
        return end
