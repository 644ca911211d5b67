"""Large tensors are taken out of a file before protobuf parses it."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import mir
from tests.support.checks import assert_close, run_onnxruntime

SIZE = 20_001


def weights(name, seed):
    return numpy_helper.from_array(np.random.default_rng(seed).standard_normal(SIZE, np.float32), name)


def vector(name):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [SIZE])


def save(path, *extra_nodes):
    """With large tensors as initializers, in a Constant, in branches, and packed in four bits."""
    branches = {
        f"{name}_branch": helper.make_graph(
            [helper.make_node("Mul", ["b", f"{name}_w"], [name])],
            name,
            [],
            [vector(name)],
            [weights(f"{name}_w", at)],
        )
        for at, name in enumerate(["then", "else"])
    }
    packed = np.random.default_rng(4).bytes((SIZE + 1) // 2)
    nodes = [
        helper.make_node("Constant", [], ["c"], value=weights("", 2)),
        helper.make_node("DequantizeLinear", ["q", "scale"], ["a"]),
        helper.make_node("Sum", ["a", "c", "w"], ["b"]),
        helper.make_node("If", ["flag"], ["y"], **branches),
        *extra_nodes,
    ]
    stored = [
        helper.make_tensor("q", TensorProto.INT4, [SIZE], packed, raw=True),
        helper.make_tensor("scale", TensorProto.FLOAT, [], [0.5]),
        weights("w", 3),
    ]
    flag = helper.make_tensor_value_info("flag", TensorProto.BOOL, [])
    graph = helper.make_graph(nodes, "g", [flag], [vector(node.output[0]) for node in nodes[3:]], stored)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("other", 1)]
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=opsets), path)
    return path


@pytest.mark.parametrize("flag", [False, True])
def test_they_keep_their_values_wherever_they_lie(tmp_path, flag):
    path, feeds = save(tmp_path / "model.onnx"), {"flag": np.array(flag)}
    assert_close(mir.run(mir.load(path), feeds), run_onnxruntime(path, feeds))


def test_an_unknown_op_keeps_its_tensor(tmp_path):
    table = weights("", 5)
    path = save(tmp_path / "model.onnx", helper.make_node("Look", ["y"], ["z"], domain="other", table=table))
    mir.save(mir.load(path), tmp_path / "copy.onnx")
    (node,) = (node for node in onnx.load(tmp_path / "copy.onnx").graph.node if node.op_type == "Look")
    np.testing.assert_array_equal(*map(numpy_helper.to_array, (node.attribute[0].t, table)))


def test_a_file_that_is_cut_short_is_refused(tmp_path):
    data = (path := save(tmp_path / "model.onnx")).read_bytes()
    for length in range(5, len(data) - 100, len(data) // 7):
        path.write_bytes(data[:length])
        with pytest.raises(mir.MirError, match="cut short"):
            mir.load(path)
