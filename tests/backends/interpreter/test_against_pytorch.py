"""The larger kernels against PyTorch's."""

import numpy as np
import pytest

from mir import ops
from tests.support.checks import assert_close

from .support import normal, run_in_format, run_op

pytestmark = pytest.mark.frameworks


def pytorch(name, *arguments, **options):
    import torch

    def tensor(argument):
        return torch.tensor(argument) if isinstance(argument, np.ndarray) else argument

    function = getattr(torch.nn.functional, name)
    return function(*map(tensor, arguments), **{key: tensor(value) for key, value in options.items()}).numpy()


@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
def test_normalisation_over_channels(data_format):
    x, (scale, bias, mean, variance) = normal(2, 6, 4, 5) * 3 + 1, np.abs(normal(4, 6))
    for op_class, operands, attributes, expected in [
        (
            ops.BatchNorm,
            (scale, bias, mean, variance),
            {},
            pytorch("batch_norm", x, mean, variance, scale, bias),
        ),
        (ops.GroupNorm, (scale, bias), {"groups": 2}, pytorch("group_norm", x, 2, scale, bias)),
        (ops.GroupNorm, (scale, bias), {}, pytorch("instance_norm", x, weight=scale, bias=bias)),
        (ops.LocalResponseNorm, (), {"size": 3, "alpha": 0.5}, pytorch("local_response_norm", x, 3, 0.5)),
    ]:
        assert_close(run_in_format(data_format, op_class, x, *operands, **attributes), expected, 1e-5)


def test_normalisation_over_axes():
    x, (scale, bias) = normal(2, 3, 4, 5) * 100, normal(2, 4, 5)
    assert_close(
        run_op(ops.LayerNorm, x, scale, bias, axis=2), pytorch("layer_norm", x, (4, 5), scale, bias), 1e-5
    )
    assert_close(run_op(ops.RMSNorm, x, scale, axis=2), pytorch("rms_norm", x, (4, 5), scale, 1e-5), 1e-5)
    assert_close(run_op(ops.Softmax, x, axis=1), pytorch("softmax", x, 1), 1e-6)
    assert_close(run_op(ops.LogSoftmax, x, axis=1), pytorch("log_softmax", x, 1), 1e-6)


@pytest.mark.parametrize("mask", [None, normal(5, 6), normal(2, 1, 5, 6) > 0.8])
def test_attention_with_shared_heads(mask):
    operands, masks = (
        (normal(2, 4, 5, 3), normal(2, 2, 6, 3), normal(2, 2, 6, 7)),
        [] if mask is None else [mask],
    )
    expected = pytorch(
        "scaled_dot_product_attention", *operands, mask, is_causal=mask is None, enable_gqa=True
    )
    assert_close(
        run_op(ops.Attention, *operands, *masks, causal=mask is None, zero_masked_rows=True), expected, 1e-5
    )


@pytest.mark.parametrize("size", [(4, 5), (17, 30), (20, 3)])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"coordinates": "asymmetric", "nearest": "floor"}, {"mode": "nearest"}),
        ({"mode": "linear"}, {"mode": "bilinear"}),
        ({"mode": "cubic"}, {"mode": "bicubic"}),
        ({"mode": "cubic", "coordinates": "align_corners"}, {"mode": "bicubic", "align_corners": True}),
        (
            {"mode": "linear", "antialias": True, "exclude_outside": True},
            {"mode": "bilinear", "antialias": True},
        ),
        (
            {"mode": "cubic", "antialias": True, "exclude_outside": True, "cubic_coefficient": -0.5},
            {"mode": "bicubic", "antialias": True},
        ),
    ],
)
def test_resize(ours, theirs, size):
    x = normal(2, 3, 11, 13)
    assert_close(
        run_op(ops.Resize, x, size, axes=(2, 3), **ours), pytorch("interpolate", x, size, **theirs), 1e-5
    )


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "rank"), [("nearest", 2), ("linear", 2), ("cubic", 2), ("linear", 3)])
def test_grid_sample(mode, rank, padding, align_corners):
    x, grid = normal(2, 3, *(4, 5, 1)[:rank]), normal(2, *(6, 7, 2)[:rank], rank) * 1.5
    expected = pytorch(
        "grid_sample", x, grid, mode if mode == "nearest" else f"bi{mode}", padding, align_corners
    )
    actual = run_op(ops.GridSample, x, grid, mode=mode, padding=padding, align_corners=align_corners)
    assert_close(actual, expected, 1e-5)


@pytest.mark.parametrize(("name", "gate_order"), [("RNN", [0]), ("GRU", [1, 0, 2]), ("LSTM", [0, 3, 1, 2])])
def test_recurrent_layers_in_both_directions_over_ragged_lengths(name, gate_order):
    import torch

    torch.manual_seed(0)
    layer = getattr(torch.nn, name)(4, 6, bidirectional=True).requires_grad_(False)
    x, lengths = normal(5, 3, 4), [5, 3, 1]
    states = list(normal(2 if name == "LSTM" else 1, 2, 3, 6))
    packed = torch.nn.utils.rnn.pack_padded_sequence(torch.tensor(x), lengths)
    history, finals = layer(
        packed, tuple(map(torch.tensor, states)) if name == "LSTM" else torch.tensor(states[0])
    )
    history = torch.nn.utils.rnn.pad_packed_sequence(history)[0].reshape(5, 3, 2, 6).transpose(1, 2)

    def parameter(stem):
        both = np.stack([getattr(layer, f"{stem}_l0{suffix}") for suffix in ("", "_reverse")])
        return both.reshape(2, len(gate_order), -1)[:, gate_order].reshape(both.shape)

    bias = np.concatenate([parameter("bias_ih"), parameter("bias_hh")], 1)
    operands = parameter("weight_ih"), parameter("weight_hh"), bias, *states, np.int32(lengths)
    options = {"linear_before_reset": True} if name == "GRU" else {}
    actual = run_op(getattr(ops, name), x, *operands, direction="bidirectional", **options)
    assert_close(
        actual, [each.numpy() for each in (history, *(finals if name == "LSTM" else [finals]))], 1e-5
    )


def test_fourier_transforms():
    import torch

    x = normal(2, 7, 1)
    spectrum = torch.view_as_real(torch.fft.rfft(torch.tensor(x[..., 0]), 10)).numpy()
    assert_close(run_op(ops.DFT, x, 10, axis=1, one_sided=True), spectrum, 1e-6)
    signal = run_op(ops.DFT, spectrum, axis=1, one_sided=True, inverse=True)
    assert_close(signal, np.pad(x, [(0, 0), (0, 3), (0, 0)]), 1e-6)
