"""Getting about in the HTML picture, with a mouse and a keyboard, in Chromium and in Firefox."""

import itertools

import pytest

import mir
from mir import ops
from mir.analysis.marks import Mark
from tests.support.models import named_model, shared_model

from .support import ODD_NAMES, chain, named, oddly_named, residual_network

pytestmark = pytest.mark.frameworks

PHONE = (390, 780)


def place_of(tab, text):
    (box,) = [box for box, own in zip(tab.boxes(".node"), tab.texts(".node")) if text in own]
    return box["x"], box["y"], box["width"]


def test_boxes_open_and_fold(show):
    tab = show(residual_network(), depth=0)
    for title in ("body", "×6", "layer.2"):
        tab.click(".folded", title)
    assert len(tab.texts(".node.convolution")) == 5
    tab.click(".header", "layer.2")
    assert not tab.texts(".node.convolution")


def test_pan_and_zoom(show):
    tab = show(residual_network(1))
    before = tab.boxes(".node")[0]
    tab.drag([(30, 300), (90, 340)])
    assert tab.boxes(".node")[0]["x"] == pytest.approx(before["x"] + 60, abs=1)
    tab.wheel(90, 340, -200)
    tab.wait_until(f"document.querySelector('.node').getBoundingClientRect().width > {before['width'] * 1.2}")


def test_search_reveals_an_op_with_its_details(show):
    graph = residual_network()
    tab = show(graph, depth=0)
    tab.find("conv1_4")
    assert "conv1_4" in tab.text(".selected")
    largest = named(graph, "conv1_4").weight.constant.max()
    for fact in ("same_upper", "float32[4, 4, 3, 3]", f"{largest:.6g}", "body/layer.4"):
        assert fact in tab.text("#panel")


def test_search_reveals_shape_arithmetic(show):
    graph = mir.Graph()
    x, like = graph.input("x", "float32", (1, 1)), graph.input("like", "float32", ("N", 3))
    shape = graph.add(ops.Abs(graph.add(ops.Shape(like, name="sizes")), name="positive"))
    graph.output(graph.add(ops.Broadcast(x, shape)), "y")
    tab = show(graph)
    assert "positive" not in tab.text("#scene")
    tab.find("positive")
    assert "positive" in tab.text(".selected") and "[N, 3]" in tab.text("#panel")
    tab.reload()
    tab.press("ArrowUp")
    assert "sizes" in tab.text(".selected")
    tab.click("#shapes")
    assert "positive" not in tab.text("#scene")


def test_search_finds_every_operator_of_a_real_file(show):
    graph = mir.load(shared_model("onnx/silero_vad.onnx"))
    names = [origin.name for origin in graph.source_ops if origin.name]
    assert len(names) > 100
    assert show(graph).evaluate(f"{names}.filter(name => !search(name, root).flat().length)") == []


def test_a_list_that_is_cut_says_so_and_goes_on(show):
    tab = show(chain(*[ops.Neg] * 130))
    tab.type("type:Neg")
    assert "130 matches" in tab.text("#results") and "100 of 130" in tab.text("#results .more")
    tab.click("#results .more")
    assert len(tab.texts("#results .entry")) == 130 and not tab.texts("#results .more")


def test_an_op_count_opens_just_the_ops_that_it_counts(show):
    graph = chain(ops.Exp, ops.Neg, ops.Exp)
    named(graph, "op1").name = "Expand_1"
    tab = show(graph)
    tab.click("#panel .entry", "Exp2")
    assert tab.texts("#results .entry") == ["Expop0", "Expop2"]
    tab = show(residual_network(), depth=0)
    tab.find("body/layer.3")
    tab.click("#panel .entry", "Relu5")
    assert "5 matches in layer.3" in tab.text("#results")


def test_unfolding_keeps_the_place(show):
    tab = show(residual_network(12), expand=["repeat1"], depth=0)
    tab.press("+", "+", "+")
    for _ in range(2):
        tab.drag([(30, 600), (30, 100)])
    stage = tab.boxes("#canvas")[0]
    middle = stage["y"] + stage["height"] / 2
    folded = zip(tab.boxes(".folded"), tab.texts(".folded .title"))
    box, title = min(folded, key=lambda pair: abs(pair[0]["y"] + pair[0]["height"] / 2 - middle))
    assert "layer.0" not in title
    tab.press("]")
    opened = dict(zip(tab.each(".header .title", "e.firstChild.data"), tab.boxes(".header")))
    assert opened[title.replace("▸", "▾")]["y"] == pytest.approx(box["y"], abs=2)


def test_reload_and_back_keep_the_place(show):
    tab = show(residual_network(), depth=0)
    tab.find("conv1_4")
    tab.drag([(30, 300), (90, 340)])
    tab.settle()
    place, count = place_of(tab, "conv1_4"), len(tab.texts(".node"))
    tab.reload()
    assert place_of(tab, "conv1_4") == pytest.approx(place, abs=1) and "conv1_4" in tab.text(".selected")
    tab.find("conv3_1")
    tab.back()
    assert place_of(tab, "conv1_4") == pytest.approx(place, abs=1) and "conv1_4" in tab.text(".selected")
    assert len(tab.texts(".node")) == count


def test_a_stale_address_does_no_harm(show):
    tab = show(chain(ops.Neg))
    url = tab.evaluate("location.href").partition("#")[0]
    tab.open("about:blank")
    tab.open(f"{url}#at=1_1_1&item=99&toggled=5-x.7&shapes=3&tensors=80")
    assert len(tab.texts(".node")) == 3


def test_up_undoes_down_and_keys_choose_the_operand(show):
    tab = show(residual_network(2))
    tab.find("act4_1")
    for key, name in [
        ("ArrowDown", "add_1"),
        ("ArrowUp", "act4_1"),  # the Add's second operand
        ("ArrowDown", "add_1"),
        ("1", "add_0"),
        ("ArrowRight", "act4_1"),
        ("ArrowLeft", "add_0"),
        ("ArrowDown", "add_1"),  # not its first reader
        ("2", "act4_1"),
    ]:
        tab.press(key)
        assert name in tab.text(".selected"), key


@pytest.mark.parametrize("size", [(600, 700), PHONE])
def test_a_small_screen(show, size):
    graph = residual_network()
    named(graph, "conv1_4").name = name = f"start/{'middle/' * 30}the_end"
    tab = show(graph, size, fold=False)
    tab.type("the_end")
    head, tail = tab.boxes("#results .quiet .head")[0], tab.boxes("#results .quiet .tail")[0]
    assert head["width"] > size[0] / 2 and tail["width"] > 50 and tail["right"] <= size[0]
    assert tab.text("#results .quiet") == name and tab.text("#results .quiet .tail").endswith("the_end")
    tab.press("Enter")
    assert tab.boxes(".selected")[0]["bottom"] <= tab.boxes("#panel")[0]["top"]
    tab.click("#close")
    assert not tab.is_visible("#panel") and tab.boxes("#canvas")[0]["bottom"] == pytest.approx(size[1], abs=1)
    for is_shown in (True, False):
        tab.click("#toggle-map")
        assert tab.is_visible("#map") == is_shown
    assert all(box["right"] <= size[0] for box in tab.boxes("header button"))


def test_it_opens_on_the_marked_op(show):
    graph = residual_network(30)
    tab = show(graph, marks={named(graph, "conv3_17"): Mark("fault", "first to differ")})
    assert "first to differ" in tab.text(".selected")


def test_names_stay_text(show):
    graph = oddly_named()
    marks = {graph.operations[0]: Mark("fault", ODD_NAMES[1], legend=ODD_NAMES[1])}
    tab = show(graph, title=f"{ODD_NAMES[1]}\n{ODD_NAMES[5]}", marks=marks)
    assert tab.evaluate("document.title") == ODD_NAMES[1]
    assert set(ODD_NAMES) <= set(tab.texts("#scene text"))
    assert tab.text("#status") == ODD_NAMES[5] + ODD_NAMES[1]
    for name in ODD_NAMES:
        tab.find(name)
        assert name in tab.text("#panel")
    assert len(tab.texts("script")) == 2


@pytest.mark.parametrize("name", ["ultraface_RFB-320", "silero_vad", "minilm"])
def test_no_nodes_overlap_in_real_models(show, name):
    tab = show(mir.load(named_model(name) if name == "minilm" else shared_model(f"onnx/{name}.onnx")))
    tab.click("#unfold-all")
    tab.press("s")
    boxes = tab.boxes(".node")
    assert len(boxes) > 50 and not tab.texts(".folded")
    assert len(boxes) == tab.evaluate("items.filter(item => !item.box).length")
    for a, b in itertools.combinations(boxes, 2):
        assert (
            a["right"] <= b["left"]
            or b["right"] <= a["left"]
            or a["bottom"] <= b["top"]
            or b["bottom"] <= a["top"]
        )
