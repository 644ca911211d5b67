"""Each layer, held to the `ncnn` package."""

import numpy as np
import pytest

import mir
from mir.backends.ncnn.reader import supported_ops

from .cases import CASES
from .nets import run_ncnn, write_net


def blobs_for(graph, shapes):
    rng = np.random.default_rng(1)
    return {
        x.name: rng.integers(-1, 7, shape, np.int32)
        if x.dtype == np.int32
        else rng.normal(size=shape).astype("f4")
        for x, shape in zip(graph.inputs, shapes, strict=True)
    }


def check(path, graph, shapes):
    blobs = blobs_for(graph, shapes)
    actual, expected = (
        mir.run(graph, {name: blob[None] for name, blob in blobs.items()}),
        run_ncnn(path, blobs),
    )
    assert list(actual) == list(expected)
    for name, blob in expected.items():
        assert blob.size
        np.testing.assert_allclose(actual[name], blob[None], rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.frameworks
@pytest.mark.parametrize(("layers", "shapes", "weights"), CASES, ids=[case[0][:70] for case in CASES])
def test_a_layer_computes_what_ncnn_does(tmp_path, layers, shapes, weights):
    path = write_net(tmp_path, layers, shapes, weights)
    check(path, mir.load(path), shapes)
    # With free sizes, a run gives the same or is refused for a size on which the layer's meaning depends.
    free = {
        name: (1, *(f"{name}{axis}" for axis in range(len(shape)))) for name, shape in zip("abcd", shapes)
    }
    try:
        check(path, mir.load(path, shapes=free), shapes)
    except mir.MirError as error:
        assert layers.startswith(SIZE_DEPENDENT), error


SIZE_DEPENDENT = (
    "BinaryOp 0=1",
    "Squeeze",
    "InnerProduct 0=3 1=1 2=72",
    "LayerNorm",
    "Gemm 3=1",
    "RotaryEmbed 0=0",
    "Interp 0=2 1=2.0 2=1.1",
)


def test_every_layer_has_a_case():
    used = {layer.split()[0] for layers, _, _ in CASES for layer in layers.split(";")}
    assert set(supported_ops()) - used == {"Input"}
