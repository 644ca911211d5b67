"""The arena of exported C. Unlike a compiled model's, it lets a result overwrite what it is made from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from mir.base.errors import MirError
from mir.symbolic.dim import evaluate

from ..ir.arena import Lifetimes
from ..ir.views import Buffer

Leads = Mapping[tuple[Buffer, Buffer], int]
"""For a result and an operand that dies as it is made: how many bytes before it the result must start."""

_MOST_PAIRS = 200_000
"""Of buffers that are alive together. With more, the plain plan is taken, whose time is linear."""
_REPAIRS = 60
"""How often, over all orders, a plan is retried with its outermost buffer placed first."""
_MOST_BYTES = 2**31 - 1
"""The kernels hold sizes and offsets in int32."""


def check_size(what: str, size: int) -> None:
    if size > _MOST_BYTES:
        raise MirError(
            f"{what} takes {size:,} bytes, but exported C is limited to 2 GiB. Use smaller shapes."
        )


def bytes_of(buffer: Buffer) -> int:
    return evaluate(buffer.size, {}) * buffer.dtype.itemsize


def place(lifetimes: Lifetimes, leads: Leads, alignment: int) -> tuple[dict[Buffer, int], int]:
    """The offset of each buffer, and the arena's size: the best of several greedy plans."""
    best = lifetimes.place({buffer: bytes_of(buffer) for buffer in lifetimes.spans})
    if (neighbours := _neighbours(lifetimes.spans)) is None:
        return best
    planner = _Planner(neighbours, leads, alignment)
    by_birth = list(lifetimes.spans)
    by_size = sorted(by_birth, key=bytes_of, reverse=True)
    repairs = min(_REPAIRS, _MOST_PAIRS // (sum(map(len, neighbours.values())) + 1))
    for order, from_top in (
        (by_birth, True),
        (by_birth[::-1], False),
        (by_size, True),
        (by_size[::-1], False),
        (by_size, False),
    ):
        for _ in range(repairs // 4 + 1):
            offsets, size, outermost = planner.fit(order, from_top)
            best = min(best, (offsets, size), key=lambda plan: plan[1])
            # The buffer that sticks out gets to choose before the others.
            order = [*outermost, *(buffer for buffer in order if buffer not in outermost)]
    return best


def _neighbours(spans: Mapping[Buffer, tuple[int, int]]) -> dict[Buffer, list[Buffer]] | None:
    neighbours: dict[Buffer, list[Buffer]] = {}
    alive: list[Buffer] = []
    pairs = 0
    for buffer, (birth, _) in spans.items():
        alive = [other for other in alive if spans[other][1] >= birth]
        if (pairs := pairs + len(alive)) > _MOST_PAIRS:
            return None
        neighbours[buffer] = alive.copy()
        for other in alive:
            neighbours[other].append(buffer)
        alive.append(buffer)
    return neighbours


class _Planner:
    def __init__(self, neighbours: Mapping[Buffer, Sequence[Buffer]], leads: Leads, alignment: int) -> None:
        self.neighbours = neighbours
        self.sizes = {buffer: -(-bytes_of(buffer) // alignment) * alignment for buffer in neighbours}
        self.leads = {pair: -(-lead // alignment) * alignment for pair, lead in leads.items()}

    def fit(self, order: Sequence[Buffer], from_top: bool) -> tuple[dict[Buffer, int], int, list[Buffer]]:
        """Puts each buffer as near to one end as it can go. Also gives the one that ends farthest from it."""
        sizes = self.sizes

        def gap(near: Buffer, far: Buffer) -> int:
            """The least difference between their distances from that end."""
            if from_top:
                return min(self.leads.get((far, near), sizes[far]), sizes[far]) + sizes[near] - sizes[far]
            return min(self.leads.get((near, far), sizes[near]), sizes[near])

        distances: dict[Buffer, int] = {}
        for buffer in order:
            placed = ((other, distances[other]) for other in self.neighbours[buffer] if other in distances)
            distance = 0
            for start, end in sorted(
                (at - gap(buffer, other), at + gap(other, buffer)) for other, at in placed
            ):
                if start < distance < end:
                    distance = end
            distances[buffer] = distance
        ends = {buffer: distance + sizes[buffer] for buffer, distance in distances.items()}
        size = max(ends.values(), default=0)
        offsets = {buffer: size - end for buffer, end in ends.items()} if from_top else distances
        return offsets, size, [buffer for buffer, end in ends.items() if end == size][:1]
