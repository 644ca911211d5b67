import pickle
import sys

import numpy as np
import pytest

import mir
from mir.analysis.cost import cost_of
from tests.support.large_graphs import deep


@pytest.mark.frameworks
def test_nothing_recurses_over_the_depth_of_a_graph(tmp_path):
    steps = sys.getrecursionlimit() // 2 + 100  # Each leaves two ops in the chain.
    graph = mir.optimize(deep(4 * steps))
    for suffix in (".mir", ".onnx"):
        mir.save(graph, tmp_path / f"deep{suffix}")
        graph = mir.load(tmp_path / f"deep{suffix}")
    graph = pickle.loads(pickle.dumps(graph))
    assert sum(1 for op in graph.operations if op.inputs) > sys.getrecursionlimit()

    graph.verify()
    cost_of(graph)
    mir.save(graph, tmp_path / "deep.dot")
    assert not mir.diff(graph, mir.extract(graph)).changes
    assert mir.run(graph, {"x": np.zeros((1, 4), np.float32)})["y"].tolist() == [[1, 1, 1, 1]]  # tanh(600)
