import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from mir import demo
from tests.cli.support import invoke, refuse, succeed
from tests.support.models import shared_model


def test_edits_combine(tmp_path):
    edits = "--batch 2 --bake-uint8 --bake-nhwc --rename image=pixels "
    edits += "--add-output pool1_out --output-order pool1_out"
    succeed("convert", demo.MODEL, "-o", tmp_path / "m.onnx", *edits.split())
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert [each.name for each in session.get_outputs()] == ["pool1_out", "probabilities"]
    pixels = np.random.default_rng(0).integers(0, 256, (2, 8, 8, 1), np.uint8)
    image = pixels.transpose(0, 3, 1, 2) / np.float32(255)
    (expected,) = onnxruntime.InferenceSession(demo.MODEL).run(None, {"image": image})
    np.testing.assert_allclose(session.run(None, {"pixels": pixels})[1], expected, atol=1e-5)


def test_an_input_is_fixed_and_an_output_dropped(tmp_path):
    edits = ["--fix", "sr=16000", "--drop", "stateN"]
    succeed("convert", shared_model("onnx/silero_vad.onnx"), "-o", tmp_path / "m.mir", *edits)
    report = json.loads(succeed("info", tmp_path / "m.mir", "--json"))
    assert [each["name"] for each in report["inputs"] + report["outputs"]] == ["input", "state", "output"]


@pytest.mark.parametrize(
    ("given", "expected"), [("2", [[2, 2]]), ("[1,3]", [[1, 3]]), ("doubles.npy", [[0.5, 4]])]
)
def test_a_fixed_value_takes_the_inputs_dtype_and_rank(given, expected):
    Path("m.mir").write_text("graph g(%x: float32[1, 2], %k: float32[1, 2]) { %y = Mul(%x, %k); return %y }")
    np.save("doubles.npy", [0.5, 4])
    succeed("convert", "m.mir", "-o", "m.onnx", "--fix", f"k={given}")
    assert onnxruntime.InferenceSession("m.onnx").run(None, {"x": [[1, 1]]})[0].tolist() == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--batch None", "'None' is not a size"),
        ("--bake-std 0", "more than 0"),
        ("--fix image=1,2", "list as in [1,2]"),
        ("--rename image=a --rename image=b", "twice for 'image'"),
    ],
)
def test_an_edit_that_makes_no_sense_is_refused(options, cause):
    assert cause in refuse("convert", demo.MODEL, "-o", "m.onnx", *options.split())


def test_a_wrong_name_is_refused(tmp_path):
    assert "none of: image" in refuse("convert", demo.MODEL, "-o", tmp_path / "m.onnx", "--drop", "imgae")


def test_the_files_own_operators_are_counted_and_checked(tmp_path):
    model = shared_model("tflite/kws_ref_model.tflite")
    counts = json.loads(succeed("info", model, "--json"))["file_operators"]
    assert (sum(counts.values()), counts["DEPTHWISE_CONV_2D"]) == (13, 4)
    (allowed := tmp_path / "npu.txt").write_text("# ours\r\n" + "\r\n".join(counts), encoding="utf-8-sig")
    assert "allows every operator" in succeed("info", model, "--allow", allowed)
    allowed.write_text(", ".join(counts.keys() - {"SOFTMAX"}))
    result = invoke("info", model, "--allow", allowed)
    assert result.exit_code == 1 and "SOFTMAX" in result.stdout.partition("does not allow")[2]
    allowed.write_text("CONV_2D\n// SOFTMAX")
    assert "'//' is no operator's name" in refuse("info", model, "--allow", allowed)
