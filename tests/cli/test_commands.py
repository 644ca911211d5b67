"""Each command, used as intended."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import mir
from mir import demo
from tests.support.checks import assert_close, run_onnxruntime

from .support import invoke, refuse, succeed

UNSHUFFLE = "(float[N, 1, H, 4] x) => (float[?, ?, ?, ?] y) { [down] y = SpaceToDepth<blocksize = 2>(x) }"
ADD = "(float[N, 2] a, float[N, 2] b) => (float[N, 2] sum) { sum = Add(a, b) }"


def expected_digits(outputs=None):
    return run_onnxruntime(demo.MODEL, {"image": np.load("image.npy")}, outputs)


def test_the_demo_model_recognises_digits_that_it_was_not_trained_on():
    samples = np.load(demo.SAMPLES)
    probabilities = run_onnxruntime(demo.MODEL, {"image": samples["images"]})["probabilities"]
    assert (probabilities.argmax(axis=1) == samples["labels"]).mean() >= 0.95


def test_demo_prints_shapes_and_predictions_and_draws():
    printed = succeed("demo")
    assert re.search(r"AvgPool2D +pool2_out +float32\[N, 32, 2, 2\]", printed)
    expected = expected_digits()["probabilities"].argmax(axis=1).tolist()
    assert list(map(int, re.findall(r"predicted (\d)", printed)))[:3] == expected
    assert "MaxPool2D" in Path("digits.svg").read_text(encoding="utf-8")


def test_demo_saves_its_model_but_over_no_other_file():
    model = Path("digits.onnx")
    model.unlink()
    assert "mir info digits.onnx" in succeed("demo")
    assert model.read_bytes() == demo.MODEL.read_bytes()
    model.write_bytes(b"the user's own")
    assert f"mir info {demo.MODEL}" in succeed("demo")
    assert model.read_bytes() == b"the user's own"


def test_info_lists_inputs_outputs_and_ops():
    printed = succeed("info", "digits.onnx")
    for line in (r"image +float32\[N, 1, 8, 8\]", r"probabilities +float32\[N, 10\]", r"Conv2D +2\b"):
        assert re.search(line, printed)


def test_info_says_which_sizes_are_accepted(save_onnx):
    assert re.search(r"H in 2, 4, 6.* for PixelUnshuffle 'down'", succeed("info", save_onnx(UNSHUFFLE)))


def test_info_names_the_op_behind_a_size_that_depends_on_data(save_onnx):
    model = save_onnx("(float[4] x) => (int64[1, ?] y) { [find] y = NonZero(x) }")
    report = json.loads(succeed("info", model, "--json"))
    assert report["data_dependent_sizes"] == {report["outputs"][0]["shape"][1]: "NonZero 'find'"}


def test_info_says_when_its_example_sizes_may_be_refused(save_onnx):
    """1,000,003 is a prime, so the only sizes are far from the usual ones."""
    graph = "(float[2, H, W] x) => (float[?, ?] y) <int64[2] s = {2, 1000003}> { y = Reshape(x, s) }"
    assert "may refuse these sizes" in succeed("info", save_onnx(graph))
    assert "may refuse these sizes" not in succeed("info", save_onnx(UNSHUFFLE))


def test_info_and_convert_say_that_weights_are_missing():
    onnx.save(onnx.load("digits.onnx"), "apart.onnx", save_as_external_data=True, location="apart.data")
    assert json.loads(succeed("info", "apart.onnx", "--json"))["missing_weights"] == []
    Path("apart.data").unlink()
    assert "apart.data" in succeed("info", "apart.onnx").partition("Missing weights")[2]
    assert "apart.data" in json.loads(succeed("info", "apart.onnx", "--json"))["missing_weights"][0]
    result = invoke("convert", "apart.onnx", "-o", "out.mir")
    assert result.exit_code == 0 and result.stderr.startswith("warning: out.mir lacks weights")


def test_convert_does_not_claim_to_have_verified_dequantize():
    printed = succeed("convert", "digits.onnx", "-o", "out.mir", "--passes", "dequantize", "--verify")
    assert "verified, except for dequantize" in printed


def test_foreign_ops_are_listed_by_info_and_all_at_once_by_run(save_onnx):
    model = save_onnx("(float[4] x) => (float[4] z) { y = custom.Wobble(x) z = custom.Twist(y) }")
    for text in (succeed("info", model).partition("Foreign")[2], refuse("run", model, "--random")):
        assert "Wobble" in text and "Twist" in text


@pytest.mark.parametrize(
    ("dims", "shape"),
    [
        ("2,1,6,4", [2, 4, 3, 2]),
        ("(2, 1, 6, 4)", [2, 4, 3, 2]),
        ("(B+1),1,6,2*(K+1)", ["B + 1", 4, 3, "K + 1"]),
        ("[B, 1, 2*K, W]", ["B", 4, "K", "W // 2"]),
    ],
)
def test_shape_fixes_and_frees_dims(save_onnx, dims, shape):
    report = json.loads(succeed("info", save_onnx(UNSHUFFLE), "--json", "--shape", f"x={dims}"))
    assert report["outputs"] == [{"name": "y", "dtype": "float32", "shape": shape}]


def test_show_prints_text_that_parses_back():
    graph = mir.parse(succeed("show", "digits.onnx"))
    assert [op.type_name for op in graph.operations] == [
        op.type_name for op in mir.load(demo.MODEL).operations
    ]


@pytest.mark.parametrize("feeds", ["--input=image=image.npy", "--input=image.npy", "--inputs=all.npz"])
def test_run_agrees_with_onnxruntime(feeds):
    np.savez("all.npz", image=np.load("image.npy"))
    assert "float32[3, 10]" in succeed("run", "digits.onnx", feeds, "-o", "out.npz")
    assert_close(dict(np.load("out.npz")), expected_digits())


def test_run_gives_inner_tensors():
    succeed("run", "digits.onnx", "--input", "image.npy", "--tensor", "pool2_out", "-o", "out.npz")
    assert_close(dict(np.load("out.npz")), expected_digits(["pool2_out"]))


def test_random_inputs_complete_the_given_ones_and_follow_the_seed(save_onnx):
    np.save("a.npy", np.zeros((5, 2), np.float32))
    first, again, other = (
        succeed("run", save_onnx(ADD), "--input", "a=a.npy", option)
        for option in ("--random", "--seed=0", "--seed=1")
    )
    assert re.search(r"sum +float32\[5, 2\]", first)
    assert first == again != other


def test_run_counts_nans_and_infinities_apart(save_onnx):
    np.save("a.npy", np.float32([[1, 3], [np.nan, np.inf], [np.nan, 2]] * 2))
    printed = succeed("run", save_onnx(ADD), "--input", "a=a.npy", "--input", "b=a.npy")
    assert "min 2, mean 4, max 6, 4 NaNs, 2 infinite values" in printed


def test_dot_passes_on_its_view_options():
    succeed("dot", "digits.onnx", "-o", "all.dot")
    succeed("dot", "digits.onnx", "-o", "flops.dot", "--overlay", "flops")
    whole, coloured = (Path(name).read_text(encoding="utf-8") for name in ("all.dot", "flops.dot"))
    assert "AvgPool2D" in whole and "AvgPool2D" in coloured and whole != coloured


@pytest.mark.parametrize(
    "options", [[], ["-O", "--verify"], ["--layout", "nhwc"], ["-O", "--layout", "NCHW"]]
)
def test_convert_keeps_the_results_through_mir_and_back(options):
    succeed("convert", "digits.onnx", "-o", "digits.mir", *options)
    succeed("convert", "digits.mir", "-o", "back.onnx", "--opset", "17")
    assert onnx.load("back.onnx").opset_import[0].version == 17
    assert_close(run_onnxruntime("back.onnx", {"image": np.load("image.npy")}), expected_digits())


def test_convert_optimises_only_when_asked(save_onnx):
    model = save_onnx("(float[4] x) => (float[4] y) { unused = Exp(x) y = Relu(x) }")
    assert "2 ops" in succeed("convert", model, "-o", "out.mir")
    assert "1 op, from 2" in succeed("convert", model, "-o", "out.mir", "-O")
