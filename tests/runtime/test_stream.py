import pickle

import numpy as np
import pytest

import mir
from mir import ops
from mir.graph.states import expose_states

BACKENDS = ["interpreter", "cpu"]


def running_sum():
    g = mir.Graph()
    total = g.add(ops.ReadState(g.constant([10, 20], "float32"), state="total"))
    y = g.add(ops.Add(g.input("x", "float32", (2,)), total))
    g.add(ops.WriteState(y, state="total"))
    g.output(y, "y")
    return g


def steps(stream, count, name="y"):
    return [stream({"x": np.float32([1, 2])})[name].tolist() for _ in range(count)]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_stream_carries_the_state_and_a_plain_call_does_not(backend):
    compiled = mir.compile(running_sum(), backend)
    stream = compiled.stream()
    assert steps(stream, 3) == [[11, 22], [12, 24], [13, 26]]
    assert steps(compiled, 2) == [[11, 22], [11, 22]]
    assert steps(compiled.stream(), 1) == [[11, 22]]
    assert stream.state["total"].tolist() == [13, 26]
    stream.reset()
    assert steps(stream, 1) == [[11, 22]]


def test_neither_a_failed_step_nor_a_changed_result_touches_the_state():
    stream = mir.compile(running_sum(), "interpreter").stream()
    stream({"x": np.float32([1, 2])})["y"][:] = 0
    with pytest.raises(mir.MirError):
        stream({"x": np.float32([1, 2, 3])})
    assert steps(stream, 1) == [[12, 24]]


def test_state_survives_saving_copying_and_optimising(tmp_path):
    mir.save(running_sum(), tmp_path / "m.mir")
    graph = mir.optimize(pickle.loads(pickle.dumps(mir.load(tmp_path / "m.mir"))))
    assert [each.name for each in graph.states] == ["total"]
    assert [value.name for value in graph.inputs + graph.outputs] == ["x", "y"]
    assert steps(mir.compile(graph, "interpreter").stream(), 2) == [[11, 22], [12, 24]]


@pytest.mark.parametrize("backend", BACKENDS)
def test_states_that_swap_and_share_names_with_tensors(backend):
    g = mir.parse("""graph g(%x: float32[2]) {
      %b = ReadState(float32[2]{1, 1}, state="x")
      %c = ReadState(float32[2]{5, 5}, state="b")
      %unused = WriteState(%c, state="x")
      %also_unused = WriteState(%b, state="b")
      %y = Mul(%x, %b)
      return %y }""")
    assert steps(mir.compile(g, backend).stream(), 3) == [[1, 2], [5, 10], [1, 2]]
    exposed, pairs = expose_states(g)
    exposed.verify()
    assert pairs == {"x_": "x_.next", "b": "b.next"}


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_cache_is_paired_by_name_and_starts_empty(backend):
    g = mir.Graph()
    x, past = g.input("x", "float32", ("N", "T")), g.input("past_key_values.0.key", "float32", ("N", "P"))
    present = g.output(g.add(ops.Concat(past, x, axis=1)), "present.0.key")
    g.output(g.add(ops.ReduceSum(present, axes=(1,))), "y")
    stream = mir.compile(g, backend).stream()
    results = [stream({"x": np.ones((2, length), np.float32)}) for length in (3, 1, 1)]
    assert [list(each) for each in results] == [["y"]] * 3
    assert [each["y"].tolist() for each in results] == [[3, 3], [4, 4], [5, 5]]
    with pytest.raises(mir.MirError, match="feeds itself"):
        stream({"x": np.ones((2, 1), np.float32), past.name: np.ones((2, 1), np.float32)})


def test_a_paired_input_starts_at_real_zero():
    scheme = mir.Quantization("int8", 0.5, -7)
    g = mir.Graph()
    x, held = (g.input(name, "int8", ("N",), quantization=scheme) for name in ("x", "held"))
    g.output(g.add(ops.Identity(held)), "y")
    g.output(x, "next")
    stream = mir.compile(g, "interpreter").stream(state={"held": "next"})
    assert [stream({"x": np.int8([3, 4])})["y"].tolist() for _ in range(2)] == [[-7, -7], [3, 4]]
    with pytest.raises(mir.MirError, match="the outputs are: y, next"):
        mir.compile(g, "interpreter").stream(state={"held": "nxet"})


def test_a_state_keeps_its_type():
    g = mir.Graph()
    g.add(ops.ReadState(g.constant([0, 0], "float32"), state="s"))
    g.add(ops.WriteState(g.input("x", "float32", (3,)), state="s"))
    with pytest.raises(mir.MirError, match=r"writes float32\[3\] to the state 's'"):
        g.verify()


@pytest.mark.parametrize("backend", BACKENDS)
def test_only_a_cross_attentions_cache_outlasts_an_empty_update(backend):
    """Optimum's merged decoders give that cache in the first step alone."""
    g = mir.Graph()
    x = g.input("x", "float32", (1, "T"))
    for kind in ("encoder", "decoder"):
        past = g.input(f"past_key_values.0.{kind}.key", "float32", (1, kind))
        g.output(g.add(ops.Identity(past)), kind)
        g.output(g.add(ops.Identity(x)), f"present.0.{kind}.key")
    stream = mir.compile(g, backend).stream()
    *_, last = (stream({"x": np.full((1, length), 7, np.float32)}) for length in (2, 0, 0))
    assert (last["encoder"].tolist(), last["decoder"].tolist()) == ([[7, 7]], [[]])
