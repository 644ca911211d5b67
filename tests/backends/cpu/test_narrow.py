"""Packed weights, 16-bit floats and banded attention, against the interpreter, which widens everything."""

import numpy as np
import pytest

import mir
from mir import ops
from mir.core.types import as_dtype

from . import narrow_cases
from .narrow_cases import HALVES, blocked
from .support import Cases, assert_agrees


@pytest.mark.frameworks
@pytest.mark.parametrize("flags", ["", "-DMIR_PORTABLE"])
@pytest.mark.parametrize("family", narrow_cases.FAMILIES)
def test_a_family_agrees_with_the_interpreter(family, flags, monkeypatch):
    if flags:
        monkeypatch.setenv("MIR_CFLAGS", f"{flags} -O1")
    narrow_cases.check(family)


def test_activations_are_rounded_only_where_the_model_allows_it():
    c = Cases()
    x, weight = c.input(3, 64), blocked(c, 8, 64, "uint4", 32, zero_point=8)
    c.check(*(c.FullyConnected(x, weight, accuracy_level=level, arithmetic="onnx") for level in (0, 4)))
    c.check(c.Gather(weight, c.data([7], "int64"), arithmetic="onnx"))
    compiled, feeds = mir.compile(c.graph), c.feeds()
    expected = next(iter(mir.run(c.graph, feeds).values()))
    exact, rounded = (
        np.abs(y - expected).max() / np.abs(expected).max() for y in list(compiled(feeds).values())[:2]
    )
    assert exact < 1e-6 < rounded < 2e-2

    feeds["x0"][0, 5], feeds["x0"][1] = np.nan, 0
    for y in list(compiled(feeds).values())[:2]:
        assert np.isnan(y[0]).all() and not y[1].any() and np.isfinite(y[2]).all()
    with pytest.raises(mir.MirError, match="8"):
        compiled(feeds | {"x1": np.array([8])})


@pytest.mark.parametrize("flags", ["", "-DMIR_PORTABLE"])
def test_conversions_of_16_bit_floats_equal_numpys(flags, monkeypatch):
    if flags:
        monkeypatch.setenv("MIR_CFLAGS", flags)
    c, expected = Cases(), []
    for dtype in map(as_dtype, HALVES):
        every = np.arange(2**16, dtype=np.uint16).view(dtype)
        with np.errstate(all="ignore"):
            wide = every.astype(np.float32)
            ties = wide[:-1] / 2 + wide[1:] / 2
            reals = np.concatenate(
                [wide, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [65520, 3.4e38]]
            )
            c.check(c.Cast(c.data(every, dtype), dtype=np.float32), c.Cast(c.data(reals), dtype=dtype))
            expected += [wide, reals.astype(np.float32).astype(dtype).astype(np.float32)]
    compiled = mir.compile(c.graph)
    assert not any(step.fallback for step in compiled.profile(c.given))
    with np.errstate(all="ignore"):
        for actual, wanted in zip(compiled(c.given).values(), expected, strict=True):
            np.testing.assert_array_equal(actual.astype(np.float32), wanted)


@pytest.mark.frameworks
@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 2e-3), ("bfloat16", 2e-2)])
def test_a_model_of_16_bit_floats_is_compiled(dtype, tolerance):
    c, dtype = Cases(), as_dtype(dtype)
    x = c.input("N", 4, 7, 6, dtype=dtype)
    y = c.Relu(c.Conv2D(x, c.weights(5, 4, 3, 3).astype(dtype)))
    y = c.Pad(y, np.array([0, 0, 0, 1]), np.array([0, 0, 0, 2]), np.array(1.5, dtype))
    y = c.FullyConnected(c.Concat(y, y, axis=3), c.weights(9, 14).astype(dtype), c.weights(9).astype(dtype))
    c.check(
        y,
        c.Softmax(c.LayerNorm(y, c.weights(9).astype(dtype), axis=3)),
        c.Transpose(x, permutation=(3, 2, 1, 0)),
    )
    compiled, feeds = mir.compile(c.graph), {"x0": c.weights(1, 4, 7, 6).astype(dtype)}
    kernels = {step.kernel for step in compiled.profile(feeds)}
    assert "packed_product" in kernels and "interpreter" not in kernels
    for actual, wanted in zip(compiled(feeds).values(), mir.run(c.graph, feeds).values(), strict=True):
        assert actual.dtype == dtype
        wanted = wanted.astype(np.float32)
        np.testing.assert_allclose(actual.astype(np.float32), wanted, atol=tolerance * np.abs(wanted).max())


def test_weights_that_branches_capture_stay_packed():
    c = Cases()
    x, weight, branches = c.input(1, 32), blocked(c, 32, 32, "int4", 32), {}
    for name, count in (("then_branch", 1), ("else_branch", 2)):
        branch = branches[name] = c.graph.subgraph(name)
        y, captured = (branch.typed_input(None, value.type) for value in (x, weight))
        for _ in range(count):
            y = branch.add(ops.FullyConnected(y, captured, arithmetic="onnx"))
        branch.output(y)
    c.check(c.If(c.input(dtype="bool"), x, weight, **branches))
    compiled = mir.compile(c.graph)
    for condition in (True, False):
        assert_agrees(compiled, feeds := c.feeds() | {"x1": np.array(condition)})
        assert [step.kernel for step in compiled.profile(feeds)].count("packed_product") == 2 - condition
