"""Other people's cases and models. ONNX Runtime is the oracle for floats."""

import re
import warnings

import numpy as np
import onnx
import pytest

import mir
from mir.runtime.samples import random_inputs
from tests.backends.tflite import cases as tflite_cases
from tests.support.checks import assert_close, run_onnxruntime
from tests.support.models import example_inputs, named_model, shared_model

from .support import assert_agrees, side_by_side
from .test_export import run_exported

pytestmark = pytest.mark.frameworks


def node_cases():
    """ONNX's cases on tensors, as graphs and feeds. Sizes become constants, as they are in real models."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        collected = collect_testcases()
    for case in collected:
        inputs, outputs = case.data_sets[0]
        if not all(
            isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "biuf" for x in [*inputs, *outputs]
        ):
            continue
        model, feeds = onnx.ModelProto(), {}
        model.CopyFrom(case.model)
        for at, (declared, array) in enumerate(zip(list(model.graph.input), inputs)):
            if at and array.ndim <= 1 and (array.dtype == np.int64 or declared.name == "scales"):
                model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), declared.name))
                model.graph.input.remove(declared)
            else:
                feeds[declared.name] = np.asarray(array)
        yield case.name, model, feeds


def check_together(graphs):
    graph, feeds = side_by_side(
        {name: pair for name, pair in graphs.items() if all(op.is_pure for op in pair[0].walk())}
    )
    assert_agrees(mir.compile(graph), feeds, all_compiled=False)


def test_a_sample_of_onnx_node_cases():
    check_together({name: (mir.load(model), feeds) for name, model, feeds in list(node_cases())[::25]})


def test_a_sample_of_tflite_cases(tmp_path):
    """All the hybrid ones are in it, since their rounding is written once in each back end."""
    graphs = {}
    for at, name in enumerate(tflite_cases.CASES):
        if "hybrid" in name or at % 40 == 0:
            model, folder = tflite_cases.build_case(name), tmp_path / str(at)
            folder.mkdir()
            shapes = {each: array.shape for each, array in model.main.feeds.items()}
            graphs[name] = mir.load(model.save(folder), shapes=shapes), model.main.feeds
    check_together(graphs)


@pytest.mark.parametrize("name", ["resnet50", "minilm"])
def test_named_models(name):
    compiled, feeds = mir.compile(mir.load(named_model(name))), example_inputs(name)
    assert_close(compiled(feeds), run_onnxruntime(named_model(name), feeds))
    assert not any(step.fallback for step in compiled.profile(feeds))


def test_an_int8_model_is_exact():
    graph = mir.load(shared_model("tflite/pretrainedResnet_quant.tflite"))
    assert_agrees(mir.compile(graph), random_inputs(graph))


def test_a_qdq_model_exports_like_the_tflite_model_that_it_came_from(tmp_path):
    source = mir.load(shared_model("tflite/kws_ref_model.tflite"), shapes={"input_1": (1, 49, 10, 1)})
    mir.save(source, tmp_path / "qdq.onnx")
    macros = []
    for graph in (source, mir.load(tmp_path / "qdq.onnx")):
        mir.save(graph, tmp_path / "net.c")
        # Flash and stack follow the code, which rescales in floats for ONNX's rounding.
        macros.append(re.findall("#define (?!NET_FLASH|NET_STACK).*", (tmp_path / "net.h").read_text()))
    assert macros[0] == macros[1] and any("OUTPUT0_SCALE" in line for line in macros[1])
    feeds = {
        "input_1": np.random.default_rng(0).normal(83, 9, (1, 49, 10, 1)).clip(-128, 127).astype(np.int8)
    }
    assert_close(run_exported(tmp_path, graph, feeds, ["-O2"]), mir.run(mir.optimize(graph), feeds))
