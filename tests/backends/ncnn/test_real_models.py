"""Whole models: other people's files, PyTorch's, and what pnnx makes of those."""

import numpy as np
import pytest

import mir
from mir.runtime.samples import random_inputs
from tests.cli.support import invoke, succeed
from tests.support.models import shared_model

from .nets import run_ncnn
from .test_writer import assert_ncnn_agrees, layer_types

pytestmark = pytest.mark.frameworks


@pytest.mark.parametrize(
    "model", ["onnx/ultraface_RFB-320.onnx", "tflite/pretrainedResnet.tflite", "caffe/mtcnn_det2.prototxt"]
)
def test_a_model_of_another_format_runs_in_ncnn(model, tmp_path):
    source, path = shared_model(model), tmp_path / "m.param"
    assert "; verified" in succeed("convert", source, "-o", path)
    graph = mir.load(source)
    feeds = {name: array[:1] for name, array in random_inputs(graph).items()}
    assert_ncnn_agrees(graph, path, feeds)


@pytest.mark.parametrize(
    ("name", "fused"),
    [
        ("shufflenet", "ShuffleChannel"),
        ("detector", "Swish"),
        ("vit", "MultiHeadAttention"),
        ("recogniser", "LSTM"),
    ],
)
def test_a_pytorch_model_runs_in_ncnn(name, fused, tmp_path):
    import torch

    from . import torch_models

    model, x = torch_models.build(name, 4, 32)
    free_batch = ({0: torch.export.Dim.AUTO},)
    graph = mir.load(torch.export.export(model, (torch.cat([x, x]),), dynamic_shapes=free_batch))
    mir.save(graph, tmp_path / "m.param")
    (result,) = run_ncnn(tmp_path / "m.param", {graph.inputs[0].name: x[0].numpy()}).values()
    np.testing.assert_allclose(result, model(x)[0], rtol=1e-3, atol=1e-4)
    assert fused in layer_types(tmp_path / "m.param")


def test_compare_names_the_layer_that_pnnx_was_made_to_get_wrong(tmp_path):
    import torch

    from . import torch_models

    model, x = torch_models.build("resnet", 4, 32)
    torch.export.save(torch.export.export(model, (x,)), source := tmp_path / "m.pt2")
    path = torch_models.run_pnnx(model, x, tmp_path, fp16=True)
    assert "No difference" in succeed("compare", source, path)
    lines = path.read_text().split("\n")
    index = [at for at, line in enumerate(lines) if " 9=1" in line][2]
    lines[index] = lines[index].replace(" 9=1", " 9=4")
    path.write_text("\n".join(lines))
    result = invoke("compare", source, path)
    assert result.exit_code == 1
    assert f"'{lines[index].split()[1]}'" in result.stdout.split("\n")[0]
