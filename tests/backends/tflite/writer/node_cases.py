"""ONNX's node cases, through the writer and into LiteRT."""

import warnings

import numpy as np

import mir
from tests.backends.onnx.test_conformance import LISTED, as_arrays, assert_matches, is_numeric_and_standard

from .support import KERNELS, Written


def numeric_cases():
    """Those that mir's interpreter passes as they stand."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    return [
        case
        for case in cases
        if is_numeric_and_standard(case) and case.name.removeprefix("test_") not in LISTED
    ]


def converts(case, folder):
    """False if it is refused. Raises if the file gives anything but the expected outputs."""
    inputs, outputs = as_arrays(case.data_sets[0])
    graph = mir.load(case.model)
    try:
        written = Written(graph, folder)
    except mir.MirError as error:
        assert "TFLite cannot express" in str(error)
        return False
    feeds = dict(zip((value.name for value in graph.inputs), inputs, strict=True))
    for kernels in KERNELS:
        results = written.run(feeds, kernels)
        for value, expected in zip(graph.outputs, outputs, strict=True):
            # float16 is computed in float32, so a result may be two of its own steps away.
            rtol = max(case.rtol, 2e-3 * (expected.dtype == np.float16))
            assert_matches(results[value.name], expected, rtol, max(case.atol, 1e-5))
    return True
