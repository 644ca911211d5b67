"""The HTML picture, used with a mouse and a keyboard in headless Chromium."""

import itertools
import shutil

import pytest

import mir
from mir.analysis.marks import Mark
from tests.support.models import named_model, shared_model

from .support import ODD_NAMES, named, oddly_named, residual_network

pytestmark = pytest.mark.frameworks

_DISABLED = ("gpu", "quic", "background-networking", "component-update", "sync")
_FLAGS = ["--no-first-run", *(f"--disable-{feature}" for feature in _DISABLED)]


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no chromium on PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_FLAGS)


@pytest.fixture
def show(browser, tmp_path):
    page, problems, path = browser.new_page(), [], tmp_path / "model.html"
    page.on("pageerror", problems.append)
    page.on("console", problems.append)
    page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))

    def show(graph, **options):
        mir.save(graph, path, **options)
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert not problems


def test_boxes_open_and_fold(show):
    page = show(residual_network(), depth=0)
    for title in ("body", "×6", "layer.2"):
        page.locator(".folded", has_text=title).click()
    assert page.locator(".node.convolution").count() == 5
    page.locator(".header", has_text="layer.2").click(position={"x": 12, "y": 8})
    assert page.locator(".node.convolution").count() == 0


def test_search_reveals_an_op_with_its_details(show):
    graph = residual_network()
    page = show(graph, depth=0)
    page.fill("#search", "conv1_4")
    page.keyboard.press("Enter")
    assert "conv1_4" in page.locator(".selected").text_content()
    largest = named(graph, "conv1_4").weight.constant.max()
    for fact in ("same_upper", "float32[4, 4, 3, 3]", f"{largest:.6g}", "body/layer.4"):
        assert fact in page.inner_text("#panel")
    page.keyboard.press("ArrowDown")
    assert "act1_4" in page.locator(".selected").text_content()


def test_pan_and_zoom(show):
    page = show(residual_network(1))
    node = page.locator(".node").first
    before = node.bounding_box()
    page.mouse.move(30, 300)
    page.mouse.down()
    page.mouse.move(90, 340)
    page.mouse.up()
    assert node.bounding_box()["x"] == pytest.approx(before["x"] + 60, abs=1)
    page.mouse.wheel(0, -200)
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    assert node.bounding_box()["width"] > before["width"] * 1.2


def test_it_opens_on_the_marked_op(show):
    graph = residual_network(30)
    page = show(graph, marks={named(graph, "conv3_17"): Mark("fault", "first to differ")})
    assert "first to differ" in page.locator(".selected").text_content()


def test_names_stay_text(show):
    page = show(oddly_named(), title=ODD_NAMES[1])
    assert page.title() == ODD_NAMES[1]
    assert set(ODD_NAMES) <= set(page.locator("#scene text").all_text_contents())
    for name in ODD_NAMES:
        page.fill("#search", name)
        page.keyboard.press("Enter")
        assert name in page.text_content("#panel")
    assert page.locator("script").count() == 2


@pytest.mark.parametrize("name", ["ultraface_RFB-320", "silero_vad", "minilm"])
def test_no_nodes_overlap_in_real_models(show, name):
    page = show(mir.load(named_model(name) if name == "minilm" else shared_model(f"onnx/{name}.onnx")))
    page.click("#unfold-all")
    boxes = page.locator(".node").evaluate_all(
        "nodes => nodes.map(node => node.getBoundingClientRect().toJSON())"
    )
    assert len(boxes) > 50 and page.locator(".folded").count() == 0
    for a, b in itertools.combinations(boxes, 2):
        assert (
            a["right"] <= b["left"]
            or b["right"] <= a["left"]
            or a["bottom"] <= b["top"]
            or b["bottom"] <= a["top"]
        )
