"""Elementwise formulas: what a step computes at each position."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from mir.symbolic.dim import Size

from .views import DType, TensorView


@dataclass(frozen=True, eq=False)
class Formula:
    """A node of an expression. Nodes may be shared, and are then computed once."""

    dtype: DType
    operands: tuple[Formula, ...]

    def nodes(self) -> list[Formula]:
        """Every node once, operands before their users."""
        ordered: dict[Formula, None] = {}
        pending: list[Formula] = [self]
        while pending:
            waiting = [operand for operand in pending[-1].operands if operand not in ordered]
            if waiting:
                pending.extend(reversed(waiting))
            else:
                ordered[pending.pop()] = None
        return list(ordered)

    def loads(self) -> Iterator[Load]:
        return (node for node in self.nodes() if isinstance(node, Load))

    def rewritten(self, rewrite: Callable[[Load], Formula]) -> Formula:
        """The formula with each load replaced."""
        return self._mapped(lambda node: rewrite(node) if isinstance(node, Load) else node)

    def with_functions(self, choose: Callable[[Apply], Function]) -> Formula:
        """The formula with each function replaced."""
        return self._mapped(
            lambda node: replace(node, function=choose(node)) if isinstance(node, Apply) else node
        )

    def _mapped(self, change: Callable[[Formula], Formula]) -> Formula:
        new: dict[Formula, Formula] = {}
        for node in self.nodes():
            new[node] = change(replace(node, operands=tuple(new[operand] for operand in node.operands)))
        return new[self]


@dataclass(frozen=True, eq=False)
class Load(Formula):
    """The view's element at this position, moved by `operand * stride` for each operand."""

    view: TensorView
    index_strides: tuple[Size, ...] = ()


@dataclass(frozen=True, eq=False)
class Literal(Formula):
    value: float | Size


@dataclass(frozen=True, eq=False)
class KernelResult(Formula):
    """What the step's kernel computed for this position."""


@dataclass(frozen=True)
class Function:
    """C expressions in the operands {0}, {1} ...; {type} is the result's type."""

    scalar: str
    vector: str | None = None
    cost: int = 1
    """Roughly how many instructions it takes."""
    on_integers: bool = False
    """Whether the vector form is right for integer operands and results."""


@dataclass(frozen=True, eq=False)
class Apply(Formula):
    function: Function


def load(view: TensorView) -> Formula:
    """Reads a view. One constant element becomes a literal."""
    data = view.buffer.data
    if data is not None and data.size == 1:
        return Literal(view.dtype, (), data.item())
    return Load(view.dtype, (), view)


def lookup(view: TensorView, *indices: tuple[Formula, Size]) -> Formula:
    """Reads a view at computed positions, each given with the stride that it counts."""
    return Load(view.dtype, tuple(index for index, _ in indices), view, tuple(s for _, s in indices))


def apply(function: Function, *operands: Formula | float | Size, dtype: DType | None = None) -> Formula:
    """A number among the operands takes the type of the last formula, and by default so does the result."""
    kind = next(operand.dtype for operand in reversed(operands) if isinstance(operand, Formula))
    nodes = tuple(item if isinstance(item, Formula) else Literal(kind, (), item) for item in operands)
    return Apply(kind if dtype is None else dtype, nodes, function)
