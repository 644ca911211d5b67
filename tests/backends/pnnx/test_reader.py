"""The text format, files that older converters wrote, and refusals."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import mir
from mir.backends.pnnx.reader import recognises
from tests.support.checks import assert_close
from tests.support.models import shared_model

from ..pytorch.support import assert_agrees, foreign_ops, stored_arrays

FIXTURES = Path(__file__).with_name("fixtures")
PRODUCTS = FIXTURES / "products.pnnx.param"


@pytest.fixture
def load(tmp_path):
    """A graph from the input `x` to the output `y`, through the lines given."""

    def from_lines(*lines, x="(1,2,3,3)f32", outputs="y", **options):
        rows = [f"pnnx.Input in 0 1 x #x={x}" if x else "pnnx.Input in 0 1 x", *lines]
        rows += [f"pnnx.Output out_{name} 1 0 {name}" for name in outputs.split()]
        path = tmp_path / "model.pnnx.param"
        path.write_text("\n".join(["7767517", f"{len(rows)} {len(rows)}", *rows]), encoding="utf-8")
        return mir.load(path, **options)

    return from_lines


def run(graph, x):
    return list(mir.run(graph, {graph.inputs[0].name: np.asarray(x, np.float32)}).values())


def test_an_old_linear_layer_with_its_plain_zip():
    path = shared_model("pnnx/test_linear.pnnx.param")
    with zipfile.ZipFile(path.with_suffix(".bin")) as archive:
        weight, bias = (
            np.frombuffer(archive.read(f"linear.{key}"), np.float32) for key in ("weight", "bias")
        )
    x = np.linspace(-2, 2, 32, dtype=np.float32)[None]
    assert_close(run(mir.load(path), x), [1 / (1 + np.exp(-(x @ weight.reshape(128, 32).T + bias)))])


def test_an_old_file_with_an_empty_zip():
    x = np.linspace(-2, 2, 768, dtype=np.float32).reshape(1, 3, 16, 16)
    positive = np.maximum(x, 0)
    graph = mir.load(shared_model("pnnx/simple_ops.pnnx.param"))
    assert_close(run(graph, x), [positive + 1 / (1 + np.exp(-positive))])


def test_old_convolutions_take_other_shapes():
    graph = mir.load(shared_model("pnnx/simple_ops2.pnnx.param"), shapes={"0": ("N", 3, "H", 5)})
    assert str(graph.outputs[0].type) == "float32[N, 128, H, 5]"
    assert run(graph, np.ones((1, 3, 4, 5)))[0].shape == (1, 128, 4, 5)


def test_a_graph_without_its_weights_is_shown_but_not_run(tmp_path):
    graph = mir.load(shared_model("pnnx/param_only/resnet18_batch1.pnnx.param"))
    assert graph.outputs[0].shape == (1, 1000)
    assert ("layer1", "0", "relu") in {op.origin.scope for op in graph.operations}
    assert "Conv2D" in str(graph)
    mir.save(graph, tmp_path / "graph.dot")
    with pytest.raises(mir.MirError, match="resnet18_batch1.pnnx.bin"):
        run(graph, np.zeros((1, 3, 224, 224)))


def test_weights_may_lie_elsewhere_but_must_be_the_graphs(tmp_path):
    path = shutil.copy(PRODUCTS, tmp_path)
    assert_agrees(
        mir.load(path, weights=PRODUCTS.with_suffix(".bin")), *stored_arrays(FIXTURES / "products.npz")
    )
    with pytest.raises(mir.MirError, match="another model"):
        mir.load(path, weights=FIXTURES / "norms.pnnx.bin")


def test_a_file_as_windows_saves_it(tmp_path):
    path = tmp_path / "模型 1.PNNX.PARAM"
    path.write_text(PRODUCTS.read_text().replace("  ", "\t") + "\n\n", encoding="utf-8-sig", newline="\r\n")
    shutil.copy(PRODUCTS.with_suffix(".bin"), path.with_suffix(".BIN"))
    assert_agrees(mir.load(path), *stored_arrays(FIXTURES / "products.npz"))


@pytest.mark.parametrize(
    "constant", ["prim::Constant {0} 0 1 {0} value={1}", "pnnx.Expression {0} 0 1 {0} expr={1}"]
)
def test_atens_max_pools_are_lowered(constant, load):
    """With ceil_mode, 2x2 windows on 3x3 end at 4, 5, 7 and 8. PyTorch counts indices within a plane."""
    values = {"size": "[2,2]", "stride": "None", "pad": "[0,0]", "dilation": "[1,1]", "ceil": "True"}
    graph = load(
        *(constant.format(*item) for item in values.items()),
        f"aten::max_pool2d plain 6 1 x {' '.join(values)} y",
        f"aten::max_pool2d_with_indices both 6 2 x {' '.join(values)} z where",
        outputs="y z where",
    )
    assert [(op.type_name, op.name) for op in graph.operations] == [
        ("MaxPool2D", "plain"),
        ("MaxPool2D", "both"),
    ]
    y, z, where = run(graph, np.arange(18).reshape(1, 2, 3, 3))
    assert y.ravel().tolist() == z.ravel().tolist() == [4, 5, 7, 8, 13, 14, 16, 17]
    assert where.ravel().tolist() == [4, 5, 7, 8] * 2


def test_symbols_in_the_file_are_kept(load):
    assert str(load("nn.ReLU relu 1 1 x y", x="(%batch,?)f32").outputs[0].type) == "float32[batch, in0_1]"


def test_an_input_without_a_shape_can_be_given_one(load):
    line = "torch.flatten flat 1 1 x y start_dim=1 end_dim=-1"
    assert "input's shape" in foreign_ops(load(line, x=None))["torch.flatten"]
    assert load(line, x=None, shapes={"x": (2, 3, 4)}).outputs[0].shape == (2, 12)


def test_expressions_nest_to_any_depth(load):
    graph = load(f"pnnx.Expression deep 1 1 x y expr={'add(' * 1200}@0{',1)' * 1200}", x="(1)f32")
    assert run(graph, [0.5])[0].tolist() == [1200.5]


def test_the_calls_that_pnnx_writes_without_brackets(load):
    graph = load("pnnx.Expression odd 1 1 x y expr=add(log1p,expm1,@0,1)", x="(1)f32")
    assert_close(run(graph, [0.5]), [np.float32([1.5])])


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("nn.Shiny op 1 1 x y", "no lowering"),
        ("nn.ReLU op 1 1 x y slope=2", "unknown arguments: slope"),
        ("pnnx.Expression op 1 1 x y expr=gamma(@0)", "'gamma'"),
        ("pnnx.Expression op 0 1 y expr=mul(9000000000,9000000000)", "64 bits"),
        ("torch.flatten op 1 1 x y start_dim=1", "declares a result of float32[1, 2, 3, 3]"),
        ("F.pad op 1 1 x y pad=(1,1) mode=fancy", "mode='fancy'"),
    ],
)
def test_what_cannot_be_lowered_stays_foreign_with_its_reason(line, reason, load):
    graph = load(f"{line} #y=(1,2,3,3)f32")
    assert reason in foreign_ops(graph)[line.split()[0]]
    assert graph.outputs[0].shape == (1, 2, 3, 3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nn.ReLU op 1 1 w y", "line 4.*'w' is made by no operator"),
        ("nn.ReLU op 1 1 x x", "made twice"),
        ("nn.ReLU op 9 1 x y", "line 4.*9 inputs"),
        ("nn.ReLU op 1 1 x y #y=(1,2)f33", "expected a type"),
        ("nn.Linear op 1 1 x y bias=True @weight=(3,3)f32", "no @bias"),
        ("pnnx.Expression op 1 1 x y expr=add(@0,@1)", "malformed"),
        ("pnnx.Expression op 1 1 x y expr=add(@0,1", "malformed"),
    ],
)
def test_a_bad_line_is_named(line, message, load):
    with pytest.raises(mir.MirError, match=message):
        load(line)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("7767517\n2 2\nInput in0 0 1 in0\n", "announces 2 layers, but 1 follow"),
        ("7767517\n3 2\npnnx.Input in 0 1 0\n", "announces 3 operators, but 1 follow"),
        ("learning_rate=0.1\n", "neither an ncnn nor a pnnx graph"),
    ],
)
def test_other_param_files_are_named(text, message, tmp_path):
    (tmp_path / "model.param").write_text(text)
    assert recognises(tmp_path / "model.param") == ("pnnx.Input" in text)
    with pytest.raises(mir.MirError, match=message):
        mir.load(tmp_path / "model.param")
