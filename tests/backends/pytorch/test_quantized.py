"""PT2E's ops and fake quantization give PyTorch's numbers bit for bit, ties included."""

import importlib

import numpy as np
import pytest

import mir
from mir import ops
from tests.support.checks import assert_close

from .support import feeds_for

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]
torch = pytest.importorskip("torch")
importlib.import_module("torch.ao.quantization.fx._decomposed")  # registers the ops

from .cases import Function

Q = torch.ops.quantized_decomposed
SCALES, ZEROS = torch.tensor([0.1, 0.07, 0.3, 0.013]), torch.tensor([0, 3, -2, 5])
NUMBERS = SCALES.tolist()


def both(kind, x, *arguments):
    stored = getattr(Q, f"quantize_per_{kind}")(x, *arguments)
    extra = [torch.float32] if kind in ("token", "channel_group") else []
    return [stored, getattr(Q, f"dequantize_per_{kind}")(stored, *arguments, *extra)]


def dynamic(x, choose, *bounds):
    scale, zero_point = choose.tensor(x, *bounds[:2], 1e-7, bounds[2])
    stored = Q.quantize_per_tensor.tensor(x, scale, zero_point, *bounds)
    return [scale, zero_point, stored, Q.dequantize_per_tensor.tensor(stored, scale, zero_point, *bounds)]


FORMS = {
    "tensor": lambda x: [
        *both("tensor", x, 0.1, 3, -128, 127, torch.int8),
        *both("tensor", x, NUMBERS[1], 60, 0, 127, torch.uint8),
        *both("tensor", x.half(), NUMBERS[2], 0, -8, 7, torch.int8),
        *both("tensor", x, NUMBERS[3], 0, -32767, 32767, torch.int16),
    ],
    "channel": lambda x: [
        *both("channel", x, SCALES, ZEROS, 0, -127, 127, torch.int8),
        *both("channel", x.T, SCALES.double(), ZEROS, 1, -8, 7, torch.int8),
        Q.dequantize_per_channel(x.to(torch.int8), SCALES, None, 0, -128, 127, torch.int8),
    ],
    "group": lambda x: [
        *both("channel_group", x, SCALES.expand(4, 4), ZEROS.expand(4, 4), -8, 7, torch.int8, 50),
        *both("channel_group", x, SCALES[:, None], ZEROS[:, None] / 2, -8, 7, torch.int8, 256),
    ],
    "token": lambda x: [
        *both("token", x, SCALES[:, None], ZEROS[:, None], -128, 127, torch.int8),
        *both(
            "token",
            x[None],
            *Q.choose_qparams_per_token_asymmetric(x[None], torch.int8),
            -128,
            127,
            torch.int8,
        ),
        *both("token", x, *Q.choose_qparams_per_token(x, torch.int8), -127, 127, torch.int8),
    ],
    "dynamic": lambda x: [
        *dynamic(x + 3, Q.choose_qparams, -128, 127, torch.int8),
        *dynamic(x + 3, Q.choose_qparams_symmetric, 0, 255, torch.uint8),
    ],
    "fake": lambda x: [
        torch.fake_quantize_per_tensor_affine(x, 0.1, 3, 0, 255),
        torch.fake_quantize_per_tensor_affine(x, SCALES[1:2], ZEROS[1:2].int(), -8, 7),
        torch.fake_quantize_per_channel_affine(x, SCALES, ZEROS.int(), 0, -127, 127),
    ],
}


@pytest.mark.parametrize("name", FORMS)
def test_the_numbers_are_pytorchs(name):
    ties = torch.arange(-99.5, 100) * SCALES[:, None]
    graph = mir.load(torch.export.export(Function(FORMS[name]), (ties,)))
    assert any(isinstance(op, ops.Quantize) for op in graph.operations)
    for x in (ties, torch.randn(4, 200, generator=torch.Generator().manual_seed(0)) * 9):
        for form in (graph, mir.optimize(graph)):
            results = mir.run(form, feeds_for(graph, [x])).values()
            for index, (ours, theirs) in enumerate(zip(results, FORMS[name](x), strict=True)):
                np.testing.assert_array_equal(ours, theirs.numpy(), err_msg=f"result {index}", strict=True)


class Converted(torch.nn.Module):
    """As `convert_pt2e` leaves a model: integer weights in buffers, and a pair of ops at each edge."""

    def __init__(self):
        super().__init__()
        self.register_buffer("kernel", torch.randint(-127, 128, (4, 3, 3, 3), dtype=torch.int8))
        self.register_buffer("matrix", torch.randint(-8, 8, (4, 64), dtype=torch.int8))
        self.register_buffer("scales", SCALES / 50)
        self.register_buffer("zeros", torch.zeros(4, dtype=torch.int64))
        self.register_buffer("group_scales", torch.rand(4, 2) / 50)
        self.register_buffer("bias", torch.randn(4))

    def forward(self, x):
        x = both("tensor", x, 0.03125, 3, -128, 127, torch.int8)[1]
        kernel = Q.dequantize_per_channel(self.kernel, self.scales, self.zeros, 0, -127, 127, torch.int8)
        x = both("tensor", torch.conv2d(x, kernel, self.bias).relu(), 0.0625, 0, 0, 127, torch.uint8)[1]
        matrix = Q.dequantize_per_channel_group(
            self.matrix, self.group_scales, None, -8, 7, torch.int8, 32, x.dtype
        )
        return torch.nn.functional.linear(x.flatten(1), matrix)


def test_a_converted_model_is_raised_to_quantized_types():
    torch.manual_seed(0)
    module, x = Converted(), torch.randn(2, 3, 6, 6)
    graph = mir.optimize(mir.load(torch.export.export(module, (x,))))
    conv, head = (op for op in graph.operations if op.sums_products)
    assert conv.x.quantization.scale == (0.03125,)
    np.testing.assert_array_equal(conv.weight.quantization.scales, module.scales.numpy())
    assert conv.output.quantization.scale == (0.0625,)
    assert head.weight.quantization.block_size == 32
    assert_close(list(mir.run(graph, {"x": x.numpy()}).values()), [module(x).numpy()])
