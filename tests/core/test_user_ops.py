"""A user's op is never taken for one of mir's."""

import numpy as np

import mir
from mir import ops


class Softplus(ops.Custom):
    def compute(self, x):
        return x + 100


def test_a_class_named_like_a_builtin_keeps_its_own_kernel(tmp_path):
    g = mir.Graph()
    g.output(g.add(Softplus(g.input("x", "float32", (2,)))), "y")
    mir.save(g, tmp_path / "m.mir")
    for graph in (g, mir.optimize(g), mir.parse(str(g)), mir.load(tmp_path / "m.mir")):
        for backend in ("interpreter", "cpu"):
            assert mir.compile(graph, backend)({"x": np.float32([-1, 1])})["y"].tolist() == [99, 101]
