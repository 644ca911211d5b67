"""Op by op and on whole networks, in both forms, against Paddle itself."""

import os

import pytest

import mir
from mir.symbolic.dim import symbol
from tests.backends.paddle.cases import CASES, NETWORKS, OPS, words
from tests.backends.paddle.support import assert_matches_paddle, assert_survives_every_tool, export

pytestmark = pytest.mark.frameworks

WHOLE = [*NETWORKS, "LeNet", "mobilenet_v3_small", "resnet18", "shufflenet_v2_x0_25", "squeezenet1_1"]
SPELLED_OUT = words(
    "backward_slices complex_arithmetic cross diagonals dropped_nan fft_ortho fold fractional_ranges inverse "
    "matrix_nms multiclass_nms_thin_boxes resize_antialiased resize_antialiased_to_equal_sizes "
    "resize_by_inexact_scales_fixed resize_by_inexact_scales_free roi_pool searchsorted "
    "spectrogram unpool"
)


def in_each_form(names):
    return [f"{name}.{form}" for name in names for form in CASES[name].forms]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """One Paddle process writes all the cases of a form, for all of pytest's workers."""
    locks = pytest.importorskip("filelock")
    base = tmp_path_factory.getbasetemp()
    root = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "paddle"
    root.mkdir(exist_ok=True)

    def folder_of(case):
        form = case.rpartition(".")[2]
        with locks.FileLock(root / f"{form}.lock"):
            if not (root / f"{form}.done").exists():
                export(root, form, [*OPS, *WHOLE])
                (root / f"{form}.done").touch()
        return root / case

    return folder_of


@pytest.mark.parametrize("case", in_each_form(OPS))
def test_op(exported, case):
    assert_matches_paddle(mir.load(exported(case)), exported(case))


@pytest.mark.parametrize("case", in_each_form(WHOLE))
def test_network(exported, case, tmp_path):
    assert_survives_every_tool(exported(case), tmp_path)


@pytest.mark.parametrize("case", in_each_form(SPELLED_OUT))
def test_op_that_becomes_many_survives_every_tool(exported, case, tmp_path):
    assert_survives_every_tool(exported(case), tmp_path)


@pytest.mark.parametrize("form", ["pir", "legacy"])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_pixel_unshuffle_at_symbolic_sizes(exported, layout, form):
    folder = exported(f"pixel_unshuffle_{layout}.{form}")
    graph = mir.load(folder, shapes={"x0": [12 if letter == "C" else letter for letter in layout]})
    sizes = {"N": symbol("N"), "C": 48, "H": symbol("H") // 2, "W": symbol("W") // 2}
    assert graph.outputs[0].shape == tuple(sizes[letter] for letter in layout)
    assert_matches_paddle(graph, folder)
