"""Slips in calling the top-level functions get a message."""

import pytest

import mir
from mir.demo import MODEL


@pytest.mark.parametrize(
    "call",
    [mir.compile, mir.optimize, mir.extract, lambda g: mir.run(g, {}), lambda g: mir.save(g, mir.Graph())],
)
def test_a_path_is_no_graph(call):
    with pytest.raises(mir.MirError, match=r"expected a Graph, but got a str\. `mir\.load`"):
        call(str(MODEL))


def test_a_name_that_is_too_long_for_the_file_system(tmp_path):
    path = tmp_path / f"{'x' * 300}.onnx"
    with pytest.raises(mir.MirError, match="too long"):
        mir.load(path)
    with pytest.raises(mir.MirError, match="too long"):
        mir.save(mir.load(MODEL), path)
