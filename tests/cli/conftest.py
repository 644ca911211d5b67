import shutil

import numpy as np
import onnx
import onnx.parser
import pytest

from mir import demo


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test works in a folder of its own, which holds digits.onnx and three images in image.npy."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(demo.MODEL, tmp_path)
    np.save("image.npy", np.load(demo.SAMPLES)["images"][:3])
    return tmp_path


@pytest.fixture
def save_onnx():
    """Saves a graph in ONNX's own text syntax as model.onnx."""

    def save(graph_text):
        header = '<ir_version: 9, opset_import: ["" : 18, "custom" : 1]>'
        onnx.save(onnx.parser.parse_model(f"{header} model {graph_text}"), "model.onnx")
        return "model.onnx"

    return save
