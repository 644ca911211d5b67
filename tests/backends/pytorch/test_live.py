"""Against PyTorch itself: op by op, and on whole models."""

import inspect
import math

import numpy as np
import pytest

import mir
from mir.backends.pytorch.aliasing import VIEWS
from mir.backends.pytorch.ops import ATEN, COMPLEX, parameters
from mir.backends.pytorch.ops.promotion import promote_types
from mir.backends.pytorch.reader import supported_ops
from mir.backends.pytorch.rules import FUNCTIONS
from mir.core.types import as_dtype
from tests.support.models import example_inputs, torch_model

from .support import assert_agrees, foreign_ops

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]
torch = pytest.importorskip("torch")

from .architectures import ARCHITECTURES
from .cases import CASES, Function


def overloads(name):
    packet = getattr(torch.ops.aten, name)
    return [getattr(packet, each) for each in packet.overloads()]


@pytest.mark.parametrize("name", CASES)
def test_ops_agree_as_exported_and_decomposed(name):
    case = CASES[name]
    program = case.export()
    for form in (program, program.run_decompositions()):
        assert_agrees(mir.load(form), case.example().values(), case.expected())


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_architectures_agree_at_sizes_other_than_the_traced_ones(name):
    torch.manual_seed(0)
    module, traced, other, axes = ARCHITECTURES[name]()
    module.eval().requires_grad_(False)
    shapes = torch.export.ShapesCollection()
    for x in traced:
        shapes[x] = dict.fromkeys(axes, torch.export.Dim.AUTO)
    program = torch.export.export(module, traced, dynamic_shapes=shapes)
    assert_agrees(mir.load(program), other, [module(*other)])
    if name in ("llama", "unet", "detector"):
        assert_agrees(mir.load(program.run_decompositions()), other, [module(*other)])


@pytest.mark.parametrize("name", ["resnet50", "mobilenetv2", "vit", "whisper_encoder"])
def test_named_models_agree(name):
    module, inputs = torch_model(name), tuple(map(torch.from_numpy, example_inputs(name).values()))
    assert_agrees(mir.load(torch.export.export(module, inputs)), inputs, [module(*inputs)])


def test_distilgpt2_from_an_archive_takes_any_length_in_its_range(tmp_path):
    module = torch_model("distilgpt2")
    length = torch.export.Dim("length", max=512)
    program = torch.export.export(
        module, (torch.ones(1, 8, dtype=torch.int64),), dynamic_shapes=({1: length},)
    )
    torch.export.save(program, tmp_path / "model.pt2")
    graph = mir.load(tmp_path / "model.pt2")
    assert graph.outputs[0].shape == (*graph.inputs[0].shape, 50257)
    for count in (1, 13):
        ids = torch.from_numpy(example_inputs("distilgpt2", length=count)["input_ids"])
        assert_agrees(graph, [ids], [module(ids)])
    with pytest.raises(mir.MirError, match="512"):
        mir.run(graph, {"input_ids": np.ones((1, 513), np.int64)})


def test_a_program_in_memory_may_round_sizes_though_no_archive_can():
    def rounded(x):
        return [x[: math.floor(x.shape[0] * 0.7)], x + math.ceil(x.shape[0] / 4), x * round(x.shape[0] / 4)]

    program = torch.export.export(
        Function(rounded), (torch.ones(8),), dynamic_shapes=({0: torch.export.Dim.AUTO},)
    )
    x = torch.arange(10.0)
    assert_agrees(mir.load(program), [x], rounded(x))


def test_a_program_in_memory_lends_its_weights():
    layer = torch.nn.Linear(3, 2)
    graph = mir.load(torch.export.export(layer, (torch.ones(3),)))
    assert np.shares_memory(graph.value("weight").constant, layer.weight.detach().numpy())


def test_a_model_on_the_meta_device_has_a_graph_but_no_weights(tmp_path):
    program = torch.export.export(torch.nn.Linear(3, 2, device="meta"), (torch.ones(3, device="meta"),))
    graph = mir.load(program)
    assert graph.outputs[0].shape == (2,)
    with pytest.raises(mir.MirError, match="'weight' was a fake or meta tensor"):
        mir.run(graph, {"input": np.ones(3, np.float32)})


def test_nearest_takes_the_pixel_that_pytorch_rounds_to():
    """In float32, 2 / 82 * 41 is just below 1: exact arithmetic would take the next pixel."""
    pairs = [(2, 82), (14, 46), (26, 22), (20, 6), (26, 64), (6, 9), (9, 27)]

    def resize(x):
        interpolate = torch.nn.functional.interpolate
        modes = ("nearest", "nearest-exact")
        return [interpolate(x[..., :length], size, mode=mode) for length, size in pairs for mode in modes]

    x = torch.arange(26.0).view(1, 1, -1)
    assert_agrees(mir.load(torch.export.export(Function(resize), (x,))), [x], resize(x))


def test_scales_that_pytorchs_kernels_disregard():
    def resize(x):
        options = [{"mode": mode} for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")]
        options += [{"mode": "bicubic", "antialias": True}]
        return [torch.nn.functional.interpolate(x, scale_factor=(1.05, 2.05), **each) for each in options]

    x = torch.arange(42.0).view(1, 1, 6, 7).sin()
    program = torch.export.export(Function(resize), (x,))
    assert_agrees(mir.load(program), [x], resize(x))
    freed = mir.load(program, shapes={"x": (1, 1, "H", "W")})
    for image in (x, torch.randn(1, 1, 30, 7), torch.randn(1, 1, 6, 70)):
        assert_agrees(freed, [image], resize(image))


def test_checkpoints_and_torchscript_get_directions(tmp_path):
    layer = torch.nn.Linear(3, 2)
    torch.save(layer.state_dict(), tmp_path / "weights.pth")
    torch.jit.trace(layer, torch.ones(3)).save(tmp_path / "traced.pt")
    with pytest.raises(mir.MirError, match=r"checkpoint.*torch\.export\.save"):
        mir.load(tmp_path / "weights.pth")
    with pytest.raises(mir.MirError, match="TorchScript.*pnnx"):
        mir.load(tmp_path / "traced.pt")


def test_promotion_is_pytorchs():
    names = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
    for a in names:
        for b in names:
            expected = torch.promote_types(getattr(torch, a), getattr(torch, b))
            assert f"torch.{promote_types(as_dtype(a), as_dtype(b))}" == str(expected)


def test_every_core_aten_function_is_known():
    known = set(supported_ops())
    names = {each.removeprefix("aten::").partition(".")[0] for each in torch._C._dispatch_get_all_op_names()}
    core = {
        name
        for name in names
        if hasattr(torch.ops.aten, name) and any(torch.Tag.core in op.tags for op in overloads(name))
    }
    assert len(core) > 150
    assert {
        name for name in core if f"aten.{name.rstrip('_')}" not in known and "backward" not in name
    } == set()


def test_defaults_are_those_of_atens_schemas():
    """An archive leaves defaulted arguments out, so a wrong default here would go unseen."""
    synonyms = {("value", None, 0), ("padding_idx", None, -1), ("padding", 0, "valid")}
    wrong = []
    for key, lowering in (COMPLEX | ATEN).items():
        name, _, overload = key.partition(".")
        for op in overloads(name) if hasattr(torch.ops.aten, name) else ():
            if overload not in ("", op._overloadname):
                continue
            for argument in op._schema.arguments:
                ours, theirs = parameters(lowering).get(argument.name), argument.default_value
                if ours is None or not argument.has_default_value() or theirs in (None, []):
                    continue
                if argument.name in ("dtype", "memory_format"):  # enums, numbered otherwise in an archive
                    continue
                if any((argument.name, ours.default, theirs) == each for each in synonyms):
                    continue
                if ours.default is inspect.Parameter.empty or np.any(np.asarray(ours.default) != theirs):
                    wrong.append((str(op), argument.name, ours.default, theirs))
    assert not wrong, "\n".join(map(str, wrong))


def test_every_function_that_may_return_its_operands_memory_is_followed():
    aliasing = {
        name
        for name in FUNCTIONS
        for op in (overloads(name) if hasattr(torch.ops.aten, name) else ())
        if any(each.alias_info and not each.alias_info.is_write for each in op._schema.returns)
    }
    assert len(aliasing) > 50
    assert aliasing - VIEWS == set()


def test_a_custom_op_stays_foreign_and_typed():
    @torch.library.custom_op("mir_tests::twice", mutates_args=())
    def twice(x: torch.Tensor, factor: int) -> torch.Tensor:
        return x * factor

    twice.register_fake(lambda x, factor: torch.empty_like(x))
    graph = mir.load(torch.export.export(Function(lambda x: twice(x, 2).sum(0)), (torch.ones(2, 3),)))
    assert list(foreign_ops(graph)) == ["mir_tests.twice.default"]
    assert graph.outputs[0].shape == (3,)


@torch.library.custom_op("mir_tests::increment", mutates_args=["x"])
def increment(x: torch.Tensor) -> None:
    x.add_(1)


@pytest.mark.parametrize(
    "write",
    [
        increment,
        lambda x: x.digamma_(),
        lambda x: torch.digamma(x + 1, out=x),
        lambda x: torch._foreach_add_([x], 1),
        lambda x: x.as_strided((2,), (2,)).add_(1),
        lambda x: torch.linalg.diagonal(x).add_(1),
        lambda x: torch.view_as_complex(x).conj().mul_(2),
    ],
)
def test_a_write_that_mir_cannot_follow_is_not_passed_over(write):
    def model(x):
        y = x * 2
        row = y[0]
        write(y)
        return row + 1

    graph = mir.load(torch.export.export(Function(model), (torch.ones(3, 2),)))
    with pytest.raises(mir.MirError, match="write to|digamma"):
        mir.run(graph, {"x": np.ones((3, 2), np.float32)})


@pytest.mark.parametrize("strict", [False, True])
def test_a_branch_on_a_size_refuses_the_sizes_that_take_the_other(strict):
    class Even(torch.nn.Module):
        def forward(self, scale, images):
            x = images["left.eye"][0] * scale
            return torch.nn.functional.pad(x, (0, 1)) if x.shape[0] % 2 else x

    shapes = (None, {"left.eye": [{0: torch.export.Dim.AUTO}]})
    program = torch.export.export(
        Even(), (2, {"left.eye": [torch.ones(5)]}), dynamic_shapes=shapes, strict=strict
    )
    assert_agrees(graph := mir.load(program), [torch.ones(7)], [torch.tensor([2.0] * 7 + [0])])
    with pytest.raises(mir.MirError, match="guard"):
        assert_agrees(graph, [torch.ones(6)], [])


@torch.library.custom_op("mir_tests::increment_and_sum", mutates_args=["x"])
def increment_and_sum(x: torch.Tensor) -> torch.Tensor:
    return x.add_(1).sum()


increment_and_sum.register_fake(lambda x: x.new_empty(()))


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_write_by_a_custom_op_that_also_returns_is_not_passed_over(is_saved, tmp_path):
    def model(x):
        y = x * 2
        return increment_and_sum(y), y + 1

    program = torch.export.export(Function(model), (torch.ones(3),))
    torch.export.save(program, tmp_path / "model.pt2")
    graph = mir.load(tmp_path / "model.pt2" if is_saved else program)
    with pytest.raises(mir.MirError, match="write to"):
        mir.run(graph, {"x": np.ones(3, np.float32)}, [graph.outputs[1].name])


@pytest.mark.parametrize("strict", [False, True])
def test_a_branch_on_a_number_input_refuses_the_numbers_that_take_the_other(strict):
    class Odd(torch.nn.Module):
        def forward(self, x, n):
            return x * n if n % 2 and n > x.shape[0] else x

    shapes = ({0: torch.export.Dim.AUTO}, torch.export.Dim.DYNAMIC)
    graph = mir.load(torch.export.export(Odd(), (torch.ones(4), 9), dynamic_shapes=shapes, strict=strict))
    for form in (graph, mir.optimize(graph)):
        assert_agrees(form, [torch.ones(5), 7], [torch.full((5,), 7.0)])
        for n in (8, 3):
            with pytest.raises(mir.MirError, match="guard"):
                assert_agrees(form, [torch.ones(5), n], [])
