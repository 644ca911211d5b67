"""Against PyTorch, through the pnnx converter: op by op, and on whole models."""

import pytest

import mir
from mir.backends.pnnx.leftovers import SIGNATURES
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


def test_leftover_signatures_are_atens():
    for (name, _), names in SIGNATURES.items():
        schemas = torch._C._jit_get_schemas_for_operator(f"aten::{name}")
        assert names in [[argument.name for argument in schema.arguments] for schema in schemas], name
