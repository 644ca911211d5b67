"""Quantized graphs from other formats become TFLite's integer, hybrid and narrow-weight forms."""

import numpy as np
import pytest

import mir
from mir import ops
from tests.support.checks import run_onnxruntime

from .support import ALL_KERNELS, KERNELS, Written, graph_of, normal
from .test_files import small_cnn

pytestmark = pytest.mark.frameworks

FLOAT32, FLOAT16, UINT8, INT16, INT8, INT4 = 0, 1, 3, 7, 9, 17
SAMPLES = [{"x": normal(1, 3, 6, 8, seed=seed)} for seed in range(8)]


def inner_types(written):
    return {written.main.tensors[n].type for op in written.main.operators[1:-1] for n in op.outputs}


def qdq_model(folder, **options):
    """As ONNX Runtime's own quantizer makes it."""
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        rest = iter(SAMPLES)

        def get_next(self):
            return next(self.rest, None)

    mir.save(graph_of(small_cnn, x=(1, 3, 6, 8)), folder / "float.onnx", opset=21)
    types = {name: quantization.QuantType[value] for name, value in options.items() if name.endswith("_type")}
    operators = [
        "Conv",
        "Gemm",
        "Add",
        "Sub",
        "Mul",
        "Relu",
        "Clip",
        "Sigmoid",
        "MaxPool",
        "GlobalAveragePool",
        "Flatten",
        "Reshape",
    ]
    quantization.quantize_static(
        folder / "float.onnx",
        folder / "qdq.onnx",
        Samples(),
        op_types_to_quantize=operators,
        **(options | types),
    )
    return folder / "qdq.onnx"


@pytest.mark.parametrize(
    ("options", "inner"),
    [
        ({"activation_type": "QInt8", "per_channel": True}, INT8),
        ({"activation_type": "QUInt8", "per_channel": True}, INT8),
        ({"activation_type": "QUInt8", "weight_type": "QUInt8"}, UINT8),
        (
            {
                "activation_type": "QInt16",
                "per_channel": True,
                "extra_options": {"ActivationSymmetric": True},
            },
            INT16,
        ),
    ],
)
def test_a_qdq_model_computes_in_integers(options, inner, tmp_path):
    path = qdq_model(tmp_path, **options)
    written = Written(mir.load(path), tmp_path, io_layout="NHWC")
    assert (written.operators[0], written.operators[-1], inner_types(written)) == (
        "QUANTIZE",
        "DEQUANTIZE",
        {inner},
    )
    x = normal(1, 3, 6, 8, seed=9)
    expected = run_onnxruntime(path, {"x": x})["y"]
    written.assert_gives({"x": x.transpose(0, 2, 3, 1)}, [expected], 0.02 * np.abs(expected).max())


@pytest.mark.parametrize(("scheme", "version"), [("int8", 3), ("int16", 4)])
def test_the_quantizers_models_give_the_interpreters_integers(scheme, version, tmp_path):
    graph = mir.quantize(graph_of(small_cnn, x=(1, 3, 6, 8)), SAMPLES, scheme, strict=True)
    written = Written(graph, tmp_path)
    np.testing.assert_array_equal(written.run(SAMPLES[0])["y"], mir.run(graph, SAMPLES[0])["y"])
    assert written.versions["CONV_2D"] == version and FLOAT32 not in inner_types(written)


@pytest.mark.parametrize("dtypes", [("int8", "int16"), ("int16", "int8"), ("uint8", "int8")])
@pytest.mark.parametrize(
    ("op_class", "function"),
    [
        (ops.Sigmoid, lambda x: 1 / (1 + np.exp(-x))),
        (ops.Silu, lambda x: x / (1 + np.exp(-x))),
        (ops.HardSigmoid, lambda x: np.clip(x / 6 + 0.5, 0, 1)),
        (ops.HardSwish, lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    ],
)
def test_activations_stay_in_integers_whatever_their_scales(op_class, function, dtypes, tmp_path):
    source, result = (
        mir.Quantization(dtype, 4 / 128 ** np.dtype(dtype).itemsize, 128 * (dtype == "uint8"))
        for dtype in dtypes
    )
    g = mir.Graph()
    g.output(
        g.add(
            op_class(
                g.input("x", dtypes[0], (99,), quantization=source), quantization=result, arithmetic="onnx"
            )
        ),
        "y",
    )
    written, x = Written(g, tmp_path), source.quantize(np.linspace(-3.9, 3.9, 99))
    assert "DEQUANTIZE" not in written.operators
    np.testing.assert_allclose(
        result.dequantize(written.run({"x": x})["y"]), function(source.dequantize(x)), atol=4 / 128
    )


@pytest.mark.parametrize(("dtype", "zero_point"), [("int16", -9000), ("uint16", 30000)])
def test_16_bits_may_have_a_zero_point(dtype, zero_point, tmp_path):
    """ONNX Runtime's quantizer gives them one by default, and few of LiteRT's kernels take it."""
    scheme = mir.Quantization(dtype, 2**-12, zero_point)

    def moved(b, x):
        x = b.add(ops.Quantize(x, quantization=scheme))
        x = b.pad(b.pad(b.concat([x, b.reverse(x, 0)], 0), [1], [0]), [0], [2], mode="reflect")
        return b.add(ops.Dequantize(x))

    x = normal(3)
    expected = np.pad(np.concatenate([np.float32([0]), x, x[::-1]]), (0, 2), "reflect")
    Written(graph_of(moved, x=(3,)), tmp_path).assert_gives({"x": x}, [expected], 2**-12)


def test_a_mask_saturates_at_the_low_end(tmp_path):
    def masked(b, x, keep):
        scores = b.plus(x, b.select(keep, b.constant(0, "float32"), np.finfo(np.float32).min))
        return b.add(ops.Quantize(scores, quantization=mir.Quantization("int8", 0.5, -5)))

    written = Written(graph_of(masked, x=(2,), keep=("bool", (2,))), tmp_path)
    feeds = {"x": np.float32([1, 1]), "keep": np.array([True, False])}
    written.assert_gives(feeds, [np.int8([-3, -128])], 0, ALL_KERNELS)


def test_a_grouped_hybrid_convolution_may_have_one_scale(tmp_path):
    stored, x = np.arange(-4, 4, dtype=np.int8).reshape(4, 2, 1, 1), normal(1, 4, 1, 1)

    def grouped(b, x):
        return b.add(
            ops.Conv2D(x, b.constant(stored, quantization=mir.Quantization("int8", 0.1, 0)), groups=2)
        )

    expected = (stored.reshape(2, 2, 2) * np.float32(0.1)) @ x.reshape(2, 2, 1)
    Written(graph_of(grouped, x=x.shape), tmp_path).assert_gives({"x": x}, [expected.reshape(x.shape)], 0.01)


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_a_volume_may_have_narrow_weights(dtype, tmp_path):
    stored, x = np.arange(-12, 12).reshape(1, 3, 2, 2, 2), normal(1, 3, 2, 2, 2)

    def conv(b, x):
        if dtype == "float16":
            return b.add(ops.Conv3D(x, b.cast(b.constant(stored, dtype), "float32")))
        weight = b.constant(stored, dtype, quantization=mir.Quantization(dtype, 1.0, 0))
        return b.add(ops.Conv3D(x, weight, arithmetic="onnx"))

    expected = np.float32((stored * x).sum(keepdims=True))
    Written(graph_of(conv, x=x.shape), tmp_path).assert_gives({"x": x}, [expected])


def block_weights(zero_point=8, least_scale=-0.1, block_size=32):
    rng = np.random.default_rng(0)
    scales = rng.uniform(least_scale, 0.1, (48, 128 // block_size)).astype(np.float16).astype(np.float32)
    stored = rng.integers(0, 16, (48, 128))
    reals = (stored - zero_point).astype(np.float32) * scales.repeat(block_size, 1)
    scheme = mir.Quantization("uint4", scales, zero_point, 1, block_size)
    return reals, lambda b: b.constant(stored, "uint4", quantization=scheme)


@pytest.mark.parametrize(
    ("level", "zero_point", "least_scale"), [(4, 8, 0.01), (4, 8, -0.1), (4, 5, -0.1), (0, 5, -0.1)]
)
def test_blocks_stay_packed(level, zero_point, least_scale, tmp_path):
    """LiteRT's block kernel rounds x to int8, and its reference set lacks it."""
    (reals, weight), x = block_weights(zero_point, least_scale), normal(3, 128)
    x[0, 7] = 60  # an outlier, as language models have

    def layer(b, x):
        return b.add(ops.FullyConnected(x, weight(b), arithmetic="onnx", accuracy_level=level))

    written, kernels = (
        Written(graph_of(layer, x=(3, 128)), tmp_path),
        ("optimized", "xnnpack") if level else KERNELS,
    )
    (stored,) = (tensor for tensor in written.main.tensors if tensor.type == INT4)
    assert (stored.blocks is not None) == (level == 4)
    written.assert_gives({"x": x}, [x @ reals.T], 0.3 if level else 1e-4, kernels)
    back = mir.load(written.path)
    np.testing.assert_allclose(
        mir.run(back, {"x": x})["y"], written.run({"x": x}, kernels[0])["y"], atol=1e-4
    )
    assert len(Written(back, tmp_path, ".circle").operators) <= len(written.operators)


def test_an_embedding_in_blocks_widens_only_the_rows_that_it_reads(tmp_path):
    (reals, weight), ids = block_weights(), np.int64([[3, -1]])
    written = Written(
        graph_of(lambda b, ids: b.add(ops.Gather(weight(b), ids, arithmetic="onnx")), ids=("int64", (1, 2))),
        tmp_path,
    )
    assert "EMBEDDING_LOOKUP" in written.operators
    written.assert_gives({"ids": ids}, [reals[ids]], 0)
    np.testing.assert_array_equal(mir.run(mir.load(written.path), {"ids": ids})["y"], reals[ids])


@pytest.mark.parametrize("kernels", KERNELS)
def test_float16_weights_stay_float16(kernels, tmp_path):
    weight, x = normal(6, 3, 2).astype(np.float16), normal(1, 3, 2)
    written = Written(
        graph_of(lambda b, x: b.add(ops.Conv1D(x, b.cast(b.constant(weight), "float32"))), x=(1, 3, 2)),
        tmp_path,
    )
    stored = [tensor for tensor in written.main.tensors if tensor.type == FLOAT16]
    assert [tensor.shape.tolist() for tensor in stored] == [[6, 1, 2, 3]]
    np.testing.assert_allclose(
        written.run({"x": x}, kernels)["y"].ravel(), (weight * x).sum((1, 2)), atol=1e-5
    )
