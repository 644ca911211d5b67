"""What a picture says, read back from its SVG."""

import base64
import logging
import re

import numpy as np
import pytest

import mir
from mir import ops
from mir.analysis.marks import Mark
from mir.core.quantization import Quantization
from mir.demo import MODEL
from mir.dot import DotDumper, elements, palette, writer
from mir.dot.statistics import WeightStatistics
from tests.debug.faults import running_sum

from .support import ODD_NAMES, chain, named, oddly_named, residual_network, texts


@pytest.mark.parametrize(("suffix", "start"), [(".PNG", b"\x89PNG"), (".pdf", b"%PDF"), (".dot", b"digraph")])
def test_formats_need_no_installed_graphviz(tmp_path, monkeypatch, suffix, start):
    monkeypatch.setenv("PATH", "")
    mir.save(mir.load(MODEL), tmp_path / f"m{suffix}")
    assert (tmp_path / f"m{suffix}").read_bytes().startswith(start)


def test_a_graph_shows_itself_in_jupyter():
    assert "MaxPool2D" in mir.load(MODEL)._repr_svg_()


def test_window_ops_show_their_geometry(tmp_path):
    graph = mir.Graph()
    x = graph.input("x", "float32", ("N", 9, 9, 4))
    x = graph.add(
        ops.Conv2D(x, graph.constant(np.ones((4, 1, 3, 3), "float32")), groups=4, data_format="NHWC")
    )
    window = {"window_size": (3, 2), "strides": (2, 1), "padding_before": (0, 1), "padding_after": (2, 0)}
    graph.output(graph.add(ops.AvgPool2D(x, **window, data_format="NHWC", name="pool")), "y")
    expected = {"Depthwise Conv2D", "[4, 1, 3, 3]", "AvgPool2D", "pool", "3×2, strides 2×1", "NHWC"}
    assert expected | {"before (0, 1), after (2, 0)", "float32[N, 4, 7, 4]"} <= set(texts(graph, tmp_path))


def test_edges_show_quantization(tmp_path):
    graph = mir.Graph()
    graph.output(graph.input("x", "int8", (2,), quantization=Quantization("int8", 0.5, -3)), "y")
    assert "scale 0.5, zero -3" in texts(graph, tmp_path)


def test_branches_are_framed(tmp_path):
    graph = mir.Graph()
    condition, x = graph.input("c", "bool", ()), graph.input("x", "float32", (2,))
    branches = {}
    for name, op in (("then_branch", ops.Exp), ("else_branch", ops.Neg)):
        branch = branches[name] = graph.subgraph()
        branch.output(branch.add(op(branch.input("x", "float32", (2,)))))
    graph.output(graph.add(ops.If(condition, x, **branches)), "y")
    assert {"If", "If then_branch", "If else_branch", "Exp", "Neg"} <= set(texts(graph, tmp_path))


def test_shape_arithmetic_shows_as_its_result_unless_asked_for(tmp_path):
    graph = mir.Graph()
    x, like = graph.input("x", "float32", (1, 1)), graph.input("like", "float32", ("N", 3))
    graph.output(graph.add(ops.Broadcast(x, graph.add(ops.Shape(like)))), "y")
    plain = texts(graph, tmp_path)
    assert "Shape" not in plain and "= [N, 3]" in plain
    assert "Shape" in texts(graph, tmp_path, shape_ops=True)


def test_names_stay_text(tmp_path):
    assert set(ODD_NAMES) <= set(texts(oddly_named(), tmp_path))
    controls = ["a\x00b", "c\x1b[0m", "d\ne", "\ud800"]
    assert {r"a\u0000b", r"c\u001b[0m", r"d\ne", r"\ud800"} <= set(texts(oddly_named(controls), tmp_path))


@pytest.mark.parametrize("scopes", [True, False])
def test_equal_blocks_show_once_with_a_count(tmp_path, scopes):
    found = texts(residual_network(30, scopes=scopes), tmp_path)
    assert "×30" in found and found.count("Conv2D") == 5
    assert not any(" × float32" in text for text in found)  # An edge stands for one tensor of each block.


def test_a_block_that_differs_is_not_counted_among_the_repeats(tmp_path):
    found = texts(residual_network(30, odd_block=9), tmp_path)
    assert {"×9", "×20", "Tanh"} <= set(found)


def test_depth_expand_and_around(tmp_path, caplog):
    graph = residual_network()
    with caplog.at_level(logging.INFO, "mir.dot"):
        assert "Conv2D" not in texts(graph, tmp_path, depth=0)
    assert "66 ops folded into 3 nodes at depth 0" in caplog.text
    expanded = texts(graph, tmp_path, depth=0, expand=["layer.3"])
    assert "conv0_3" in expanded and "conv0_0" not in expanded
    near = texts(graph, tmp_path, around="conv2_4", depth=1)
    assert {"act1_4", "conv2_4", "act2_4"} <= set(near) and "conv1_4" not in near
    assert texts(graph, tmp_path, fold=False, columns=3).count("Conv2D") == 30


def test_a_marked_op_stays_visible(tmp_path):
    graph = residual_network(30)
    marks = {named(graph, "conv3_17"): Mark("fault", "first to differ")}
    marks[named(graph, "add_20")] = Mark("heat", "error 0.5", 0.5, pinned=False)
    assert {"conv3_17", "first to differ", "worst: error 0.5"} <= set(texts(graph, tmp_path, marks=marks))


def test_overlays(tmp_path):
    graph = mir.Graph()
    x = graph.input("x", "float32", (10, 100))
    graph.output(graph.add(ops.MatMul(x, graph.constant(np.ones((100, 156), "float32")))), "y")
    assert "312 kFLOP (100.0%)" in texts(graph, tmp_path, overlay="flops")  # 2 * 10 * 100 * 156
    assert "10 KiB (100.0%)" in texts(graph, tmp_path, overlay="memory")  # 4 * 10 * (100 + 156)
    assert any(text.endswith("s (100.0%)") for text in texts(graph, tmp_path, overlay="time"))


def test_too_large_a_view_gives_way_to_an_overview(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(writer, "_MOST_NODES", 50)
    assert "×6" in texts(residual_network(), tmp_path, fold=False)
    assert "this is an overview" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"expand": ["body/layre.1"]}, "no box named.*body/layer.1"),
        ({"around": "conv9_1"}, "no op or tensor named"),
        ({"overlay": "heat"}, "flops, memory, time"),
        ({"depth": -1}, "from 0 up"),
    ],
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(mir.MirError, match=message):
        mir.save(residual_network(), tmp_path / "m.svg", **options)
    assert not list(tmp_path.iterdir())


def test_weight_statistics_agree_with_numpy():
    data = np.random.default_rng(0).normal(np.linspace(0, 9, 600_000)).astype("float32")
    data[5] = np.nan
    op = mir.Graph().constant(data).producer
    described = WeightStatistics([op]).describe(op)
    rows, exact = dict(described["statistics"]), data.astype("float64")
    assert rows["mean, std"] == f"{np.nanmean(exact):.4g}, {np.nanstd(exact):.4g}"
    assert rows["min, max"] == f"{np.nanmin(exact):.6g}, {np.nanmax(exact):.6g}"
    assert described["alarm"] == "1 NaN"


def test_a_frame_has_the_figure_of_all_that_it_stands_for(tmp_path):
    found = texts(residual_network(), tmp_path, overlay="flops")
    work = 6 * (2 * 256 * 4 * (1 + 9 + 25 + 49 + 1) + 6 * 256)
    assert f"{work / 1e6:.3g} MFLOP (100.0%)" in found and f"0 to {work / 1e6:.3g} MFLOP" in found


def test_an_overlay_colours_a_frame_s_heading_and_leaves_its_inside_pale():
    source = DotDumper().dump(residual_network(), overlay="flops").source
    fills = re.findall(r'fillcolor="(#\w+)" penwidth=\S+ peripheries=1', source)
    assert fills and set(fills) <= set(palette.FRAME_FILLS)
    assert f'cellpadding="2" bgcolor="{palette.HEAT[-1]}"' in source


def test_a_state_shows_its_name_and_first_value(tmp_path):
    graph = running_sum(start=2)
    found = texts(graph, tmp_path)
    assert found.count(graph.states[0].name) == 2 and "all 2" in found


def test_a_diff_draws_a_removed_op_with_a_legend(tmp_path):
    mir.diff(chain(ops.Exp, ops.Tanh, ops.Neg), chain(ops.Exp, ops.Neg)).save_picture(tmp_path / "d.svg")
    found = re.findall(r">\s*([^<>]+?)\s*</text>", (tmp_path / "d.svg").read_text().replace("&#160;", " "))
    assert {"Exp", "Tanh", "Neg", "removed", "removed: only in A"} <= set(found)


@pytest.mark.parametrize("shape", [(64, 10, 4, 1), (1, 3, 3, 64), (8, 1, 1, 8), (2, 3, 4, 5)])
@pytest.mark.parametrize("permutation", [(0, 1, 2, 3), (0, 3, 1, 2), (3, 0, 1, 2)])
def test_the_files_axis_order_is_found_again(shape, permutation):
    view = np.zeros(shape, np.int8).transpose(permutation)
    assert view.transpose(elements.stored_order(view)).shape == shape


def test_a_weight_in_qdq_form_has_real_numbers():
    graph = mir.Graph()
    weight = graph.constant([[1, 2], [3, 4]], "int8")
    graph.add(
        ops.Dequantize(weight, graph.constant([0.5, 2], "float32"), graph.constant([0, 1], "int8"), axis=0)
    )
    real = WeightStatistics([weight.producer]).describe(weight.producer)["listings"][1]
    assert np.frombuffer(base64.b64decode(real["bytes"]), "<f4").tolist() == [0.5, 1, 4, 6]


def test_the_listed_numbers_share_one_budget(monkeypatch):
    monkeypatch.setattr(elements, "_ELEMENT_BUDGET", 1000)
    constants = [mir.Graph().constant(np.ones(size, np.int8)).producer for size in (5, *[3000] * 40)]
    lister = elements.ElementLister(constants)
    counts = [len(base64.b64decode(lister.describe(op, op.value)[0]["bytes"])) for op in constants]
    assert counts[0] == 5 and 500 < sum(counts) <= 1000
