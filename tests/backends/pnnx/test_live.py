"""Against PyTorch, through the pnnx converter: op by op, and on whole models."""

import pytest

import mir
from mir.backends.pnnx.ops.leftovers import SCHEMAS_FILE
from tests.support.models import example_inputs, torch_model

from ..pytorch.support import assert_agrees, foreign_ops

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]
torch = pytest.importorskip("torch")
pytest.importorskip("pnnx")

from ..pytorch.architectures import ARCHITECTURES
from .cases import CASES, convert, convert_case


@pytest.mark.parametrize("name", CASES)
def test_ops_agree(name, tmp_path):
    case = CASES[name]
    assert_agrees(mir.load(convert_case(case, tmp_path)), case.example().values(), case.expected())


@pytest.mark.parametrize("name", ["t5", "swin", "unet", "detector", "tagger", "transformer"])
def test_architectures_agree(name, tmp_path):
    torch.manual_seed(0)
    module, inputs, _, _ = ARCHITECTURES[name]()
    module.eval().requires_grad_(False)
    if "attention_mask" in getattr(module, "names", ()):  # see the next test
        module.names, inputs = module.names[::2], inputs[::2]
    assert_agrees(mir.load(convert(module, [inputs], tmp_path)), inputs, [module(*inputs)])


def test_an_index_whose_shape_pnnx_lost_is_refused(tmp_path):
    """transformers makes its attention masks in this way."""

    class Pick(torch.nn.Module):
        def forward(self, x):
            return x[torch.tensor([[0], [1]]), torch.tensor([[2, 0]])]

    graph = mir.load(convert(Pick(), [[torch.ones(2, 3)]], tmp_path))
    assert "lost the shape" in foreign_ops(graph)["Tensor.index"]


def test_the_fused_encoder_layer_with_a_padding_mask(tmp_path):
    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.TransformerEncoderLayer(
                8, 2, 12, 0, "gelu", batch_first=True, norm_first=True
            )

        def forward(self, x):
            return self.layer(x, src_key_padding_mask=torch.where(x[..., 0] > 0.5, -torch.inf, 0.0))

    torch.manual_seed(0)
    module, x = Encoder().eval().requires_grad_(False), torch.randn(2, 6, 8)
    graph = mir.load(convert(module, [[x]], tmp_path))
    assert "aten::_transformer_encoder_layer_fwd" in {op.origin.op_type for op in graph.operations}
    assert_agrees(graph, [x], [module(x)])


@pytest.mark.parametrize("name", ["resnet50", "mobilenetv2", "vit"])
def test_named_models_agree(name, tmp_path):
    module, inputs = torch_model(name), tuple(map(torch.from_numpy, example_inputs(name).values()))
    assert_agrees(mir.load(convert(module, [inputs], tmp_path)), inputs, [module(*inputs)])


def test_the_table_of_schemas_is_atens():
    from tools.generate_aten_schemas import schemas_text

    assert SCHEMAS_FILE.read_text() == schemas_text(), "run python -m tools.generate_aten_schemas"


class Module(torch.nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, torch.nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def assert_converts(module, x, folder):
    module.eval().requires_grad_(False)
    path = convert(module, [[x]], folder)
    assert_agrees(mir.load(path), [x], module(x))
    return path


def test_any_function_that_pnnx_leaves_is_read(tmp_path):
    def leftovers(x):
        y, z = x.clone(), x * 2
        y[:, 0].zero_()
        return (
            *(y, z.tril_(), torch.tensordot(x, x, 1), x.flatten().view_as(x).broadcast_to(2, 3, 3)),
            *(x[0].dot(x[1]), x.prod(dtype=torch.float64), x.kron(x), x.tanh().erfinv()),
            *(x.quantile(0.3, 1), x.sort(stable=True, dim=0)[1], torch.fft.fftshift(x), x.trace(), x.msort()),
            *(x.softmax(1, dtype=torch.float64), x.cumsum(1, dtype=torch.float64)),
        )

    torch.manual_seed(0)
    assert_converts(Module(leftovers), torch.randn(3, 3), tmp_path)


def test_a_layer_gives_the_results_that_the_model_used(tmp_path):
    def later_results(x, gru, lstm, attention, pool, adaptive):
        return gru(x)[1], *lstm(x)[1], attention(x, x, x)[1], pool(x)[1], adaptive(x)[1]

    torch.manual_seed(0)
    nn = torch.nn
    layers = [nn.GRU(8, 4, 2, batch_first=True), nn.LSTM(8, 4), nn.MultiheadAttention(8, 2, batch_first=True)]
    layers += [nn.MaxPool1d(2, return_indices=True), nn.AdaptiveMaxPool1d(2, return_indices=True)]
    module, other = Module(later_results, *layers), torch.randn(2, 5, 8)
    path = assert_converts(module, torch.randn(3, 3, 8), tmp_path)
    assert_agrees(mir.load(path, shapes={"0": other.shape}), [other], module(other))


@pytest.mark.parametrize(
    ("function", "layer", "shape", "reason"),
    [
        (lambda x, lstm: lstm(x)[1][1], torch.nn.LSTM(8, 4), (3, 2, 8), "the hidden state or the cell"),
        (lambda x, lstm: lstm(x)[1][1], torch.nn.LSTM(8, 4), (1, 2, 8), "the output or the hidden state or"),
        (
            lambda x, attention: attention(x, x, x)[1],
            torch.nn.MultiheadAttention(8, 2, batch_first=True),
            (2, 8, 8),
            "the output or the attention weights",
        ),
        (
            lambda x, attention: attention(*[x + 1] * 2, x)[0],  # as DETR adds positions
            torch.nn.MultiheadAttention(8, 2),
            (3, 2, 8),
            "two of its query, key and value are one tensor",
        ),
    ],
)
def test_a_layer_that_the_file_leaves_ambiguous_is_refused(tmp_path, function, layer, shape, reason):
    graph = mir.load(convert(Module(function, layer).eval(), [[torch.ones(shape)]], tmp_path))
    assert reason in foreign_ops(graph)[f"nn.{type(layer).__name__}"]


def test_shapes_and_clones_tell_operands_and_results_apart(tmp_path, caplog):
    def told_apart(x, positioned, crossing, wide, gru, step):
        query, memory, (steps, hidden) = x + 1, x[:2], gru(x)
        return (
            positioned(query, query.clone(), x)[0],
            crossing(x, memory, memory)[0],
            wide(x, x, x)[0],
            hidden.sin(),
            steps.cos(),
            step(x[:1])[1],
        )

    torch.manual_seed(0)
    layers = [torch.nn.MultiheadAttention(8, 2) for _ in range(3)] + [torch.nn.GRU(8, 4) for _ in range(2)]
    assert_converts(Module(told_apart, *layers), torch.randn(8, 2, 8), tmp_path)
    assert not caplog.text


def test_states_that_pnnx_may_have_swapped_are_named(tmp_path, caplog):
    module = Module(lambda x, lstm: lstm(x)[1][::-1], torch.nn.LSTM(8, 4)).eval()
    mir.load(convert(module, [[torch.ones(3, 2, 8)]], tmp_path))
    assert "read as the hidden state, then the cell" in caplog.text


def test_uneven_padding_in_each_mode(tmp_path):
    def padded(x, line, image, volume):
        return line(x[0]), image(x), volume(x[None].expand(1, 3, 3, 6, 6))

    torch.manual_seed(0)
    layers = [
        torch.nn.Conv1d(6, 2, 4, padding="same", padding_mode="reflect"),
        torch.nn.Conv2d(3, 2, (2, 3), padding="same", padding_mode="replicate"),
        torch.nn.Conv3d(3, 2, (1, 4, 2), padding="same", padding_mode="circular"),
    ]
    assert_converts(Module(padded, *layers), torch.randn(1, 3, 6, 6), tmp_path)
