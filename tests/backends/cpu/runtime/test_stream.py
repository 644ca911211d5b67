"""Caches that grow in place. The reference is the plain call, which copies them, and the interpreter."""

import numpy as np
import pytest

import mir
from tests.support.checks import assert_close

from ..support import Cases, assert_agrees

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

TABLE = np.random.default_rng(0).standard_normal((9, 8), np.float32)
MODEL = """graph g(%ids: int64[B, T], %ends: int64[B], %count: float32[1],
                   %past.key: float32[B, 2, P, 4], %past.value: float32[B, 2, P, 4], %table: float32[9, 8]) {
  %heads = Constant(data=int64[4]{0, 0, 2, 4})
  %two = Constant(data=int64[]{2})
  %rows = Gather(%table, %ids)
  %split = Reshape(%rows, %heads, zero_copies=True)
  %x = Transpose(%split, permutation=(0, 2, 1, 3))
  %present.key = Concat(%past.key, %x, axis=2)
  %shape = Shape(%present.key)
  %total = Gather(%shape, %two)
  %present.value = UpdateCache(%past.value, %x, %ends, %total)
  %y = Attention(%x, %present.key, %present.value)
  %next = Add(%count, %count)
  return %y, %present.key, %present.value, %next }"""
PAIRS = {"past.key": "present.key", "past.value": "present.value", "count": "next"}


@pytest.fixture(scope="module")
def compiled():
    return mir.compile(mir.parse(MODEL), threads=2)


def steps(lengths, lag=0):
    """`lag` makes the second sample write over its last entries, as a padded one does."""
    rng, position = np.random.default_rng(1), 0
    for length in lengths:
        ends = np.array([position, max(position - lag, 0)])
        yield {"ids": rng.integers(0, 9, (2, length)), "ends": ends, "table": TABLE}
        position += length


@pytest.mark.parametrize("lag", [0, 2])
def test_a_stream_equals_the_plain_calls(compiled, lag):
    stream, reference = compiled.stream(PAIRS), mir.compile(compiled.graph, "interpreter").stream(PAIRS)
    state = reference.initial_state(next(steps([1])))
    for feeds in steps([5, 1, 1, 260, 1, 2, 300, 1], lag):
        plain = compiled(feeds | state)
        state = {name: plain[output] for name, output in PAIRS.items()}
        assert_close(stream(feeds), {"y": plain["y"]}, tolerance=0)
        assert_close(plain["y"], reference(feeds)["y"])
        assert_close({name: stream.state[name] for name in state}, state, tolerance=0)


def test_a_cache_stays_where_it_is(compiled):
    stream, addresses = compiled.stream(PAIRS), set()
    for feeds in steps([3, 1, 1, 7]):
        assert not any(step.fallback for step in stream.profile(feeds))
        stream(feeds)
        addresses.add(tuple(stream.held()[name].ctypes.data for name in ("past.key", "past.value")))
    assert len(addresses) == 1


def test_a_step_that_fails_or_is_taken_back_leaves_no_trace(compiled):
    stream, (first, second, third) = compiled.stream(PAIRS), steps([3, 1, 1])
    stream(first)
    saved = stream.state
    for wrong in ({"ids": second["ids"] + 9}, {"ends": second["ends"] + 1}, {"ids": [[1]], "ends": [3]}):
        with pytest.raises(mir.MirError):
            stream(second | wrong)
        assert_close(stream.state, saved, tolerance=0)
    expected = [stream(second), stream(third)]
    stream.state = saved
    assert_close([stream(second), stream(third)], expected, tolerance=0)
    with pytest.raises(mir.MirError, match=r"past\.key, past\.value, count"):
        stream.state = {"count": saved["count"]}


def test_a_cache_that_is_not_paired_is_fed(compiled):
    stream, (first, second) = compiled.stream({"past.key": "present.key"}), steps([3, 1])
    others = {"count": [1.0], "past.value": np.zeros((2, 2, 0, 4), np.float32)}
    others["past.value"] = stream(first | others)["present.value"]
    assert stream(second | others)["present.value"].shape == stream.state["past.key"].shape == (2, 2, 4, 4)


def test_a_cache_is_not_read_past_an_axis_that_did_not_grow():
    graph = mir.parse("""graph g(%x: float32[1], %a: float32[P], %b: float32[Q, P]) {
      %next_a = Concat(%a, %x, axis=0)
      %next_b = Concat(%b, %b, axis=0)
      return %next_a, %next_b }""")
    stream = mir.compile(graph).stream({"a": "next_a", "b": "next_b"})
    stream.state = {"a": np.ones(2, np.float32), "b": np.ones((1, 2), np.float32)}
    stream({"x": [1]})
    with pytest.raises(mir.MirError, match="P is 3"):
        stream({"x": [1]})


def test_every_part_of_a_growing_concat_is_rescaled():
    c, scheme = Cases(), mir.Quantization("int8", 0.05, 3)
    parts = c.quantized("P"), c.quantized(2), c.quantized(5, scale=0.1)
    c.check(c.Concat(*parts, axis=0, quantization=scheme))
    assert_agrees(mir.compile(c.graph), c.feeds(P=2))
