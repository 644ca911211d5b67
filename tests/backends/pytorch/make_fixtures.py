"""Writes fixtures/ with PyTorch: `python -m tests.backends.pytorch.make_fixtures [NAME...]`."""

import json
import sys
import zipfile
from pathlib import Path

import torch
from torch import nn

from .cases import CASES, OTHER_SIZES, TRACED_SIZES
from .support import members_of, save_arrays, write_zip

FIXTURES = Path(__file__).with_name("fixtures")
ALSO_DECOMPOSED = ("inplace", "indexing", "norms", "products")


class Small(nn.Module):
    """What the reader must get right besides ops: ranges, scopes, and weights that share or skip memory."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(inplace=True))
        self.features.to(memory_format=torch.channels_last)
        table = torch.randn(6, 4)
        self.head, self.tail = nn.Parameter(table[2:].T), nn.Parameter(table[1])
        self.register_buffer("gain", torch.randn(4).bfloat16(), persistent=False)

    def forward(self, image, pairs, power=2):
        pooled = self.features(image).mean((2, 3)) @ self.head + self.tail * self.gain
        return pooled**power, None, pairs.view(-1, 2).sum(1) + pooled[:, 0] * torch.tensor([3.0])


class Unsupported(nn.Module):
    def __init__(self):
        super().__init__()
        self.dropout, self.norm = nn.Dropout(), nn.BatchNorm1d(3)

    def forward(self, x):
        strided = (x + 1).as_strided((2,), (2,))
        return x.digamma().relu(), self.dropout(x), self.norm(x), strided.add_(1)


def save(name, program, inputs=(), results=()):
    """Leaves out the stack traces, which name this machine's files, and the pickled example inputs."""
    path = FIXTURES / f"{name}.pt2"
    torch.export.save(program, path)
    members = {key: data for key, data in members_of(path).items() if not key.endswith((".pt", "_id"))}

    def lean(item):
        return {
            key: value for key, value in item.items() if key not in ("stack_trace", "from_node", "torch_fn")
        }

    model = f"{name}/models/model.json"
    members[model] = json.dumps(json.loads(members[model], object_hook=lean)).encode()
    write_zip(path, members, zipfile.ZIP_DEFLATED)
    if results:
        save_arrays(path.with_suffix(".npz"), inputs, results)


def small():
    module, Dim = Small().eval().requires_grad_(False), torch.export.Dim
    batch = Dim("batch", min=2, max=8)
    shapes = ({0: batch, 2: Dim("height", min=5)}, {0: 2 * batch}, None)
    program = torch.export.export(module, (torch.randn(3, 3, 6, 5), torch.randn(6), 2), dynamic_shapes=shapes)
    inputs = torch.randn(1, 3, 9, 5), torch.randn(2)
    save("small", program, inputs, module(*inputs)[::2])


def main(names):
    FIXTURES.mkdir(exist_ok=True)
    for name in names or ["small", "unsupported", *CASES]:
        torch.manual_seed(0)
        if name == "small":
            small()
        elif name == "unsupported":
            save(name, torch.export.export(Unsupported(), (torch.randn(2, 3),)))
        else:
            case = CASES[name]
            save(
                name,
                case.export(dynamic=True),
                case.example(OTHER_SIZES).values(),
                case.expected(OTHER_SIZES),
            )
        if name in ALSO_DECOMPOSED:
            program = case.export().run_decompositions()
            save(f"{name}_decomposed", program, case.example(TRACED_SIZES).values(), case.expected())


if __name__ == "__main__":
    main(sys.argv[1:])
