"""A lowered graph: stages of compiled steps, and between them the ops that stay in the interpreter."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from mir.base import registry
from mir.core.operation import Operation
from mir.graph.graph import Graph
from mir.runtime.executor import Executor
from mir.symbolic.dim import symbol

from .steps import Step
from .views import Buffer, TensorView

CAPACITY_NAME = "\0capacity"
CAPACITY = symbol(CAPACITY_NAME, minimum=0)
"""How many entries a stream's caches have room for; 0 in a plain call. No model's symbol has its name."""


@dataclass(frozen=True)
class Opaque:
    """A value that only the interpreter can read: a container, or a tensor of unknown type."""

    buffer: Buffer


Storage = TensorView | Opaque


@dataclass(frozen=True)
class Interpreted:
    """An op that Python runs, and the reason why."""

    op: Operation
    operands: tuple[Storage, ...]
    results: tuple[Storage, ...]
    reason: str
    finds_sizes: bool
    """Whether the shapes of its results give values to symbols."""
    subplans: tuple[Plan, ...] = ()
    """For a branch or a loop: the plans of its subgraphs."""


@dataclass(frozen=True)
class Compiled:
    """Steps that run in one call into C."""

    steps: Sequence[Step]
    live_out: Collection[Buffer]
    """The buffers that it writes and something later reads. The others lie in the arena."""
    count: tuple[str, TensorView] | None = None
    """A symbol that data decides, and the int64 scalar in which it leaves that symbol's value."""


@dataclass(frozen=True)
class Cache:
    """An input, and the output that lengthens it along an axis. With CAPACITY above 0 they are one array."""

    input_name: str
    output_name: str
    axis: int
    past: TensorView
    present: TensorView


@dataclass(frozen=True)
class Plan:
    graph: Graph
    inputs: tuple[Storage, ...]
    items: tuple[Compiled | Interpreted, ...]
    outputs: tuple[Storage, ...]
    caches: tuple[Cache, ...] = ()


@functools.cache
def interpreter() -> type[Executor]:
    """The reference back end, which folds constants and runs the ops that have no C form."""
    executor: type[Executor] | None = registry.find("executors", "interpreter")
    assert executor is not None
    return executor
