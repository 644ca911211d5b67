"""Stages, threads, processes and mistakes."""

import multiprocessing
import os
import pickle
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import mir
from mir.backends.cpu.runtime import library, stage
from tests.support.checks import assert_close

from .support import Cases, assert_agrees


@pytest.fixture(scope="module")
def layer():
    c = Cases()
    hidden = c.FullyConnected(c.input("N", 64), c.weights(256, 64))
    c.graph.rename(hidden, "hidden")
    c.check(c.Tanh(hidden))
    return c, mir.compile(c.graph, threads=2)


def test_sizes_that_depend_on_data_split_the_graph_into_stages():
    c = Cases()
    found = c.NonZero(c.Greater(c.input(4, 9), c.input()))
    c.check(c.Sqrt(c.Cast(found, dtype="float32")), c.Neg(c.Cast(c.input(3), dtype="float8_e5m2")))
    compiled = mir.compile(c.graph)
    for threshold in (0, 1, 99):
        feeds = c.feeds() | {"x1": np.float32(threshold)}
        assert_agrees(compiled, feeds, all_compiled=False)
        left = {step.op_types[0] for step in compiled.profile(feeds) if step.fallback}
        assert left == {"Cast", "Neg"}


def test_a_scatter_of_nothing_stays_compiled():
    c = Cases()
    x = c.input(6)
    found = c.Transpose(c.NonZero(c.Greater(x, c.input())), permutation=(1, 0))
    c.check(c.ScatterND(x, found, c.Neg(c.GatherND(x, found))))
    compiled = mir.compile(c.graph)
    for threshold in (0, 99):
        feeds = c.feeds() | {"x1": np.float32(threshold)}
        assert_agrees(compiled, feeds)


def test_bad_data_gets_the_interpreters_message():
    c = Cases()
    index, divisor = c.data([1], "int64"), c.data([2], "int64")
    c.check(c.Gather(c.weights(3, 2), index), c.Div(index, divisor))
    compiled = mir.compile(c.graph)
    for bad in ({"x0": np.array([3])}, {"x0": np.array([-(2**40)])}, {"x1": np.array([0])}):
        with pytest.raises(mir.MirError) as expected:
            mir.run(c.graph, c.feeds() | bad)
        with pytest.raises(mir.MirError) as actual:
            compiled(c.feeds() | bad)
        assert str(actual.value) == str(expected.value)


@pytest.mark.parametrize(
    "build",
    [
        lambda c: c.ReduceSum(c.Neg(c.Broadcast(c.input(1), [2**30, 2**30, 4])), reduce_all=True),
        lambda c: c.Pad(c.input(4), [2**40], [0], mode="reflect"),
        lambda c: c.MaxPool1D(c.input(1, 2, "L"), window_size=(2**40,), padding="same_upper"),
    ],
)
def test_huge_sizes_are_refused_as_the_interpreter_refuses_them(build):
    c = Cases()
    c.check(build(c))
    with pytest.raises(mir.MirError):
        mir.compile(c.graph)(c.feeds(L=3))


def test_unknown_ops_are_listed_at_once():
    c = Cases()
    c.check(c.Foreign(c.Foreign(c.input(2), op_type="First"), op_type="Second"))
    with pytest.raises(mir.MirError, match="(?s)First.*Second"):
        mir.compile(c.graph)


def test_inputs_may_be_empty_strided_or_unaligned(layer):
    c, compiled = layer
    x = c.feeds(N=6)["x0"]
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for given in (x[:0], x[::-2], np.asfortranarray(x), unaligned):
        assert_agrees(compiled, {"x0": given})
    with pytest.raises(mir.MirError, match="must have shape"):
        compiled({"x0": x[:, :5]})


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_empty_inputs_run_as_compiled_code():
    c = Cases()
    x = c.input(2, "L")
    c.check(c.Neg(c.input("N")), c.ReduceSum(x, axes=(1,)), c.MatMul(x, c.input("L", 3)), c.Softmax(x))
    compiled = mir.compile(c.graph)
    for rows, length in ((2, 3), (2, 0), (5, 0), (0, 0)):
        assert_agrees(compiled, c.feeds(N=rows, L=length))


def test_falling_back_warns_once_and_names_the_input(monkeypatch):
    monkeypatch.setattr(stage, "MOST_TASKS", 1)
    c = Cases()
    c.check(c.Neg(c.input(3)), c.Abs(c.input("L")))
    compiled = mir.compile(c.graph)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for length in (3, 20000, 30000):
            assert_agrees(compiled, c.feeds(L=length), all_compiled=False)
    (warning,) = caught
    assert "input 'x1' of shape (20000,)," in str(warning.message) and "x0" not in str(warning.message)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_long_step_returns_to_python_for_signals_and_then_goes_on(threads, monkeypatch):
    c = Cases()
    c.check(c.Pow(c.input("N", 1), c.input("L")))
    compiled = mir.compile(c.graph, threads=threads)
    run, pauses = compiled._runtime.run, []

    def watched(*arguments):
        status = run(*arguments)
        pauses.extend([tuple(arguments[-1])] * (status == library.PAUSED))
        return status

    monkeypatch.setattr(compiled._runtime, "run", watched)
    for rows in (2000, 4000, 8000, 16_000, 32_000):
        feeds = {"x0": np.linspace(1, 2, rows, dtype="f")[:, None], "x1": np.linspace(0, 1, 8192, dtype="f")}
        (result,) = compiled(feeds).values()
        assert_close(result[:, ::500], feeds["x0"] ** feeds["x1"][::500])
        if pauses:
            break
    step, *tasks_left = pauses[0]
    assert step == 0 and any(tasks_left)


def test_inner_tensors_can_be_asked_for(layer):
    c, compiled = layer
    feeds = c.feeds(N=3)
    assert_close(compiled(feeds, ["hidden"]), mir.run(c.graph, feeds, ["hidden"]))


def test_it_can_be_pickled(layer):
    c, compiled = layer
    assert_agrees(pickle.loads(pickle.dumps(compiled)), c.feeds(N=3))


def test_results_share_memory_with_nothing():
    c = Cases()
    x = c.input(4)
    y = c.Neg(x)
    c.check(y, c.Reshape(y, [2, 2]), c.Identity(x), c.Identity(c.weights(2)))
    compiled, feeds = mir.compile(c.graph), c.feeds()
    arrays = [*compiled(feeds).values(), *compiled(feeds).values(), *feeds.values()]
    assert all(array.flags.writeable for array in arrays)
    assert not any(np.shares_memory(a, b) for at, a in enumerate(arrays) for b in arrays[:at])


def test_threads_may_call_at_once_with_different_sizes(layer):
    c, compiled = layer
    all_feeds = [c.feeds(N=size) for size in range(1, 400, 7)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(compiled, all_feeds))
    assert_close(results, [mir.run(c.graph, feeds) for feeds in all_feeds])


def test_other_threads_run_during_a_call(layer, monkeypatch):
    """With no forced switches, the counter can only move while the C call has let go of the lock."""
    c, compiled = layer
    run, seen, ticks, stop = compiled._runtime.run, [], [0], threading.Event()

    def count():
        while not stop.wait(1e-4):
            ticks[0] += 1

    def watched(*arguments):
        before = ticks[0]
        status = run(*arguments)
        seen.append(ticks[0] - before)
        return status

    monkeypatch.setattr(compiled._runtime, "run", watched)
    counter, feeds = threading.Thread(target=count), c.feeds(N=20_000)
    counter.start()
    while max(seen, default=0) < 3 and len(seen) < 100:
        compiled(feeds)
    stop.set()
    counter.join()
    assert max(seen) >= 3


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_go_on_calling(layer):
    c, compiled = layer
    feeds = c.feeds(N=300)
    expected = compiled(feeds)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_close(compiled(feeds), expected)
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="needs Linux's list of threads")
def test_idle_threads_sleep(layer):
    c, _ = layer
    before = set(os.listdir("/proc/self/task"))
    mir.compile(c.graph, threads=5)(c.feeds(N=300))
    workers = [
        Path("/proc/self/task", name, "status") for name in set(os.listdir("/proc/self/task")) - before
    ]
    assert len(workers) == 4
    for _ in range(500):
        if all("(sleeping)" in worker.read_text() for worker in workers):
            return
        time.sleep(0.01)
    pytest.fail("a thread of the pool never went to sleep")


def test_one_build_serves_every_size(layer, monkeypatch):
    c, compiled = layer
    monkeypatch.setattr(library, "load_library", None)
    for size in range(1, 80):
        assert_agrees(compiled, c.feeds(N=size))


def test_repeated_calls_check_their_inputs_and_share_no_results(monkeypatch):
    c = Cases()
    c.check(c.Gather(c.Neg(c.input("N", 3)), c.input(2, dtype="int64")))
    compiled = mir.compile(c.graph)
    all_feeds = [
        c.feeds(N=rows) | {"x1": np.array([at % 3, -1])} for at, rows in enumerate([4] * 6 + [3] * 6)
    ]
    all_feeds[5]["x0"] = np.asfortranarray(all_feeds[5]["x0"])
    assert_close(list(map(compiled, all_feeds)), [mir.run(c.graph, feeds) for feeds in all_feeds])
    good = all_feeds[-1]
    for bad in (
        {"x1": np.array([3, 0])},
        {"x0": good["x0"].astype(float)},
        {"x0": good["x0"][:, :1]},
        {"x2": 0},
    ):
        for _ in range(4):
            compiled(good)
        with monkeypatch.context() as patch:
            patch.setattr(compiled, "run", None)
            assert_close(compiled(good), mir.run(c.graph, good))
        with pytest.raises(mir.MirError):
            compiled(good | bad)
