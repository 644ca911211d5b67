"""Against PyTorch, through the pnnx converter: op by op, and on whole models."""

import pytest

import mir
from mir.backends.pnnx.leftovers import SIGNATURES
from tests.support.models import example_inputs, torch_model

from ..pytorch.support import assert_agrees

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]
torch = pytest.importorskip("torch")
pytest.importorskip("pnnx")

from ..pytorch.architectures import ARCHITECTURES
from .cases import CASES, convert, convert_case


@pytest.mark.parametrize("name", CASES)
def test_ops_agree(name, tmp_path):
    case = CASES[name]
    assert_agrees(mir.load(convert_case(case, tmp_path)), case.example().values(), case.expected())


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_architectures_agree(name, tmp_path):
    torch.manual_seed(0)
    module, inputs, _, _ = ARCHITECTURES[name]()
    module.eval().requires_grad_(False)
    assert_agrees(mir.load(convert(module, [inputs], tmp_path)), inputs, [module(*inputs)])


@pytest.mark.parametrize("name", ["resnet50", "mobilenetv2", "vit"])
def test_named_models_agree(name, tmp_path):
    module, inputs = torch_model(name), tuple(map(torch.from_numpy, example_inputs(name).values()))
    assert_agrees(mir.load(convert(module, [inputs], tmp_path)), inputs, [module(*inputs)])


def test_leftover_signatures_are_atens():
    for (name, _), names in SIGNATURES.items():
        schemas = torch._C._jit_get_schemas_for_operator(f"aten::{name}")
        assert names in [[argument.name for argument in schema.arguments] for schema in schemas], name
