"""PyTorch's own op database as samples: a function, its tensors, and what PyTorch gives for them."""

import itertools

import ml_dtypes
import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import mir
from mir.backends.pytorch.ops.table import words

from .support import feeds_for

SAMPLES_PER_OP = 3
OPS = {op.full_name: op for op in op_db if torch.float32 in op.supported_dtypes("cpu")}
UNREPEATABLE = words(
    """bernoulli cauchy empty empty_like empty_permuted empty_strided exponential log_normal multinomial
    new_empty new_empty_strided normal normal.in_place normal.number_mean rand_like randint randint_like randn
    randn_like uniform"""
)
"""Their elements are random or undefined, so only types and shapes count. test_numerics.py has the draws."""


class Call(torch.nn.Module):
    """A sample as a module of its tensors. Complex ones go in and out as their two parts."""

    def __init__(self, op, sample):
        super().__init__()
        self.function = op.op
        self.leaves, self.structure = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))

    def example(self):
        return tuple(as_real(x).detach() for x in self.leaves if isinstance(x, torch.Tensor))

    def forward(self, *tensors):
        given = iter(tensors)

        def filled(leaf):
            if not isinstance(leaf, torch.Tensor):
                return leaf
            return torch.view_as_complex(next(given)) if leaf.is_complex() else next(given)

        args, kwargs = pytree.tree_unflatten([filled(leaf) for leaf in self.leaves], self.structure)
        results = pytree.tree_leaves(self.function(*args, **kwargs))
        return [as_real(x) if isinstance(x, torch.Tensor) else x for x in results if x is not None]


def as_real(x):
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def as_array(x):
    if not isinstance(x, torch.Tensor):
        return np.asarray(x)
    x = x.detach().resolve_neg()
    return x.float().numpy().astype(ml_dtypes.bfloat16) if x.dtype == torch.bfloat16 else x.numpy().copy()


def exported_samples(name):
    """The program, inputs and results of each sample that PyTorch can both run and export."""
    torch.manual_seed(0)
    for sample in list(itertools.islice(OPS[name].sample_inputs("cpu", torch.float32), SAMPLES_PER_OP)):
        call = Call(OPS[name], sample)
        try:
            inputs = [as_array(x) for x in call.example()]
            program = torch.export.export(call, call.example())
            expected = [as_array(x) for x in call(*call.example())]
        except Exception:
            continue
        yield program, inputs, expected


def verdict(name, program, inputs, expected):
    try:
        graph = mir.load(program)
        results = list(mir.run(graph, feeds_for(graph, inputs)).values())
    except mir.MirError as error:
        return "wrong" if "damaged" in str(error) else "refused"
    if [(x.dtype, x.shape) for x in results] != [(x.dtype, x.shape) for x in expected]:
        return "wrong"
    if name in UNREPEATABLE:
        return "right"
    agrees = all(
        np.allclose(x.astype(float), y.astype(float), rtol=1e-4, atol=1e-5, equal_nan=True)
        if x.dtype.kind not in "biu"
        else np.array_equal(x, y)
        for x, y in zip(results, expected)
    )
    return "right" if agrees else "wrong"


def verdicts(names):
    found = {"right": [], "refused": [], "wrong": []}
    for name in names:
        for sample in exported_samples(name):
            found[verdict(name, *sample)].append(name)
    return found


if __name__ == "__main__":
    totals = verdicts(OPS)
    print({kind: len(names) for kind, names in totals.items()})
    print("right in type and shape alone:", sum(name in UNREPEATABLE for name in totals["right"]))
