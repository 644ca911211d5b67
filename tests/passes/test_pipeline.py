"""The whole optimiser, on random graphs and on real models."""

import pytest

import mir
from mir.runtime.samples import random_inputs
from tests.support.checks import assert_close, run_onnxruntime
from tests.support.models import example_inputs, named_model, shared_model
from tests.support.random_graphs import random_feeds, random_graph


@pytest.mark.parametrize("passes", [None, ["to_nhwc"], ["to_nchw"]], ids=str)
@pytest.mark.frameworks
def test_random_graphs_keep_their_results(passes):
    for seed in range(60):
        graph = random_graph(seed)
        optimized = mir.optimize(graph, passes)
        optimized.verify()
        feeds = random_feeds(graph, seed)
        assert_close(mir.run(optimized, feeds), mir.run(graph, feeds))


@pytest.mark.parametrize(
    "name", ["ultraface_RFB-320", "ch_ppocr_mobile_v2.0_cls_mobile", "silero_vad_16k_sequence"]
)
@pytest.mark.parametrize("passes", [None, ["to_nhwc"]], ids=str)
def test_real_models_keep_their_results(name, passes):
    path = shared_model(f"onnx/{name}.onnx")
    graph = mir.optimize(mir.load(path), passes)
    feeds = random_inputs(graph)
    assert_close(mir.run(graph, feeds), run_onnxruntime(path, feeds))


def test_a_converted_network_has_transposes_only_at_its_edges():
    graph = mir.optimize(mir.load(shared_model("onnx/PP-OCRv6_det_small.onnx")), ["to_nhwc"])
    for op in graph.operations:
        if isinstance(op, mir.ops.Transpose):
            assert op.x in graph.inputs or op.output in graph.outputs
        assert not isinstance(op, mir.ops.Spatial) or op.data_format == "NHWC"


@pytest.mark.frameworks
@pytest.mark.parametrize(("name", "layers"), [("minilm", 6), ("distilgpt2", 6), ("whisper_encoder", 4)])
def test_each_transformer_layer_becomes_one_attention(name, layers):
    graph = mir.optimize(mir.load(named_model(name)))
    assert sum(isinstance(op, mir.ops.Attention) for op in graph.operations) == layers
    feeds = example_inputs(name)
    assert_close(mir.run(graph, feeds), run_onnxruntime(named_model(name), feeds))
