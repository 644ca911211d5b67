"""The cache of imported graphs and compiled models."""

import os
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest

import mir
from mir.backends.cpu import compilation
from mir.base import cache
from tests.support.checks import assert_close, run_onnxruntime

from .support import Cases, assert_agrees

X = {"x": np.linspace(-1, 1, 3 * 64, dtype=np.float32).reshape(3, 64)}


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """Shared by the tests, so that the C is built once."""
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def folder(libraries, monkeypatch):
    monkeypatch.setenv("MIR_CACHE_DIR", str(libraries))
    yield libraries / "cpu"
    for entry in libraries.glob("cpu/*.entry"):
        entry.unlink()


def save(path, seed, *, columns=48, **options):
    weights = onnx.numpy_helper.from_array(
        np.random.default_rng(seed).standard_normal((64, columns), "f"), "w"
    )
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18]> m (float[N, 64] x) => (float[N, M] y) { y = MatMul(x, w) }'
    )
    model.graph.initializer.append(weights)
    onnx.save(model, path, **options)
    return path


def test_a_cached_start_neither_imports_nor_compiles(folder, tmp_path):
    path = save(tmp_path / "model.onnx", 0)
    mir.compile(mir.load(path))
    script = f"""if True:
        import sys, numpy as np, mir
        y = mir.compile(mir.load({str(path)!r}))({{"x": np.ones((1, 64), "f")}})["y"]
        assert not {{"onnx", "mir.passes", "mir.backends.cpu.lowering"}} & set(sys.modules)
        sys.stdout.buffer.write(y.tobytes())
    """
    data = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True).stdout
    assert_close({"y": np.frombuffer(data, "f")[None]}, run_onnxruntime(path, {"x": np.ones((1, 64), "f")}))
    assert all(entry.stat().st_mode & 0o077 == 0 for entry in (folder, *folder.glob("*.entry")))


@pytest.mark.parametrize("options", [{}, {"save_as_external_data": True, "location": "weights"}])
def test_other_weights_of_the_same_size_and_date_are_noticed(folder, tmp_path, options):
    path = tmp_path / "model.onnx"
    for seed in (0, 1, 0):
        (tmp_path / "weights").unlink(missing_ok=True)
        save(path, seed, **options)
        for file in tmp_path.iterdir():
            os.utime(file, (1, 1))
        assert_close(mir.compile(mir.load(path))(X), run_onnxruntime(path, X))


def test_an_edit_reaches_the_compiled_model_and_not_the_next_load(folder, tmp_path):
    path = save(tmp_path / "model.onnx", 0)
    for _ in range(2):
        graph = mir.load(path)
        assert_close(mir.run(graph, X), run_onnxruntime(path, X))
        graph.replace_all_uses(graph.value("w"), graph.constant(np.ones((64, 48), np.float32)))
        assert_close(mir.compile(graph)(X)["y"], np.tile(X["x"].sum(1, keepdims=True), 48))
    assert mir.load(path, shapes={"x": (5, 64)}).outputs[0].shape == (5, 48)


def test_weights_in_memory_attributes_and_mirs_code_are_in_the_key(folder, monkeypatch):
    def compiled(weights, alpha):
        c = Cases()
        c.check(c.LeakyRelu(c.Mul(c.data([-1, 2]), weights), alpha=alpha))
        assert_agrees(mir.compile(c.graph), c.feeds())
        return len(list(folder.glob("*.entry")))

    weights = np.float32([3, 4])
    assert [compiled(weights, 0.5), compiled(weights.copy(), 0.5), compiled(weights, 0.25)] == [1, 1, 2]
    weights[1] = 5
    assert compiled(weights, 0.5) == 3
    monkeypatch.setattr(cache, "_code_digest", lambda: b"another version")
    assert compiled(weights, 0.5) == 4


@pytest.mark.parametrize("place", [0.0, 0.5, 0.999, None])
def test_a_damaged_entry_is_made_again(folder, tmp_path, place):
    path = save(tmp_path / "model.onnx", 0)
    mir.compile(mir.load(path))
    for entry in folder.glob("*.entry"):
        data = bytearray(entry.read_bytes())
        data[int((place or 0) * len(data)) + 2] ^= 0x40
        entry.unlink()  # this process has the file mapped
        entry.write_bytes(data[:20] if place is None else data)
    assert_close(mir.compile(mir.load(path))(X), run_onnxruntime(path, X))


def test_a_model_outlives_its_file_and_the_cache(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("MIR_CACHE_DIR", str(shutil.copytree(folder.parent, tmp_path / "cache")))
    path = save(tmp_path / "model.onnx", 0)
    expected, compiled = run_onnxruntime(path, X), mir.compile(mir.load(path))
    path.write_bytes(b"")
    shutil.rmtree(tmp_path / "cache")
    assert_close(compiled(X), expected)


def test_a_folder_that_others_can_write_is_not_read(folder, tmp_path, monkeypatch):
    graph = mir.load(save(tmp_path / "model.onnx", 0))
    mir.compile(graph)
    monkeypatch.setattr(compilation, "_compile", None)
    mir.compile(graph)
    folder.chmod(0o777)
    try:
        with pytest.raises(TypeError, match="not callable"):
            mir.compile(graph)
    finally:
        folder.chmod(0o700)


def test_the_cache_keeps_to_its_size(tmp_path, monkeypatch):
    monkeypatch.setenv("MIR_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("MIR_CACHE_MB", "1")
    kept = [
        cache.store(str(at), np.full(size, at, np.uint8)) for at, size in enumerate([400_000] * 3 + [2 << 20])
    ]
    assert kept == [True, True, True, False]
    assert 800_000 < sum(entry.stat().st_size for entry in (tmp_path / "cpu").iterdir()) <= 1 << 20
    monkeypatch.setenv("MIR_CACHE_MB", "1 GB")
    with pytest.raises(mir.MirError, match="MIR_CACHE_MB"):
        cache.store("key", 0)


def test_loading_an_onnx_file_keeps_its_weights_off_the_heap(folder, tmp_path):
    path = save(tmp_path / "model.onnx", 0, columns=40_000)
    mir.load(save(tmp_path / "small.onnx", 0))
    tracemalloc.start()
    weights = mir.load(path).value("w").constant
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < weights.nbytes / 4 and weights.ctypes.data % 64 == 0
    np.testing.assert_array_equal(weights, onnx.numpy_helper.to_array(onnx.load(path).graph.initializer[0]))
