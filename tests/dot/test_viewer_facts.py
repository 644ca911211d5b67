"""What the HTML picture says about a model, in Chromium and in Firefox."""

import re

import ml_dtypes
import numpy as np
import pytest

import mir
from mir import ops
from mir.analysis.marks import Mark
from tests.debug.faults import changed, running_sum
from tests.support.models import named_model, shared_model

from .support import chain, named, residual_network

pytestmark = pytest.mark.frameworks


def numbers_under(tab, title):
    """Opens the first list with this title, and all its rows."""
    tab.click("summary", title)
    while tab.texts("details[open] .more"):
        tab.click("details[open] .more")
    numbers = np.array(tab.texts("details[open] .number"), np.float64)
    tab.click("details[open] summary")
    return numbers


def brightness(colour):
    return sum(map(float, re.findall(r"[\d.]+", colour)[:3]))


def test_a_tflite_weight_is_listed_as_litert_reads_it(show):
    interpreter = pytest.importorskip("ai_edge_litert.interpreter")
    path = shared_model("tflite/kws_ref_model.tflite")
    litert = interpreter.Interpreter(str(path))
    details = next(each for each in litert.get_tensor_details() if list(each["shape"]) == [1, 3, 3, 64])
    stored, scales = litert.get_tensor(details["index"]), details["quantization_parameters"]["scales"]
    tab = show(mir.load(path))
    tab.find("type:Conv2D")
    assert "before (4, 1), after (5, 1)" in tab.text(".selected")
    assert "padding_before(4, 1)padding_after(5, 1)" in tab.text("#panel")
    tab.find(details["name"] + "/transposed")
    assert "[1, 3, 3, 64] in the file" in tab.text("#panel")
    assert np.array_equal(numbers_under(tab, "Stored"), stored.ravel())
    assert np.array_equal(np.float32(numbers_under(tab, "Real")), (stored * scales).ravel())
    assert np.array_equal(np.float32(numbers_under(tab, "for each index along axis 3")), scales)


def test_packed_weights_and_block_scales(show):
    rng = np.random.default_rng(0)
    stored, scales = rng.integers(0, 16, (80, 64)), rng.normal(size=(80, 2)).astype("float16")
    points = rng.integers(0, 16, (80, 2))
    graph = mir.Graph()
    scheme = mir.Quantization("uint4", scales, points, axis=1, block_size=32)
    weight = graph.add(ops.Constant(data=stored.astype(ml_dtypes.uint4), quantization=scheme))
    graph.output(
        graph.add(ops.FullyConnected(graph.input("x", "float16", (1, 64)), weight, arithmetic="onnx"))
    )
    tab = show(graph)
    tab.find("FullyConnected")
    assert "blocks of 32, axis 1, float16 scales" in tab.text(".selected")
    assert "packed, 4 bits each: 2,560 bytes" in tab.text("#panel")
    assert np.array_equal(numbers_under(tab, "Stored"), stored.ravel()[:256])
    assert "The first 256 of 5,120" in tab.text("#panel")
    real = (stored - points.repeat(32, 1)) * scales.repeat(32, 1)
    assert np.array_equal(np.float16(numbers_under(tab, "Real")), np.float16(real).ravel()[:256])
    assert np.array_equal(np.float16(numbers_under(tab, "Scales")), scales.ravel())
    assert np.array_equal(numbers_under(tab, "Zero points"), points.ravel())


def test_a_state_links_its_read_and_its_write(show):
    graph = running_sum()
    tab = show(graph)
    tab.click("#panel .crumb", graph.states[0].name)
    assert "ReadState" in tab.text(".selected") and "WriteState" in tab.text(".partner")
    tab.click("#panel .entry", "written by")
    assert "WriteState" in tab.text(".selected")


def test_a_branch_has_one_op_count_and_its_own_figure(show):
    graph = mir.load(shared_model("onnx/silero_vad.onnx"))
    tab = show(graph, overlay="flops")
    assert "state_1 = 1" in tab.text("#status")
    tab.find("type:If")
    (count,) = re.findall(r"then_branch(\d+ ops)", tab.text("#panel"))
    tab.find("If then_branch")
    assert f"{count}, " in tab.text("#panel") and "MFLOP" in tab.text(".verdict")
    assert sum(map(int, tab.texts("#panel .entry:not(.tall) .count"))) == int(count.split()[0])


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_colour_follows_cost_in_ops_folded_boxes_and_open_ones(show, scheme):
    tab = show(mir.load(named_model("resnet50")), scheme=scheme, overlay="flops")
    painted = ":is(.node, .header):has(.note)"
    notes = tab.each(painted, "e.querySelector('.note').textContent")
    fills = tab.each(painted, "getComputedStyle(e.querySelector('rect')).fill")
    assert len(tab.texts(".header .note")) == len(tab.texts(".header")) > 3
    shares = [float(match[1]) if (match := re.search(r"([\d.]+)%", note)) else 0 for note in notes]
    sign = 1 if scheme == "dark" else -1
    strengths = [strength for _, strength in sorted(zip(shares, (sign * brightness(each) for each in fills)))]
    assert strengths == sorted(strengths) and strengths[0] < strengths[-1]
    # ResNet-50's stages have 3, 4, 6 and 3 blocks, and the first does not downsample.
    assert tab.texts("#panel .tall .kind")[:4] == ["stages.2", "stages.1", "stages.3", "stages.0"]


def test_heat_marks_have_a_legend_and_the_hottest_comes_first(show):
    graph = chain(ops.Neg, ops.Abs, ops.Exp)
    marks = {
        op: Mark("heat", "note", heat, legend="effect") for op, heat in zip(graph.operations, (0, 1, 0.5))
    }
    tab = show(graph, marks=marks)
    assert "Abs" in tab.text(".selected") and tab.texts("#status .key") == ["effect"]


def test_a_diff_names_its_files_draws_a_removed_op_and_opens_on_the_first_change(show, tmp_path):
    graph = residual_network()
    edited = changed(graph, named(graph, "conv1_0"), dilations=(2, 2))
    removed = named(edited, "act2_4")
    edited.replace_all_uses(removed.output, removed.x)
    edited.erase(removed)
    for each, name in ((graph, "old.mir"), (edited, "new.mir")):
        mir.save(each, tmp_path / name)
    tab = show(mir.diff(tmp_path / "old.mir", tmp_path / "new.mir"))
    assert re.search("A: .*old.mir.*B: .*new.mir.*removed: only in A.*changed", tab.text("#status"))
    assert "conv1_0" in tab.text(".selected")
    tab.press("n")
    assert "act2_4" in tab.text(".selected.removed")
    assert re.search("from.*conv2_4.*to.*conv3_4", tab.text("#panel"))

    tab = show(mir.compare(tmp_path / "old.mir", tmp_path / "new.mir"))
    assert re.search("A: .*old.mir.*B: .*new.mir.*first to diverge.*error.*agrees", tab.text("#status"))
