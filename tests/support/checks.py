"""What it means for two results to agree, and ONNX Runtime as an oracle."""

import os
from collections.abc import Mapping

import numpy as np


def assert_close(actual, expected, tolerance=1e-4, name="result"):
    """Assert equal dtypes and shapes, equal integers, and floats within `tolerance` of the largest expected.

    NaNs and infinities must be in the same places. Dicts, lists and tuples are compared item by item.
    """
    if isinstance(expected, Mapping):
        assert list(actual) == list(expected), f"{name} has the keys {list(actual)}, not {list(expected)}"
        for key in expected:
            assert_close(actual[key], expected[key], tolerance, key)
    elif isinstance(expected, list | tuple) and isinstance(actual, list | tuple):
        assert len(actual) == len(expected), f"{name} has {len(actual)} items, not {len(expected)}"
        for index, (ours, theirs) in enumerate(zip(actual, expected)):
            assert_close(ours, theirs, tolerance, f"{name}[{index}]")
    else:
        _assert_arrays_close(np.asarray(actual), np.asarray(expected), tolerance, name)


def _assert_arrays_close(actual, expected, tolerance, name):
    assert actual.dtype == expected.dtype, f"{name} is {actual.dtype}, not {expected.dtype}"
    assert actual.shape == expected.shape, f"{name} has the shape {actual.shape}, not {expected.shape}"
    if not any(word in expected.dtype.name for word in ("float", "complex")):
        np.testing.assert_array_equal(actual, expected, err_msg=name)
        return
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    actual, expected = actual.astype(wide), expected.astype(wide)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest, err_msg=name)


def run_onnxruntime(model_or_path, feeds, outputs=None):
    """Run an ONNX model without ONNX Runtime's graph optimisations, which change quantized results.

    Returns a dict of name to array, as `mir.run` does. `outputs` may name inner tensors.
    """
    import onnx
    import onnxruntime

    is_path = isinstance(model_or_path, str | os.PathLike)
    if is_path and outputs is None:
        source = os.fspath(model_or_path)
    else:
        model = onnx.load(model_or_path) if is_path else model_or_path
        declared = {output.name for output in model.graph.output}
        inner = [onnx.ValueInfoProto(name=name) for name in outputs or () if name not in declared]
        # Concatenated protobuf messages merge, which adds the outputs and leaves the caller's model alone.
        addition = onnx.ModelProto(graph=onnx.GraphProto(output=inner))
        source = model.SerializeToString() + addition.SerializeToString()

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()] if outputs is None else list(outputs)
    return dict(zip(names, session.run(names, dict(feeds))))
