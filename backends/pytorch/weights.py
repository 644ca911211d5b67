"""Parameters, buffers and constants. Those that the program writes to are the graph's states."""

from __future__ import annotations

import functools
from collections.abc import Hashable

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.operation import Origin
from mir.core.value import Value
from mir.graph.graph import Graph

from .aliasing import Content, Storage, Tensor
from .file.program import Program
from .ops import Complex, TorchBuilder
from .ops.values import weight_constant


class Weights:
    def __init__(self, graph: Graph, program: Program, states: frozenset[str]) -> None:
        self._graph = graph
        self._weights = program.weights
        self._states = states
        self._tensors: dict[str, Tensor] = {}
        self._storages: dict[Hashable, Storage] = {}
        self._first_paths: dict[Hashable, str] = {}

    def add(self, kind: str, path: str) -> Tensor:
        """A tensor under several names, as tied weights and Hugging Face's caches are, keeps the first."""
        if path not in self._weights:
            raise MirError(f"the {kind} '{path}' is not among the weights. Export the model again.")
        weight = self._weights[path]
        first = self._first_paths.setdefault((weight.storage, weight.view), path)
        make = functools.partial(self._read, kind, path)
        if first != path:  # unless it is written to, each name gets a Constant for `graph.value`
            tensor = self._tensors[first]
            return tensor if first in self._states else Tensor(make, tensor.storage)
        if weight.storage in self._storages:
            self._storages[weight.storage].untracked = f"'{path}' shares with another weight"
        storage = self._storages.setdefault(weight.storage, Storage())
        self._tensors[path] = Tensor(make() if path in self._states else make, storage)
        return self._tensors[path]

    def assign(self, path: str, content: Content) -> None:
        """A decomposed program makes no writes, but lists what each weight becomes."""
        weight = self._weights[path]
        tensor = self._tensors[self._first_paths[weight.storage, weight.view]]
        if tensor.storage.untracked is not None:
            raise MirError(f"it writes to memory that {tensor.storage.untracked}. Give each its own memory.")
        tensor.commit([(tensor, content)])

    def written(self) -> frozenset[str]:
        return frozenset(path for path, tensor in self._tensors.items() if tensor.storage.version)

    def write_states(self) -> None:
        for path in filter(self._states.__contains__, self._tensors):
            b, data, content = (
                self._builder("state", path),
                self._weights[path].data,
                self._tensors[path].read(),
            )
            dtype = np.finfo(data.dtype).dtype if isinstance(content, Complex) else data.dtype
            for name, part in _parts(path, content):
                if part.shape != data.shape:  # what is assigned may be the source of a broadcasting copy
                    part = b.broadcast(part, data.shape)
                b.add(ops.WriteState(b.cast(part, dtype), state=name))

    def _read(self, kind: str, path: str) -> Content:
        b, data = self._builder(kind, path), self._weights[path].data
        if path not in self._states:
            return weight_constant(b, data, path)
        # A module in memory lends its tensors, and will write to this one.
        initial = weight_constant(b, data.copy() if isinstance(data, np.ndarray) else data, path)
        reads = [b.add(ops.ReadState(part, state=name)) for name, part in _parts(path, initial)]
        return Complex(*reads) if isinstance(initial, Complex) else reads[0]

    def _builder(self, kind: str, path: str) -> TorchBuilder:
        b = TorchBuilder(self._graph)
        b.origin = Origin(kind, path, tuple(path.split(".")[:-1]))
        return b


def _parts(path: str, content: Content) -> list[tuple[str, Value]]:
    if isinstance(content, Complex):
        return [(f"{path}.real", content.real), (f"{path}.imag", content.imag)]
    return [(path, content)]
