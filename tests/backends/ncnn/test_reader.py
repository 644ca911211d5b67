"""The two files, the types of the inputs, and comparisons."""

import numpy as np
import pytest

import mir
from mir import ops
from tests.cli.support import succeed

from .nets import write_net

CONV = "Convolution 0=2 1=3 5=1 6=54"


def shapes_of(values):
    return [tuple(map(str, value.shape)) for value in values]


def test_weights_are_read_in_the_order_of_the_layers(tmp_path):
    path = write_net(tmp_path, "InnerProduct 0=1 1=1 2=3; Scale 0=1", [(3,)])
    halves = bytes.fromhex("476b3001") + np.array([1, 2, 3, 0], "<f2").tobytes()
    path.with_suffix(".bin").write_bytes(halves + np.array([10, -2], "<f4").tobytes())
    assert mir.run(mir.load(path), {"a": [[1, 10, 100]]})["y1"].tolist() == [[-662]]


@pytest.mark.parametrize(
    ("layers", "weights", "expected"),
    [
        (f"ReLU; {CONV}", "t54 r2", ("1", "3", "H", "W")),
        ("LSTM 0=1 1=20", "t20 t4 t4", ("1", "H", "5")),
        ("Embed 0=2 1=3 3=6", "t6", ("1", "W")),
        ("Sigmoid", "", ("1", "C", "H", "W")),
        ("Permute 0=20", "", ("1", "C", "D", "H", "W")),
    ],
)
def test_an_input_without_sizes_gets_symbols(tmp_path, layers, weights, expected):
    assert shapes_of(mir.load(write_net(tmp_path, layers, [()], weights)).inputs) == [expected]


def test_an_input_takes_its_sizes_from_a_hint_or_from_the_user(tmp_path):
    path = write_net(tmp_path, "ReLU", [()])
    assert mir.load(path, shapes={"a": (1, 7)}).inputs[0].shape == (1, 7)
    with pytest.raises(mir.MirError, match="needs a batch and 1 to 4 more dims"):
        mir.load(path, shapes={"a": (7,)})
    path.write_text(path.read_text().replace("0 1 a", "0 1 a -23330=4,3,5,6,7"))
    assert mir.load(path).inputs[0].shape == (1, 7, 6, 5)


def test_a_size_on_which_a_layers_meaning_depends_is_a_constraint(tmp_path):
    """ncnn adds a vector along the rows of a matrix, unless it is as long as a column."""
    graph = mir.load(write_net(tmp_path, "BinaryOp", [(-1, 3), (3,)]))
    assert mir.run(graph, {"a": np.zeros((1, 2, 3), "f4"), "b": [[1, 2, 3]]})["y0"].tolist() == [
        [[1, 2, 3]] * 2
    ]
    with pytest.raises(mir.MirError, match="BinaryOp 'layer0' needs"):
        mir.run(graph, {"a": np.zeros((1, 3, 3), "f4"), "b": [[1, 2, 3]]})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("7767517", "7767518", "neither an ncnn nor a pnnx graph"),
        ("2 2\n", "3 2\n", "announces 3 layers, but 2 follow"),
        ("1 1 a y0", "1 1 z y0", "line 4: no layer before Convolution 'layer0' makes the blob 'z'"),
        ("1 1 a y0", "1 1 a a", "line 4: the blob 'a' is made twice"),
        ("5=1", "5", "line 4: expected a parameter"),
        ("5=1", "5=1x", "line 4: '1x' is not a 32-bit number"),
        ("5=1", "-23310=3,1.0", "announces 3 numbers, but 1 follow"),
        ("6=54", "6=55", "Convolution 'layer0': its count of weights"),
        ("6=54", "6=108", "net.bin ends before its weights do"),
        ("5=1", "5=0", "net.bin holds 8 bytes more than the layers take"),
    ],
)
def test_damage_is_named(tmp_path, old, new, message):
    path = write_net(tmp_path, CONV, [(3, 5, 5)], "t54 r2")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(mir.MirError, match=f"net.param: .*{message}"):
        mir.load(path)


def test_lines_past_the_announced_layers_are_left_out_as_in_ncnn(tmp_path, caplog):
    path = write_net(tmp_path, "ReLU; Sigmoid", [(3,)])
    path.write_text(path.read_text().replace("3 3\n", "2 2\n"))
    assert [value.name for value in mir.load(path).outputs] == ["y0"]
    assert "leave out the lines from 5 on" in caplog.text


def test_without_weights_a_model_is_shown_but_not_run(tmp_path):
    path = write_net(tmp_path, CONV, [(3, 5, 5)], "t54 r2")
    moved = path.with_suffix(".bin").rename(tmp_path / "other.bin")
    feeds = {"a": np.ones((1, 3, 5, 5), "f4")}
    assert shapes_of(mir.load(path).outputs) == [("1", "2", "3", "3")]
    with pytest.raises(mir.MirError, match=r"net\.bin is absent"):
        mir.run(mir.load(path), feeds)
    assert mir.run(mir.load(path, weights=moved), feeds)["y0"].shape == (1, 2, 3, 3)


@pytest.mark.parametrize(("own_weights", "runs"), [("", True), ("t5", False)])
def test_weights_behind_an_unknown_layer_are_used_only_if_it_has_none(tmp_path, own_weights, runs):
    layers = f"Split > p q; Mystery p > m 0=1; {CONV.replace(' ', ' q > y ', 1)}"
    graph = mir.load(write_net(tmp_path, layers, [(3, 5, 5)], f"{own_weights} t54 r2"))
    assert [op.op_type for op in graph.operations if isinstance(op, ops.Foreign)] == ["Mystery"]
    assert (graph.value("y").producer.weight.constant is not None) == runs


def test_an_unknown_parameter_is_not_passed_over(tmp_path):
    (op,) = mir.load(write_net(tmp_path, "ReLU 3=1", [(4,)])).operations
    assert op.reason == "unknown attributes: 3"


@pytest.mark.frameworks
def test_compare_runs_ncnn_itself(tmp_path):
    layers = f"{CONV} 8=102; Convolution 0=2 1=1 6=4 8=2; Split > p q; Sigmoid p > s; BinaryOp s q > y 0=2"
    path = write_net(tmp_path, layers, [()], "i54 r2 s2 s1 s1 i4 s2 s1")
    weights = path.with_suffix(".bin").rename(tmp_path / "elsewhere.bin")
    assert "all 4 paired tensors agree" in succeed("compare", path, "--weights", weights, "--against", "ncnn")
