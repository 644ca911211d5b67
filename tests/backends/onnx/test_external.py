"""Weights in files beside the model."""

import os
import pickle

import numpy as np
import onnx
import pytest

import mir
from mir.base import mapping

from .models import f32, parse

WEIGHT = f32([1, 2], [3, 4])


def write_model(path, location, shape=(2, 2), **entries):
    model = parse(f"g (float[N,{shape[0]}] x) => (y) {{ y = Gemm(x, w) }}")
    weight = model.graph.initializer.add(name="w", data_type=1, dims=shape, data_location="EXTERNAL")
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def product(graph):
    return mir.run(graph, {"x": f32([1, 10])})["y"].tolist()


@pytest.mark.parametrize("offset", [0, 3, 4096])
def test_data_is_read_at_its_offset(tmp_path, offset):
    (tmp_path / "данные").mkdir()
    (tmp_path / "данные/w 1.bin").write_bytes(bytes(offset) + WEIGHT.tobytes())
    graph = mir.load(write_model(tmp_path / "m.onnx", "данные/w 1.bin", offset=offset, length=16))
    assert product(graph) == product(pickle.loads(pickle.dumps(graph))) == [[31, 42]]


def test_a_loaded_model_needs_its_data_file_no_more(tmp_path):
    (tmp_path / "w.bin").write_bytes(WEIGHT.tobytes())
    graph = mir.load(write_model(tmp_path / "m.onnx", "w.bin"))
    (tmp_path / "w.bin").unlink()
    assert product(graph) == [[31, 42]]


@pytest.mark.parametrize(("size", "delay"), [(16, 10), (8, 0), (32, 0)])
def test_large_data_that_changed_after_loading_is_refused(tmp_path, monkeypatch, size, delay):
    """A file system's clock is coarse, so a file can be rewritten and keep its time."""
    monkeypatch.setattr(mapping, "MAX_COPIED_BYTES", 0)
    weights = tmp_path / "w.bin"
    weights.write_bytes(WEIGHT.tobytes())
    os.utime(weights, (1e9, 1e9))
    graph = mir.load(write_model(tmp_path / "m.onnx", "w.bin"))
    weights.write_bytes(bytes(size))
    os.utime(weights, (1e9, 1e9 + delay))
    with pytest.raises(mir.MirError, match="has changed since"):
        product(graph)


def test_a_model_past_2_gb_is_mapped_not_copied(tmp_path):
    with (tmp_path / "w.bin").open("wb") as stream:
        stream.truncate(20000 * 30000 * 4)
    graph = mir.load(write_model(tmp_path / "m.onnx", "w.bin", shape=(20000, 30000)))
    assert str(graph.outputs[0].shape) == "(N, 30000)"
    weight = graph.outputs[0].producer.weight.constant
    with (tmp_path / "w.bin").open("r+b") as stream:
        stream.write(f32(7).tobytes())
    assert weight[0, 0] == 7


def test_constant_nodes_and_subgraphs_may_have_external_data(tmp_path):
    model = parse("""g (bool c) => (y) {
        y = If (c) <then_branch = a () => (t) { t = Constant <value = float[1] {0}> () },
            else_branch = b () => (e) { e = Cast <to = 1> (c) }>
    }""")
    model.graph.node[0].attribute[0].g.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(WEIGHT))
    onnx.save(
        model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0, convert_attribute=True
    )
    assert mir.run(mir.load(tmp_path / "m.onnx"), {"c": np.array(True)})["y"].tolist() == WEIGHT.tolist()


def test_without_its_data_a_model_can_be_inspected_but_not_run(tmp_path):
    graph = mir.load(write_model(tmp_path / "m.onnx", "w.bin"))
    assert str(graph.outputs[0].shape) == "(N, 2)"
    with pytest.raises(mir.MirError, match=r"w\.bin' is absent"):
        product(graph)


def test_a_model_in_memory_has_no_folder_to_read_from(tmp_path, monkeypatch):
    (tmp_path / "w.bin").write_bytes(WEIGHT.tobytes())
    monkeypatch.chdir(tmp_path)
    model = onnx.load(write_model(tmp_path / "m.onnx", "w.bin"), load_external_data=False)
    with pytest.raises(mir.MirError, match="Load the model by its path"):
        product(mir.load(model))


def test_a_relative_path_survives_a_change_of_folder(tmp_path, monkeypatch):
    write_model(tmp_path / "model/m.onnx", "w.bin")
    (tmp_path / "model/w.bin").write_bytes(WEIGHT.tobytes())
    monkeypatch.chdir(tmp_path / "model")
    graph = mir.load("m.onnx")
    monkeypatch.chdir(tmp_path)
    assert product(graph) == [[31, 42]]


@pytest.mark.parametrize(
    "location",
    ["../other.bin", "sub/../../other.bin", "..\\other.bin", "ABSOLUTE", "link", "up/other.bin", ""],
)
def test_data_cannot_lie_outside_the_folder(tmp_path, location):
    (tmp_path / "other.bin").write_bytes(WEIGHT.tobytes())
    path = write_model(tmp_path / "model/m.onnx", location.replace("ABSOLUTE", str(tmp_path / "other.bin")))
    (tmp_path / "model/link").symlink_to(tmp_path / "other.bin")
    (tmp_path / "model/up").symlink_to(tmp_path)
    with pytest.raises(mir.MirError, match="outside the model's folder"):
        mir.load(path)


def test_the_links_of_a_download_cache_work(tmp_path):
    write_model(tmp_path / "blobs/1f", "m.onnx_data")
    (tmp_path / "blobs/2e").write_bytes(WEIGHT.tobytes())
    snapshot = tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    (snapshot / "m.onnx").symlink_to("../../blobs/1f")
    (snapshot / "m.onnx_data").symlink_to("../../blobs/2e")
    assert product(mir.load(snapshot / "m.onnx")) == [[31, 42]]


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"offset": 8}, "ends at byte 24 of 'w.bin', which has only 16"),
        ({"offset": -4}, "offset '-4'"),
        ({"length": 12}, "takes 16 bytes, but it holds 12"),
    ],
)
def test_a_region_that_does_not_fit_is_refused(tmp_path, entries, message):
    (tmp_path / "w.bin").write_bytes(WEIGHT.tobytes())
    with pytest.raises(mir.MirError, match=message):
        mir.load(write_model(tmp_path / "m.onnx", "w.bin", **entries))


def test_data_must_be_a_plain_file(tmp_path):
    os.mkfifo(tmp_path / "w.bin")
    with pytest.raises(mir.MirError, match="not a plain file"):
        mir.load(write_model(tmp_path / "m.onnx", "w.bin"))


def test_a_pointer_in_place_of_the_data_is_named(tmp_path):
    (tmp_path / "w.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(mir.MirError, match="'w.bin': this is a Git LFS pointer"):
        mir.load(write_model(tmp_path / "m.onnx", "w.bin", shape=(8, 8)))
