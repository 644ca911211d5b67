"""The tools on models that carry state from step to step."""

import numpy as np
import pytest

import mir
from mir import ops
from mir.graph.states import expose_states
from tests.debug.faults import anonymous, running_sum, without_state
from tests.support.models import shared_model


def as_input_and_output(graph):
    return anonymous(expose_states(graph)[0])


@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.parametrize("form", [mir.Graph.copy, as_input_and_output])
def test_equal_models_agree_for_several_steps(form, isolate):
    for a, b in ((running_sum(0.5, 1), form(running_sum(0.5, 1))), (form(running_sum()), running_sum())):
        assert "No difference in 8 steps" in str(mir.compare(a, b, isolate=isolate))


@pytest.mark.parametrize("form", [mir.Graph.copy, as_input_and_output])
def test_a_wrong_update_is_named(form):
    assert "Mul 'decay'" in str(mir.compare(running_sum(), form(running_sum(0.9))))


def test_a_wrong_initial_value_is_a_difference():
    assert mir.compare(running_sum(), running_sum(start=1)).first.op == "Add 'sum'"


def test_a_lost_state_is_reported():
    comparison = mir.compare(running_sum(), without_state(running_sum()))
    assert not comparison.agrees and comparison.to_json()["step"] == 2
    assert "B has lost state: A carries 'total'" in str(comparison)
    assert "A has lost state" in str(mir.compare(without_state(running_sum()), running_sum(), steps=1))


def test_frames_are_fed_one_a_step():
    frames = np.float32([[0] * 4, [0] * 4, [1] * 4, [1] * 4])
    assert "In step 3 of 4" in str(mir.compare(running_sum(), running_sum(0.9), feeds={"x": frames}))


def test_the_compiled_back_end_is_held_to_the_interpreter():
    assert mir.compare(running_sum(0.5), against="cpu", steps=3).agrees


@pytest.mark.frameworks
def test_litert_keeps_its_own_state():
    from mir.debug.compare.run import Model

    path = shared_model("tflite/trained_lstm_int8.tflite")
    assert "No difference in 8 steps" in str(mir.compare(path, against="litert"))
    assert not mir.compare(Model(without_state(mir.load(path)), path), against="litert", steps=2).agrees


def test_a_part_keeps_the_state_that_it_reads():
    stream = mir.compile(mir.extract(running_sum(0.5), outputs=["y"]), "interpreter").stream()
    assert [stream({"x": [2] * 4})["y"][0] for _ in range(3)] == [2, 3, 3.5]


def test_a_cut_at_a_state_makes_it_an_input():
    graph = running_sum()
    part = mir.extract(graph, inputs=[graph.states[0].read.name])
    assert not part.states and len(part.inputs) == 2


def test_diff_shows_a_lost_state_and_a_changed_start():
    assert "- WriteState" in str(mir.diff(running_sum(), without_state(running_sum())))
    assert "[0. 0. 0. 0.] -> [1. 1. 1. 1.]" in str(mir.diff(running_sum(), running_sum(start=1)))


def test_a_reduced_case_has_the_state_of_its_step_as_an_input():
    reduction = mir.reduce(running_sum(0.9), reference=running_sum())
    assert [op.label for op in reduction.graph.operations if not isinstance(op, ops.Constant)] == [
        "Mul 'decay'"
    ]


def test_a_failure_that_needs_the_state_keeps_it():
    def fails(graph, _):
        return any(state.update is not state.read for state in graph.states)

    kinds = {op.type_name for op in mir.reduce(running_sum(), fails).graph.operations}
    assert {"ReadState", "WriteState"} <= kinds
