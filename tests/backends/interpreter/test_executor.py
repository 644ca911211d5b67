"""What a run promises beyond its numbers."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pytest
import threadpoolctl

import mir
from mir import ops
from mir.backends.interpreter import Interpreter, InterpreterExecutor
from mir.backends.interpreter.integer import IntegerKernels
from mir.base import registry
from mir.core.operation import OPERATION_CLASSES, Origin
from mir.shapes import ShapeInference

from .support import floats, normal

X = floats([-1, 2])
OWN_OPS = [cls for cls in OPERATION_CLASSES.values() if cls.__module__.startswith("mir.ops.")]


def named(graph, op, name):
    graph.rename(graph.add(op), name)
    return op.output


@pytest.fixture
def graph():
    """y = relu(x) + z"""
    graph = mir.Graph()
    x, z = graph.input("x", "float32", ("N",)), graph.input("z", "float32", ("N",))
    graph.output(graph.add(ops.Add(named(graph, ops.Relu(x), "inner"), z)), "y")
    return graph


def test_every_op_has_a_shape_rule_and_a_kernel():
    concrete = [cls for cls in OWN_OPS if not cls.is_abstract]
    assert len(concrete) > 100
    assert [cls for cls in concrete if not ShapeInference.handles(cls)] == []
    quantized_only = [cls for cls in concrete if cls is ops.Requantize or cls.__module__ == "mir.ops.integer"]
    assert [cls for cls in concrete if cls not in quantized_only and not Interpreter.handles(cls)] == []
    assert [
        cls for cls in quantized_only if IntegerKernels.method_for(cls) is IntegerKernels.visit_Operation
    ] == []


def test_an_inner_tensor_needs_only_its_own_inputs(graph):
    assert mir.run(graph, {"x": X}, outputs=["inner"])["inner"].tolist() == [0, 2]


def test_outputs_come_in_the_order_asked(graph):
    assert list(mir.run(graph, {"x": X, "z": X}, outputs=["y", "x", "inner"])) == ["y", "x", "inner"]


def test_a_seed_stands_in_for_all_that_makes_it(graph):
    seen = []
    result = InterpreterExecutor(graph).run(
        {"z": X}, seeds={"inner": X * 10}, hook=lambda op, *_: seen.append(op)
    )
    assert result["y"].tolist() == [-11, 22]
    assert [op.type_name for op in seen] == ["Add"]


def test_a_seed_outlives_its_op_running_for_another_result():
    graph = mir.Graph()
    first, second = graph.add(ops.Split(graph.input("x", "float32", (2,)), graph.constant([1, 1]), axis=0))
    graph.output(graph.add(ops.Add(first, second)), "y")
    assert InterpreterExecutor(graph).run({"x": X}, seeds={first.name: floats([5])})["y"] == 7


@pytest.mark.parametrize("seed", [X.astype(np.float64), X[None]])
def test_a_seed_of_another_type_is_refused(graph, seed):
    with pytest.raises(mir.MirError, match="seed for 'inner' must"):
        InterpreterExecutor(graph).run({"z": X}, seeds={"inner": seed})


def test_a_hook_sees_and_replaces_results(graph):
    seen = []

    def hook(op, operands, results):
        seen.append((operands[0], results[0]))
        return [results[0] + 100] if isinstance(op, ops.Relu) else None

    assert InterpreterExecutor(graph).run({"x": X, "z": X}, hook=hook)["y"].tolist() == [99, 104]
    assert np.array(seen).tolist() == [[[-1, 2], [0, 2]], [[100, 102], [99, 104]]]


def test_a_hook_cannot_change_a_dtype(graph):
    with pytest.raises(mir.MirError, match="Relu was given by the hook float64"):
        InterpreterExecutor(graph).run({"x": X, "z": X}, hook=lambda *_: [np.zeros(2)])


def test_evaluate_runs_one_op(graph):
    assert [each.tolist() for each in InterpreterExecutor.evaluate(graph.operations[0], [X])] == [[0, 2]]


def test_results_share_memory_with_nothing():
    graph, weights, feed = mir.Graph(), X.copy(), X.copy()
    x = graph.input("x", "float32", (2,))
    negated = graph.add(ops.Neg(x))
    for value in (x, graph.constant(weights), negated, negated):
        graph.output(graph.add(ops.Identity(value)))
    results = list(mir.run(graph, {"x": feed}).values())
    for number, result in enumerate(results):
        result[:] = number
    assert [result[0] for result in results] == [0, 1, 2, 3]
    assert weights.tolist() == feed.tolist() == X.tolist()


def test_a_value_is_intact_for_as_long_as_any_view_of_it_is_needed():
    graph, x = mir.Graph(), normal(300, 300)
    negated = graph.add(ops.Neg(graph.input("x", "float32", x.shape)))
    view = graph.add(ops.Transpose(negated, permutation=(1, 0)))
    graph.output(graph.add(ops.Add(graph.add(ops.Relu(negated)), view)), "y")
    np.testing.assert_array_equal(mir.run(graph, {"x": x})["y"], np.maximum(-x, 0) - x.T)


def test_values_are_freed_at_their_last_use():
    graph, x = mir.Graph(), np.ones(250_000, np.float32)
    value = graph.input("x", "float32", x.shape)
    for _ in range(30):
        value = graph.add(ops.Tanh(value))
    graph.output(value)
    executor = InterpreterExecutor(graph)
    tracemalloc.start()
    try:
        executor({"x": x})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2.5 * x.nbytes


def test_an_executor_can_be_pickled(graph):
    executor = pickle.loads(pickle.dumps(mir.compile(graph, "interpreter", threads=1)))
    assert executor({"x": X, "z": X})["y"].tolist() == [-1, 4]


def test_threads_limit_blas_during_the_run_only(graph):
    def limits():
        return {
            pool["num_threads"] for pool in threadpoolctl.threadpool_info() if "numpy" in pool["filepath"]
        }

    if not limits():
        pytest.skip("numpy's BLAS has no thread control")
    seen = []
    with threadpoolctl.threadpool_limits(2):
        InterpreterExecutor(graph, threads=1).run({"x": X, "z": X}, hook=lambda *_: seen.append(limits()))
        assert (seen, limits()) == ([{1}, {1}], {2})


def test_special_values_raise_no_warning():
    graph = mir.Graph()
    graph.output(graph.add(ops.Log(graph.input("x", "float32", (2,)))), "y")
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(mir.run(graph, {"x": floats([0, -1])})["y"], [-np.inf, np.nan])


def test_an_empty_input_runs(graph):
    assert mir.run(graph, {"x": X[:0], "z": X[:0]})["y"].shape == (0,)


def test_a_failure_names_the_op_and_its_origin():
    graph = mir.Graph()
    origin = Origin("aten.embedding", "embed")
    graph.output(
        graph.add(ops.Gather(graph.constant(X), graph.input("i", "int64", (1,)), name="pick", origin=origin))
    )
    with pytest.raises(
        mir.MirError, match=r"Gather 'pick'.*index 2 is out of bounds.*aten.embedding 'embed'"
    ):
        mir.run(graph, {"i": [2]})


def test_an_output_too_large_for_any_memory_is_an_error():
    graph = mir.Graph()
    graph.output(graph.add(ops.Broadcast(graph.constant(1.0), graph.input("shape", "int64", (2,)))))
    with pytest.raises(mir.MirError, match=r"Broadcast has a result of shape \(536870912, .* 128 GiB"):
        mir.run(graph, {"shape": [2**29, 2**29]})


def test_a_constraint_on_a_data_dependent_size_is_checked_once_that_is_known():
    graph = mir.Graph()
    found = graph.add(ops.NonZero(graph.input("x", "float32", (3,))))
    graph.output(graph.add(ops.Reshape(found, graph.constant([2, -1]), name="pairs")), "y")
    assert mir.run(graph, {"x": [1, 0, 1]})["y"].tolist() == [[0], [2]]
    with pytest.raises(mir.MirError, match=r"Reshape 'pairs' needs .* % 2 == 0"):
        mir.run(graph, {"x": [1, 1, 1]})


def test_all_foreign_ops_are_listed_before_any_op_runs(graph):
    value = graph.value("y")
    for op_type in ("Warp", "Blur", "Warp"):
        value = graph.add(ops.Foreign(value, op_type=op_type, reason="unknown"))
    graph.output(value)
    with pytest.raises(mir.MirError, match=r"Warp and 1 more: unknown\n  Blur: unknown"):
        InterpreterExecutor(graph).run({"x": X, "z": X}, hook=lambda *_: pytest.fail("an op ran"))
    assert mir.run(graph, {"x": X, "z": X}, ["y"])["y"].tolist() == [-1, 4]


def test_a_foreign_op_is_lowered_once_its_operands_are_known(monkeypatch):
    def lower(builder, op, operands):
        return [builder.add(ops.ReduceSum(operands[0], axes=operands[1].constant.tolist()))]

    graph = mir.Graph()
    operands = graph.constant([[1, 2], [3, 4]]), graph.input("axes", "int64", (1,))
    graph.output(graph.add(ops.Foreign(*operands, op_type="Sum", lowering="test")), "y")
    monkeypatch.setattr(registry, "find", lambda *key: {("lowerings", "test"): lower}[key])
    assert [InterpreterExecutor(graph)({"axes": [axis]})["y"].tolist() for axis in (0, 1)] == [[4, 6], [3, 7]]


def test_a_custom_op_brings_its_kernel_and_is_held_to_its_dtype():
    class Scaled(ops.Custom):
        wide: bool = False

        def compute(self, x):
            return x * (np.float64(3) if self.wide else 3)

    graph = mir.Graph()
    x = graph.input("x", "float32", (2,))
    good, bad = graph.add(Scaled(x)), graph.add(Scaled(x, wide=True))
    assert mir.run(graph, {"x": X}, [good.name])[good.name].tolist() == [-3, 6]
    with pytest.raises(mir.MirError, match=r"Scaled gave float64\[2\] for a result of float32\[2\]"):
        mir.run(graph, {"x": X}, [bad.name])
