"""Buffers that a module writes to, against the module itself over several steps."""

import copy

import numpy as np
import pytest

import mir
from tests.support.checks import assert_close

from .support import feeds_for

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]
torch = pytest.importorskip("torch")
nn = torch.nn


class Filter(nn.Module):
    """Every way of writing: in place, through a view, by assignment, and with a change of dtype."""

    def __init__(self):
        super().__init__()
        self.register_buffer("history", torch.randn(3, 4))
        self.register_buffer("average", torch.ones(4), persistent=False)
        self.register_buffer("last", torch.zeros(2, 4, dtype=torch.float64))
        self.register_buffer("phase", torch.ones(4, dtype=torch.cfloat))
        self.register_buffer("gain", torch.randn(4))

    def forward(self, x):
        before = self.last.float() * self.gain
        self.history[:2] = self.history[1:].clone()
        self.history[2] = x
        self.average = self.average * 0.5 + x
        self.last.copy_(x)
        self.phase.mul_(torch.polar(torch.ones(4), x))
        return self.history.sum(0) + self.average + before + self.phase.imag


class CachedAttention(nn.Module):
    """A static key-value cache that keeps its own position."""

    def __init__(self):
        super().__init__()
        self.project = nn.Linear(4, 12)
        self.register_buffer("keys", torch.zeros(1, 8, 4))
        self.register_buffer("values", torch.zeros(1, 8, 4))
        self.register_buffer("position", torch.zeros(1, dtype=torch.int64))

    def forward(self, x):
        query, key, value = self.project(x.view(1, 1, 4)).chunk(3, -1)
        self.keys.index_copy_(1, self.position, key)
        self.values[:, self.position] = value
        is_seen = torch.arange(8)[None] <= self.position
        self.position += 1
        return nn.functional.scaled_dot_product_attention(query, self.keys, self.values, is_seen)


def assert_streams_like(module, graph, steps, backend="interpreter"):
    stream = mir.compile(graph, backend).stream()
    for _ in range(2):
        fresh = copy.deepcopy(module)
        for inputs in steps:
            assert_close(list(stream(feeds_for(graph, inputs)).values()), [fresh(*inputs).numpy()])
        stream.reset()


@pytest.mark.parametrize("is_decomposed", [False, True])
@pytest.mark.parametrize(
    ("make", "states"),
    [
        (Filter, {"history", "average", "last", "phase.real", "phase.imag"}),
        (CachedAttention, {"keys", "values", "position"}),
    ],
)
def test_a_stream_follows_the_module(make, states, is_decomposed, tmp_path):
    torch.manual_seed(0)
    module, steps = make().requires_grad_(False), [(torch.randn(4),) for _ in range(6)]
    program = torch.export.export(copy.deepcopy(module), steps[0])
    torch.export.save(program.run_decompositions() if is_decomposed else program, tmp_path / "model.pt2")
    graph = mir.load(tmp_path / "model.pt2")
    assert {state.name for state in graph.states} == states
    assert_streams_like(module, graph, steps)
    if not is_decomposed:
        assert_streams_like(module, graph, steps, "cpu")
    mir.save(mir.optimize(graph), tmp_path / "model.mir")
    assert_streams_like(module, mir.load(tmp_path / "model.mir"), steps)


def test_the_initial_state_stays_when_the_module_runs_on():
    module, x = CachedAttention().requires_grad_(False), torch.ones(4)
    graph = mir.load(torch.export.export(module, (x,)))
    first = module(x).numpy()
    module(-x)
    assert_close(list(mir.run(graph, {"x": x.numpy()}).values()), [first])


def test_a_llama_with_a_static_cache_decodes_token_by_token():
    transformers = pytest.importorskip("transformers")
    from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 4, "num_key_value_heads": 2}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=30, num_hidden_layers=2, **sizes)
    )
    model.eval().requires_grad_(False).generation_config.cache_implementation = "static"
    ids = torch.randint(30, (1, 6))
    expected = model(ids).logits.numpy()
    cached = TorchExportableModuleWithStaticCache(model, batch_size=1, max_cache_len=8, device="cpu")
    program = torch.export.export(cached, (), {"input_ids": ids[:, :1], "cache_position": torch.tensor([0])})
    stream = mir.compile(mir.load(program), "interpreter").stream()
    logits = [
        next(iter(stream({"input_ids": ids[:, [step]].numpy(), "cache_position": np.array([step])}).values()))
        for step in range(6)
    ]
    assert_close(np.concatenate(logits, 1), expected)
