"""Free sizes in ncnn's expressions, which name the dims of a layer's bottoms, as in `*(0w,2)`."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from mir.symbolic.bounds import lower_bound
from mir.symbolic.dim import Size, size_of, terms_of
from mir.symbolic.terms import Atom, Kind, Terms

from ..file.codes import AXIS_LETTERS
from ..file.param import MAX_TEXT_BYTES
from .frames import NoLayerError
from .net import Blob

FIX_THE_SHAPE = "Give the inputs fixed sizes with --shape"
_MOST_BOTTOMS = 10
"""An expression names a bottom by one digit."""
_FUNCTIONS = {Kind.QUOTIENT: "//", Kind.MINIMUM: "min", Kind.MAXIMUM: "max"}


class Expressions:
    """Writes one layer's expressions. `bottoms` grows by each input of the model whose dims they need."""

    def __init__(self, x: Blob, inputs: Sequence[Blob]) -> None:
        self.bottoms = [x]
        self._candidates = [x, *inputs]

    def text(self, sizes: Sequence[Size]) -> str:
        text = ",".join(self._sum(terms_of(size)) for size in sizes)
        if len(text) > MAX_TEXT_BYTES or len(self.bottoms) > _MOST_BOTTOMS:
            raise NoLayerError(f"its sizes are too involved for ncnn's expressions. {FIX_THE_SHAPE}")
        return text

    def _dim(self, size: Size) -> str | None:
        if isinstance(size, int):
            return str(size)
        for blob in self._candidates:
            if size in blob.dims:
                if blob not in self.bottoms:
                    self.bottoms.append(blob)
                return f"{self.bottoms.index(blob)}{AXIS_LETTERS[len(blob.dims)][blob.dims.index(size)]}"
        return None

    def _sum(self, terms: Terms) -> str:
        if known := self._dim(size_of(terms)):
            return known
        for dim in self.bottoms[0].dims:  # Most sizes are a dim of the operand, cut or scaled.
            if not isinstance(dim, int) and isinstance(offset := size_of(terms) - dim, int):
                return f"+({self._dim(dim)},{offset})"
        return _joined("+", [self._product(atoms, coefficient) for atoms, coefficient in terms])

    def _product(self, atoms: Sequence[Atom], coefficient: int) -> str:
        factors = [self._atom(atom) for atom in atoms]
        return _joined("*", factors if factors and coefficient == 1 else [*factors, str(coefficient)])

    def _atom(self, atom: Atom) -> str:
        size = size_of((((atom,), 1),))
        if known := self._dim(size):
            return known
        # ncnn divides toward zero, and a dim rounds down.
        rounds_otherwise = atom.kind is Kind.QUOTIENT and min(map(lower_bound, atom.operands)) < 0
        if atom.kind is Kind.SYMBOL or rounds_otherwise:
            raise NoLayerError(f"ncnn cannot compute its size {size}. {FIX_THE_SHAPE}")
        return _joined(_FUNCTIONS[atom.kind], list(map(self._sum, atom.operands)))


def _joined(function: str, operands: Sequence[str]) -> str:
    return functools.reduce(lambda left, right: f"{function}({left},{right})", operands)
