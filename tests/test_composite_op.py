"""An op that is defined in one place runs, compiles, draws and exports."""

import numpy as np
import onnxruntime
import pytest

import mir
from mir import ops
from mir.analysis.cost import cost_of
from tests.cli.support import succeed


class Snake(ops.Custom):
    """x + sin(alpha * x) ** 2 / alpha."""

    alpha: float = 1.0

    def decompose(self, builder, x):
        alpha = builder.constant(self.alpha, x.dtype)
        wave = builder.add(ops.Trigonometric(builder.add(ops.Mul(x, alpha)), function="sin"))
        return builder.add(ops.Add(x, builder.add(ops.Div(builder.add(ops.Mul(wave, wave)), alpha))))


X = np.linspace(-3, 3, 12, dtype=np.float32).reshape(2, 6)
EXPECTED = X + np.sin(2 * X) ** 2 / 2


@pytest.fixture
def graph():
    g = mir.Graph()
    g.output(g.add(Snake(g.input("x", "float32", X.shape), alpha=2)), "y")
    return g


@pytest.mark.parametrize("backend", ["interpreter", "cpu"])
def test_it_runs(graph, backend):
    compiled = mir.compile(graph, backend)
    np.testing.assert_allclose(compiled({"x": X})["y"], EXPECTED, atol=1e-6)
    assert not any(timing.fallback for timing in compiled.profile({"x": X}))


def test_it_is_drawn_and_counted(graph, tmp_path):
    mir.save(graph, tmp_path / "g.svg")
    assert "Snake" in (tmp_path / "g.svg").read_text()
    assert cost_of(graph).flops == 5 * X.size


def test_onnx_runtime_runs_it(graph, tmp_path):
    mir.save(graph, tmp_path / "g.onnx")
    (y,) = onnxruntime.InferenceSession(tmp_path / "g.onnx").run(None, {"x": X})
    np.testing.assert_allclose(y, EXPECTED, atol=1e-6)


@pytest.mark.parametrize("suffix", [".mir", ".c"])
def test_it_is_written(graph, tmp_path, suffix):
    mir.save(graph, tmp_path / "source.mir")
    report = succeed("convert", tmp_path / "source.mir", "-o", tmp_path / f"g{suffix}")
    assert "verified" in report.lower() and "not verified" not in report.lower()
