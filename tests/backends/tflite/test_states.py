"""Streams against LiteRT, which keeps variables and state tensors between invocations."""

import pytest

import mir
from tests.support.checks import assert_close
from tests.support.models import shared_model

from .cases import build_case
from .oracle import litert, random_feeds, step

STATEFUL = [
    "bidirectional_lstm-True",
    "lstm_steps_that_share_their_state-4",
    "rnn_steps",
    "sequence_lstm-float-norm+projection-False",
    "sequence_lstm-int8-plain-True",
    "sequence_rnn-False",
    "streaming_convolution",
    "svdf_steps-int8",
    "variable",
]


def assert_streams_like_litert(graph, content, backend, frames=40):
    interpreter, stream = litert(content), mir.compile(graph, backend).stream()
    for frame in range(frames):
        feeds = random_feeds(graph, frame)
        actual = stream(feeds)
        for name, expected in step(interpreter, feeds).items():
            assert_close(actual[name], expected, 1e-4, f"{name} in frame {frame}")


@pytest.mark.frameworks
@pytest.mark.parametrize("name", STATEFUL)
def test_each_kind_of_state_carries_over(name, tmp_path):
    model = build_case(name)
    assert_streams_like_litert(mir.load(model.save(tmp_path)), model.to_bytes(), "interpreter", frames=6)


@pytest.mark.frameworks
@pytest.mark.parametrize("backend", ["interpreter", "cpu"])
@pytest.mark.parametrize("name", ["streaming_convolution", "trained_lstm_int8"])
def test_int8_streams_are_exact_through_a_mir_file(name, backend, tmp_path):
    path = build_case(name).save(tmp_path) if name in STATEFUL else shared_model(f"tflite/{name}.tflite")
    mir.save(mir.load(path), tmp_path / "model.mir")
    assert_streams_like_litert(mir.load(tmp_path / "model.mir"), path.read_bytes(), backend)


def test_states_have_their_names_and_types(tmp_path):
    (state,) = mir.load(build_case("streaming_convolution").save(tmp_path)).states
    assert (state.name, str(state.read.type)) == ("frames", "int8[1, 3, 1, 4]")
    assert (state.initial.constant == -7).all()


def test_a_variable_that_is_only_initialised_is_a_constant(tmp_path):
    model = build_case("streaming_convolution")
    assign = model.code_index("ASSIGN_VARIABLE")
    model.main.table.operators = [each for each in model.main.table.operators if each.opcodeIndex != assign]
    assert mir.load(model.save(tmp_path)).states == ()
