import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

import mir
import mir.demo
from mir import ops
from mir.core.operation import OPERATION_CLASSES, declared_attributes
from mir.core.types import as_dtype
from mir.core.weights import LazyArray, MissingArray
from tests.support.checks import assert_close, run_onnxruntime
from tests.text.samples import EVERYTHING, WEIGHTS

HERE = Path(__file__).parent


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a model 模型.mir"


def graph_of(*arrays):
    graph = mir.Graph()
    for index, array in enumerate(arrays):
        graph.output(graph.add(ops.Constant(data=array)), f"w{index}")
    return graph


def saved_and_loaded(graph, path, **options):
    mir.save(graph, path)
    return mir.load(path, **options)


def test_nothing_is_lost(path):
    graph = saved_and_loaded(mir.parse(EVERYTHING, WEIGHTS), path)
    assert str(graph) == EVERYTHING
    np.testing.assert_array_equal(graph.value("twin").constant, WEIGHTS["w"])


def test_a_file_of_version_1_still_loads():
    """Never write this file again: it stands for those that users hold."""
    graph = mir.load(HERE / "version1.mir")
    assert str(graph) == EVERYTHING
    np.testing.assert_array_equal(graph.value("w").constant, WEIGHTS["w"])


def test_the_ops_and_attributes_of_version_1_remain():
    for line in (HERE / "version1_ops.txt").read_text().splitlines():
        name, *attributes = line.split()
        assert set(attributes) <= set(declared_attributes(OPERATION_CLASSES[name])), name


def test_a_stored_model_agrees_with_onnx_runtime(path):
    feeds = {"image": np.random.default_rng(0).random((3, 1, 8, 8), np.float32)}
    graph = saved_and_loaded(mir.load(mir.demo.MODEL), path)
    assert_close(mir.run(graph, feeds), run_onnxruntime(mir.demo.MODEL, feeds))


def test_safetensors_reads_the_file_and_defaults_are_stored(path):
    mir.save(mir.parse(EVERYTHING, WEIGHTS), path)
    with safe_open(path, "numpy") as file:
        assert list(file.keys()) == ["w"]
        np.testing.assert_array_equal(file.get_tensor("w"), WEIGHTS["w"])
        assert file.metadata()["mir.version"] == "2"
        assert 'data_format="NCHW", strides=(1, 1)' in file.metadata()["mir.graph"]


def test_every_dtype_comes_back_mapped_and_aligned(path):
    names = "bool int8 uint16 int64 uint64 float16 float64 complex64 complex128 bfloat16 float8_e4m3fn "
    names += "float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn int4 uint4 int2"
    large = [(np.arange(69).reshape(3, 23) % 2).astype(as_dtype(name)) for name in names.split()]
    arrays = large + [array[0, :2] for array in large] + [array[:0] for array in large]
    loaded = [value.constant for value in saved_and_loaded(graph_of(*arrays), path).outputs]
    assert [(a.dtype, a.shape, a.tobytes()) for a in loaded] == [
        (a.dtype, a.shape, a.tobytes()) for a in arrays
    ]
    assert not any(array.flags.owndata or array.flags.writeable for array in loaded[: len(large)])


def test_views_of_one_buffer_stay_distinct(path):
    base = np.arange(100, dtype=np.float32).reshape(10, 10)
    lazy = LazyArray(base.dtype, base.shape, lambda: -base)
    views = [base, base.T, base[::-1], base[:, ::2], base.view(np.int32), np.broadcast_to(base[0], (10, 10))]
    graph = saved_and_loaded(graph_of(*views, base.astype(">f4"), base[0].astype(">f4"), lazy), path)
    for value, expected in zip(graph.outputs, [*views, base, base[0], -base], strict=True):
        np.testing.assert_array_equal(value.constant, expected)


def test_keys_never_collide(path):
    graph = mir.Graph()
    names = ["__metadata__", "\n", "\\n", "\ud800", ""]
    for index, name in enumerate(names):
        graph.output(graph.constant(np.full(99, index)), name)
    loaded = saved_and_loaded(graph, path)
    assert [loaded.value(name).constant[0] for name in names] == [0, 1, 2, 3, 4]


def test_missing_weights_keep_their_reason(path):
    graph = saved_and_loaded(graph_of(MissingArray(np.dtype("float32"), (2,), "net.bin is absent.")), path)
    with pytest.raises(mir.MirError, match=r"net\.bin is absent"):
        mir.run(graph, {})


def test_an_attribute_that_cannot_be_stored_is_refused(path):
    graph = mir.Graph()
    graph.add(ops.Foreign(op_type="odd", properties={"thing": object()}))
    with pytest.raises(mir.MirError, match="odd: an attribute holds a object"):
        mir.save(graph, path)
    assert not path.exists()


def test_neither_saving_nor_loading_copies_the_weights(path):
    weights = np.arange(1 << 23, dtype=np.float32).reshape(1, 2048, 4096)
    graph = graph_of(weights, weights.transpose(0, 2, 1))
    tracemalloc.start()
    loaded = saved_and_loaded(graph, path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < weights.nbytes / 3
    assert np.array_equal(loaded.outputs[1].constant, weights.transpose(0, 2, 1))


def test_arrays_past_4_gigabytes_are_found(path):
    text = """graph() {
        %a = Constant(data=uint8[4294967296]{...})
        %b = Constant(data=uint8[1]{...})
        return %b }"""
    header = {
        "__metadata__": {"mir.version": "1", "mir.graph": text},
        "a": {"dtype": "U8", "shape": [2**32], "data_offsets": [0, 2**32]},
        "b": {"dtype": "U8", "shape": [1], "data_offsets": [2**32, 2**32 + 1]},
    }
    encoded = json.dumps(header).encode()
    with path.open("wb") as stream:
        stream.write(len(encoded).to_bytes(8, "little") + encoded)
        stream.seek(2**32, 1)  # a hole, which takes no disk
        stream.write(b"\x07")
    assert mir.load(path).value("b").constant.tolist() == [7]
    path.unlink()


def test_saving_over_the_mapped_file(path):
    weights = np.arange(5000.0)
    first = saved_and_loaded(graph_of(weights), path)
    first.output(first.constant(-weights), "more")
    second = saved_and_loaded(first, path)
    for graph in (first, second):
        np.testing.assert_equal([value.constant for value in graph.outputs], [weights, -weights])


def test_the_text_form_loads_as_a_file(path):
    path.write_text(EVERYTHING, encoding="utf-8-sig", newline="\r\n")
    assert str(mir.load(path)) == EVERYTHING
    path.write_text(EVERYTHING, encoding="utf-16")
    with pytest.raises(mir.MirError, match="UTF-8"):
        mir.load(path)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"mir.version": "3"}, "format version 3, .* up to version 2. Upgrade"),
        ({"format": "pt"}, "holds no mir graph"),
        (
            {"mir.version": "1", "mir.graph": "graph() { return Neg(int8[3]{@w}) }"},
            "holds no array 'w' of int8",
        ),
    ],
)
def test_other_safetensors_files_get_a_clear_message(path, metadata, message):
    save_file({"w": np.zeros(3, np.uint8)}, path, metadata)
    with pytest.raises(mir.MirError, match=message):
        mir.load(path)


RESIZABLE = """graph(%x: float32[N, H], %y: float32[N, 4]) {
  require H % 2 == 0 from "Reshape 'gone'"
  %z = Concat(%x, %y, axis=1)
  %f = "odd"(%x) : float32[N, 2 * H]
  return %z, %f
}"""


def test_shapes_given_on_load_reach_every_type(path):
    graph = saved_and_loaded(mir.parse(RESIZABLE), path, shapes={"x": (3, 6)})
    assert [value.shape for value in (*graph.inputs, *graph.outputs)] == [(3, 6), (3, 4), (3, 10), (3, 12)]


def test_a_constraint_that_outlived_its_op_follows_its_symbol(path):
    graph = saved_and_loaded(mir.parse(RESIZABLE), path, shapes={"x": (1, "W")})
    assert list(map(str, graph.constraints)) == ["Reshape 'gone' needs W % 2 == 0"]


def test_a_changed_fixed_dim_makes_foreign_shapes_unknown(path):
    graph = saved_and_loaded(mir.parse(RESIZABLE), path, shapes={"y": ("N", 5)})
    assert str(graph.value("z").shape) == "(N, H + 5)"
    assert graph.value("f").shape is None


def test_a_subgraph_keeps_its_outlived_constraints_under_other_shapes(path):
    graph = saved_and_loaded(mir.parse(EVERYTHING, WEIGHTS), path, shapes={"x": ("B", 3, 8, 4)})
    branch = graph.value("z").producer.then_branch
    assert list(map(str, branch.constraints)) == ["Gather 'gone too' needs B >= 2"]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [({"x": (1, 5)}, "Reshape 'gone' needs H % 2 == 0"), ({"x": (1, 2), "y": (2, 4)}, "input 'y' needs")],
)
def test_shapes_that_the_model_cannot_take_are_refused(path, shapes, message):
    with pytest.raises(mir.MirError, match=message):
        saved_and_loaded(mir.parse(RESIZABLE), path, shapes=shapes)
