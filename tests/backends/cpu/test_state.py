"""Streams of compiled models, and the state buffer of exported C."""

import numpy as np
import pytest

import mir

from .support import Cases
from .test_export import run_exported_steps

STEPS = [{"x0": np.float32([number])} for number in (1, 2, 3, 4)]
EXPECTED = [[[8, 9, 1], [1], [5]], [[9, 1, 2], [3], [-5]], [[1, 2, 3], [6], [5]], [[2, 3, 4], [10], [-5]]]


@pytest.fixture(scope="module")
def graph():
    """A sliding window, a running total, and two states that swap."""
    c = Cases()
    x = c.input(1)
    window = c.Concat(
        c.Slice(c.ReadState(np.float32([7, 8, 9]), state="window"), [1], [3], [1], axes=(0,)), x, axis=0
    )
    total = c.Add(c.ReadState(np.float32([0]), state="total"), x)
    left, right = (c.ReadState(np.int8([number]), state=str(number)) for number in (5, -5))
    for name, value in {"window": window, "total": total, "5": right, "-5": left}.items():
        c.WriteState(value, state=name)
    c.check(window, total, c.Identity(left))
    return c.graph


def listed(results):
    return [[array.tolist() for array in outputs.values()] for outputs in results]


def test_a_stream_carries_state_and_a_plain_call_does_not(graph):
    model = mir.compile(graph)
    stream = model.stream()
    assert listed(map(stream, STEPS)) == EXPECTED
    stream.reset()
    assert listed([stream(STEPS[0]), model(STEPS[0]), model(STEPS[0])]) == EXPECTED[:1] * 3
    assert not any(step.fallback for step in model.profile(STEPS[0]))


def test_exported_c_keeps_state_in_its_buffer(graph, tmp_path):
    mir.save(graph, tmp_path / "net.c")
    assert listed(run_exported_steps(tmp_path, graph, STEPS, ["-O2"])) == EXPECTED


def test_a_model_without_state_has_no_state_parameter(tmp_path):
    c = Cases()
    c.check(c.Neg(c.input(2)))
    mir.save(c.graph, tmp_path / "net.c")
    header = (tmp_path / "net.h").read_text()
    assert "int net_run(const float *input0, float *output0, void *arena);" in header
    assert "state" not in header.lower()
