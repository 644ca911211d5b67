"""Whole models, and ONNX's node cases, written and run in ONNX Runtime."""

import warnings

import numpy as np
import onnx
import pytest

import mir
from mir.runtime.samples import random_inputs
from tests.support.checks import assert_close, run_onnxruntime
from tests.support.models import NAMED_MODELS, example_inputs, named_model, shared_model

from ..test_conformance import LISTED, as_arrays, assert_matches


@pytest.mark.parametrize("prepare", [mir.Graph.copy, mir.optimize])
@pytest.mark.parametrize(
    "name", ["ultraface_RFB-320", "ch_ppocr_mobile_v2.0_cls_mobile", "silero_vad_16k_sequence"]
)
def test_real_models(exported, name, prepare):
    source = shared_model(f"onnx/{name}.onnx")
    graph = mir.load(source)
    feeds = random_inputs(graph)
    assert_close(run_onnxruntime(exported(prepare(graph)), feeds), run_onnxruntime(source, feeds))


@pytest.mark.parametrize(("rate", "samples"), [(16000, 576), (8000, 288)])
def test_both_branches_of_a_real_model(exported, rate, samples):
    source = shared_model("onnx/silero_vad.onnx")
    audio = np.sin(np.arange(samples, dtype=np.float32) / 9)[None]
    feeds = {"input": audio, "state": np.zeros((2, 1, 128), np.float32), "sr": np.array(rate)}
    assert_close(
        run_onnxruntime(exported(mir.optimize(mir.load(source))), feeds), run_onnxruntime(source, feeds)
    )


@pytest.mark.frameworks
@pytest.mark.parametrize("name", NAMED_MODELS)
def test_named_models(exported, name):
    feeds = example_inputs(name)
    path = exported(mir.optimize(mir.load(named_model(name))))
    assert_close(run_onnxruntime(path, feeds), run_onnxruntime(named_model(name), feeds))


@pytest.mark.frameworks
def test_optimised_speech_keeps_its_length_where_a_duration_is_on_a_tie(exported):
    source, feeds = named_model("piper"), example_inputs("piper", length=12)
    path = exported(mir.optimize(mir.load(source)))
    (name,) = (node.input[0] for node in onnx.load(source).graph.node if node.op_type == "Ceil")
    for duration in run_onnxruntime(source, feeds, [name])[name].flat[:6]:
        on_tie = feeds | {"scales": np.array([0, np.ceil(duration) / duration, 0], np.float32)}
        assert_close(run_onnxruntime(path, on_tie), run_onnxruntime(source, on_tie))


@pytest.mark.frameworks
def test_an_optimised_decoder_takes_an_empty_cache(exported):
    feeds = example_inputs("distilgpt2", past=0)
    graph = mir.load(named_model("distilgpt2"))
    assert_close(run_onnxruntime(exported(mir.optimize(graph)), feeds), mir.run(graph, feeds))


def _passes_in_onnxruntime(model, feeds, case):
    try:
        results = list(run_onnxruntime(model, feeds).values())
        assert_matches(results, as_arrays(case.data_sets[0][1]), case.rtol, max(case.atol, 1e-5))
    except Exception:
        return False
    return True


@pytest.mark.frameworks
@pytest.mark.parametrize("opset", [13, None])
def test_node_cases_that_onnx_runtime_passes_still_pass(exported, opset):
    """Every input but the first becomes a weight, as it is in real models."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in collect_testcases(None) if "expanded" not in case.name]
    checked, refusals, failed = 0, [], []
    for case in cases:
        model, inputs = (
            onnx.ModelProto.FromString(case.model.SerializeToString()),
            as_arrays(case.data_sets[0][0]),
        )
        if case.name.removeprefix("test_") in LISTED or not all(isinstance(x, np.ndarray) for x in inputs):
            continue
        named = [(value.name, x) for value, x in zip(model.graph.input, inputs)]
        model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in named[1:])
        if not _passes_in_onnxruntime(model, feeds := dict(named[:1]), case):
            continue
        try:
            path = exported(mir.optimize(mir.load(model)), opset=opset)
        except mir.MirError as error:
            refusals.append(str(error))
            continue
        checked += 1
        if not _passes_in_onnxruntime(path, feeds, case):
            failed.append(case.name)
    assert not failed
    assert [each for each in refusals if not (opset and "opset" in each) and "unknown type" not in each] == []
    assert checked > 700
