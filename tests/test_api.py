"""Slips in calling the top-level functions get a message."""

import pytest

import mir
from mir.demo import MODEL


@pytest.mark.parametrize(
    "call",
    [mir.compile, mir.optimize, mir.extract, lambda g: mir.run(g, {}), lambda g: mir.save(g, mir.Graph())],
)
def test_a_path_is_no_graph(call):
    with pytest.raises(mir.MirError, match=r"expected a Graph, but got a str\. `mir\.load`"):
        call(str(MODEL))


def test_a_name_that_is_too_long_for_the_file_system(tmp_path):
    path = tmp_path / f"{'x' * 300}.onnx"
    with pytest.raises(mir.MirError, match="too long"):
        mir.load(path)
    with pytest.raises(mir.MirError, match="too long"):
        mir.save(mir.load(MODEL), path)


def test_a_string_in_shapes_means_what_it_does_on_the_command_line():
    batch, channels, _, _ = mir.load(MODEL, shapes={"image": ("2*K", "1", 8, 8)}).inputs[0].shape
    assert (batch.evaluate({"K": 3}), channels) == (6, 1)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: mir.load(MODEL, shapes=(1, 1, 8, 8)), "a dict of input name"),
        (lambda: mir.load(MODEL, shapes={"image": ("?", 1, "?", 8)}), "is not a size"),
        (lambda: mir.load(MODEL, shapes={"image": "NCHW"}), "is not a shape"),
        (lambda: mir.load(MODEL, weights={}), "expected a path"),
        (lambda: mir.save(mir.Graph(), None), "expected a path"),
        (lambda: mir.compile(mir.Graph(), "interpreter", threads=1.5), "whole"),
    ],
)
def test_arguments_of_the_wrong_kind(call, cause):
    with pytest.raises(mir.MirError, match=cause):
        call()
