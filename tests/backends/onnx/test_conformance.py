"""ONNX's own node tests, through the standard backend interface. With `-s` it prints the score."""

import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import mir
from mir.backends.onnx import backend
from tests.support.checks import assert_close, run_onnxruntime

from .expected_failures import DISPUTED, RANDOM, REFUSED, ROUNDING

MESSAGES = {name: message for message, names in REFUSED.items() for name in names}
LISTED = {*MESSAGES, *RANDOM, *ROUNDING, *DISPUTED}


def as_arrays(data):
    if isinstance(data, list | tuple):
        return [as_arrays(item) for item in data]
    if isinstance(data, onnx.TensorProto):
        return numpy_helper.to_array(data)
    return None if data is None else np.asarray(data)


def assert_matches(actual, expected, rtol, atol):
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        for ours, theirs in zip(actual, expected, strict=True):
            assert_matches(ours, theirs, rtol, atol)
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if "float" in expected.dtype.name:
            rtol = max(rtol, 2**-6) if expected.dtype.name == "bfloat16" else rtol  # as ONNX's runner does
            np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol, atol)
        else:
            np.testing.assert_array_equal(actual, expected)


def check(case, atol=None):
    model = backend.prepare(case.model)
    for inputs, outputs in case.data_sets:
        assert_matches(model.run(as_arrays(inputs)), as_arrays(outputs), case.rtol, atol or case.atol)


def check_listed(name, case):
    """It still fails, and only in the way that the list says."""
    if name in MESSAGES:
        with pytest.raises(mir.MirError, match=MESSAGES[name]):
            check(case)
        return
    with pytest.raises(AssertionError):
        check(case)
    inputs, outputs = as_arrays(case.data_sets[0])
    results = backend.run_model(case.model, inputs)
    assert [(x.dtype, x.shape) for x in results] == [(x.dtype, x.shape) for x in outputs]
    if name in ROUNDING:
        check(case, atol=ROUNDING[name])
    elif name in DISPUTED:
        feeds = dict(zip([value.name for value in case.model.graph.input], inputs))
        assert_close(list(results), list(run_onnxruntime(case.model, feeds).values()))


def is_numeric_and_standard(case):
    graph = case.model.graph
    types = [value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)]
    is_numeric = not {onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING} & set(types)
    return is_numeric and not any(node.domain for node in graph.node)


@pytest.mark.frameworks
def test_the_node_suite():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = {case.name.removeprefix("test_"): case for case in collect_testcases(None)}
    surprises = []
    for name, case in cases.items():
        try:
            check_listed(name, case) if name in LISTED else check(case)
        except (Exception, pytest.fail.Exception) as error:
            surprises.append(f"{name}{' (listed)' * (name in LISTED)}: {' '.join(str(error).split())[:200]}")
    assert not surprises, "\n".join(surprises)
    assert not LISTED - set(cases)

    core = {name for name, case in cases.items() if is_numeric_and_standard(case)}
    print(f"passed {len(core - LISTED)} of {len(core)}, and {len(cases) - len(LISTED)} of all {len(cases)}")
    assert len(core - LISTED) >= 0.97 * len(core)
