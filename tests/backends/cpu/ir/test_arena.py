import itertools

from hypothesis import given
from hypothesis import strategies as st

from mir.backends.cpu.ir.arena import Lifetimes
from mir.backends.cpu.ir.views import FLOAT, Buffer


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), st.integers(0, 999)), max_size=14))
def test_buffers_alive_together_never_overlap(spans):
    buffers = {Buffer(FLOAT, size): (min(a, b), max(a, b)) for a, b, size in spans}
    touched = [[buffer for buffer, ends in buffers.items() if step in ends] for step in range(10)]
    offsets, total = Lifetimes(touched, buffers).place({buffer: buffer.size for buffer in buffers})
    for step in range(10):
        alive = sorted(
            (offsets[b], b.size) for b, (first, last) in buffers.items() if first <= step <= last and b.size
        )
        assert all(
            start + size <= after for (start, size), (after, _) in itertools.pairwise([*alive, (total, 0)])
        )


def test_a_chain_needs_only_its_largest_pair():
    chain = [Buffer(FLOAT, 64 * size) for size in (3, 10, 2, 9, 4, 8)]
    _, total = Lifetimes(list(itertools.pairwise(chain)), chain).place({b: b.size for b in chain})
    assert total == 64 * 13
