"""Runs one op through the public interface."""

import numpy as np

import mir


def run_op(op_class, x, *others, **attributes):
    """The op's result, or a tuple of several. Each must have the dtype and static dims that were inferred."""
    graph, x = mir.Graph(), np.asarray(x)
    op = op_class(graph.input("x", x.dtype, x.shape), *map(graph.constant, others), **attributes)
    graph.add(op)
    for value in op.outputs:
        graph.output(value)
    results = tuple(mir.run(graph, {"x": x}).values())
    for value, result in zip(op.outputs, results, strict=True):
        assert result.dtype == value.dtype
        for dim, size in zip(value.shape, result.shape, strict=True):
            assert dim == size or not isinstance(dim, int), f"inferred {value.shape}, got {result.shape}"
    return results[0] if len(results) == 1 else results


def run_in_format(data_format, op_class, x, *others, **attributes):
    """Like `run_op` in either format, with x and the results given channels first."""
    if data_format == "NCHW":
        return run_op(op_class, x, *others, **attributes)
    results = run_op(op_class, np.moveaxis(x, 1, -1).copy(), *others, data_format="NHWC", **attributes)
    if isinstance(results, tuple):
        return tuple(np.moveaxis(result, -1, 1) for result in results)
    return np.moveaxis(results, -1, 1)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def counting(*shape, start=0):
    return np.arange(start, start + np.prod(shape), dtype=np.float32).reshape(shape)


def floats(values):
    return np.array(values, np.float32)
