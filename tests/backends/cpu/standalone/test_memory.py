import itertools

from hypothesis import given
from hypothesis import strategies as st

from mir.backends.cpu.ir.arena import Lifetimes
from mir.backends.cpu.ir.views import INT8, Buffer
from mir.backends.cpu.standalone.memory import place


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(1, 500), st.integers(0, 600)), min_size=1, max_size=9)
)
def test_buffers_overlap_only_as_far_as_their_leads_allow(specs):
    buffers = [Buffer(INT8, size) for _, size, _ in specs]
    touched = [
        [b for at, b in enumerate(buffers) if at <= step <= at + 1 + specs[at][0]] for step in range(12)
    ]
    leads = {
        (buffers[at + 1], buffers[at]): lead for at, (extra, _, lead) in enumerate(specs[:-1]) if not extra
    }
    offsets, total = place(Lifetimes(touched, buffers), leads, 8)
    assert all(0 <= offsets[b] <= total - b.size and offsets[b] % 8 == 0 for b in buffers)
    for a, b in (pair for alive in touched for pair in itertools.combinations(alive, 2)):
        low, high = sorted((a, b), key=lambda each: (offsets[each], each is a))
        assert offsets[high] - offsets[low] >= min(low.size, leads.get((low, high), low.size))
