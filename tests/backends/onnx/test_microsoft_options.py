"""The options of the com.microsoft ops, and the ops that only ONNX Runtime still defines."""

import numpy as np
import onnx
import pytest
from onnxruntime.capi import _pybind_state

import mir
from tests.support.checks import assert_close, run_onnxruntime

from .models import check_node, floats, i64, one_node
from .test_microsoft import VECTORS, X, check


@pytest.mark.parametrize(
    ("activation", "numbers"),
    [
        ("Elu", {"alpha": 0.5}),
        ("Selu", {"alpha": 1.5, "gamma": 2.0}),
        ("Softplus", {}),
        ("Softsign", {}),
        ("ThresholdedRelu", {"alpha": 0.3}),
        ("HardSigmoid", {"alpha": 0.3, "beta": 0.4}),
        ("ScaledTanh", {"alpha": 2.0, "beta": 0.5}),
        ("ParametricSoftplus", {"alpha": 2.0, "beta": 0.5}),
    ],
)
def test_every_activation_that_is_fused_into_a_gemm(activation, numbers):
    fused = {f"activation_{name}": number for name, number in numbers.items()}
    check("FusedGemm", [X[0], floats(8, 4)], activation=activation, **fused)
    check_node(activation, 10 if activation == "ThresholdedRelu" else 9, [X], **numbers)


def test_image_scaler_and_affine():
    check_node("ImageScaler", 8, [floats(2, 3, 4, 5)], scale=0.25, bias=[1.0, -2.0, 3.0])
    check_node("Affine", 8, [X], alpha=0.25, beta=3.0)


@pytest.mark.parametrize("across_channels", [0, 1])
@pytest.mark.parametrize("normalize_variance", [0, 1])
def test_mean_variance_normalization_before_opset_9(across_channels, normalize_variance):
    options = {"across_channels": across_channels, "normalize_variance": normalize_variance}
    check_node("MeanVarianceNormalization", 8, [floats(2, 3, 4, 5)], **options)


def test_the_statistics_of_norms():
    check("SkipLayerNormalization", [X, X * 2 + 1, *VECTORS], epsilon=0.1, outputs=4)
    check("SkipSimplifiedLayerNormalization", [X, X * 2 + 1, *VECTORS[:2]], epsilon=0.1, outputs=4)
    check_node("SimplifiedLayerNormalization", 17, [X, VECTORS[0]], outputs=2)


def test_a_stash_type_of_zero_is_float32():
    check_node("LayerNormalization", 17, [X, *VECTORS[:2]], stash_type=0)


@pytest.mark.parametrize("mask", [[3, 2], [3, 2, 1, 0], [2, 3, 5, 0], [3, 1, 0, 3, 6, 0, 3, 6], [0, 7]])
@pytest.mark.parametrize("unidirectional", [0, 1])
def test_masks_of_ends_and_starts(mask, unidirectional):
    inputs = [X, floats(8, 24) / 3, floats(24), np.int32(mask)]
    check("Attention", inputs, num_heads=2, unidirectional=unidirectional, tolerance=1e-3)
    if len(mask) != 4:
        check("MultiHeadAttention", [X, -X, X, None, np.int32(mask)], num_heads=2, tolerance=1e-3)


@pytest.mark.parametrize(("queries", "keys", "past"), [(3, 5, 0), (4, 2, 0), (1, 3, 0), (2, 3, 2)])
def test_unidirectional_attention_on_unequal_lengths(queries, keys, past):
    inputs = [floats(2, queries, 8), floats(2, keys, 8, seed=1), floats(2, keys, 8, seed=2)]
    if past:
        inputs += [None, None, None, floats(2, 2, past, 4), floats(2, 2, past, 4, seed=1)]
    check("MultiHeadAttention", inputs, num_heads=2, unidirectional=1, outputs=3 if past else 1)


def grouped_inputs(length, cache, ends, *, positions=None, bias=False, sink=False):
    batch, total = len(ends), max(ends)
    inputs = [floats(batch, length, heads * 16, seed=seed) for seed, heads in enumerate((4, 2, 2))]
    inputs += [floats(batch, 2, cache, 16), floats(batch, 2, cache, 16, seed=1)]
    inputs += [np.int32(ends) - 1, np.int32(total), floats(9, 8), floats(9, 8, seed=1), positions]
    return [*inputs, floats(batch, 1, length, total) if bias else None, floats(4) * 3 if sink else None]


@pytest.mark.parametrize(
    ("length", "cache", "ends"), [(3, 0, [3, 3]), (3, 8, [3]), (1, 8, [5, 3]), (2, 4, [6])]
)
@pytest.mark.parametrize(
    ("operands", "options"),
    [
        ({"bias": True}, {}),
        ({"bias": True}, {"softcap": 2.0, "local_window_size": 2}),
        ({"sink": True, "bias": True}, {"scale": 0.1}),
        ({"sink": True}, {"softcap": 1.0, "smooth_softmax": 1}),
        ({}, {"smooth_softmax": 1}),
        ({}, {"causal": 0}),
    ],
)
def test_group_query_attention_options(length, cache, ends, operands, options):
    inputs = grouped_inputs(length, cache, ends, **operands)
    check("GroupQueryAttention", inputs, outputs=3, num_heads=4, kv_num_heads=2, do_rotary=1, **options)


@pytest.mark.parametrize(
    ("cache", "ends", "positions"), [(0, [3, 3], [[2, 0, 1], [5, 5, 5]]), (4, [7], [[2, 0, 1]])]
)
def test_only_the_first_position_counts_in_a_prompt(cache, ends, positions):
    inputs = grouped_inputs(3, cache, ends, positions=i64(*positions))
    check("GroupQueryAttention", inputs, outputs=3, num_heads=4, kv_num_heads=2, do_rotary=1)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options"),
    [
        ("GroupQueryAttention", grouped_inputs(3, 0, [3]), {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}),
        ("MultiHeadAttention", [X, -X, X], {"num_heads": 2}),
        ("Attention", [X, floats(8, 24), floats(24)], {"num_heads": 2}),
        ("FusedMatMul", [X, floats(8, 2)], {}),
        ("FusedGemm", [X[0], floats(8, 2)], {"activation": "Relu"}),
        ("FusedConv", [X[None], floats(4, 2, 2, 3)], {"activation": "Relu"}),
    ],
)
def test_a_default_may_be_spelled_out(op_type, inputs, options):
    model, feeds = one_node(op_type, 17, inputs, domain="com.microsoft", **options)
    schemas = _pybind_state.get_all_operator_schema()
    (schema,) = (each for each in schemas if (each.domain, each.name) == ("com.microsoft", op_type))
    for name, attribute in schema.attributes.items():
        default = onnx.AttributeProto.FromString(attribute._default_value)
        if default.type and name not in options:
            model.graph.node[0].attribute.append(default)
    assert_close(mir.run(mir.load(model), feeds), run_onnxruntime(model, feeds))
