"""Einsum as transposes, sums and products of matrices."""

from __future__ import annotations

import functools
import string
from collections import Counter
from typing import NamedTuple

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Integer
from mir.graph.decompositions.base import Decompositions


class _Term(NamedTuple):
    value: Value
    labels: str
    """One for each axis."""


class EinsumDecompositions(Decompositions):
    def visit_Einsum(self, op: ops.Einsum, *operands: Value) -> Value:
        inputs, wanted = axis_labels(op.equation, [x.rank for x in operands])
        terms = [self._diagonal(_Term(*pair)) for pair in zip(operands, inputs, strict=True)]
        total = terms[0]
        for place, term in enumerate(terms[1:], start=2):
            total = self._contracted(total, term, wanted + "".join(inputs[place:]))
        return self._arranged(self._summed(total, wanted), wanted)

    def _diagonal(self, term: _Term) -> _Term:
        """A label that comes twice keeps the elements whose two positions agree."""
        b = self.b
        while (
            label := next((each for each in term.labels if term.labels.count(each) > 1), None)
        ) is not None:
            first = term.labels.index(label)
            pair = first, term.labels.index(label, first + 1)
            rest = [axis for axis in range(len(term.labels)) if axis not in pair]
            x, size = b.transpose(term.value, [*rest, *pair]), b.size(term.value, first)
            steps = b.times(b.arange(0, size), b.calculate(ops.Add, size, 1))
            x = b.gather(b.add(ops.Flatten(x, first=-2)), steps, -1)
            term = _Term(x, "".join(term.labels[axis] for axis in rest) + label)
        return term

    def _summed(self, term: _Term, kept: str) -> _Term:
        axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
        x = self.b.add(ops.ReduceSum(term.value, axes=axes)) if axes else term.value
        return _Term(x, "".join(label for label in term.labels if label in kept))

    def _arranged(self, term: _Term, labels: str) -> Value:
        return self.b.transpose(term.value, [term.labels.index(label) for label in labels])

    def _contracted(self, left: _Term, right: _Term, needed: str) -> _Term:
        b = self.b
        left, right = self._summed(left, needed + right.labels), self._summed(right, needed + left.labels)
        shared = [label for label in left.labels if label in right.labels]
        batch, inner = (
            "".join(each for each in shared if (each in needed) == is_kept) for is_kept in (True, False)
        )
        rows, columns = (
            "".join(each for each in term.labels if each not in shared) for term in (left, right)
        )

        def sizes(term: _Term, labels: str) -> list[Integer]:
            return [b.size(term.value, term.labels.index(label)) for label in labels]

        def dims(term: _Term) -> list[object]:
            return [term.value.dims[term.labels.index(label)] for label in inner]

        if not inner or dims(left) != dims(
            right
        ):  # A size of 1 broadcasts, which MatMul's inner axis does not.
            labels = batch + rows + columns + inner
            factors = [
                b.unsqueeze(
                    self._arranged(term, "".join(each for each in labels if each in term.labels)),
                    [axis for axis, label in enumerate(labels) if label not in term.labels],
                )
                for term in (left, right)
            ]
            return self._summed(_Term(b.times(*factors), labels), batch + rows + columns)

        def matrices(term: _Term, *groups: str) -> Value:
            merged = [
                functools.reduce(functools.partial(b.calculate, ops.Mul), sizes(term, each), _ONE)
                for each in groups
            ]
            return b.reshape(self._arranged(term, batch + "".join(groups)), [*sizes(term, batch), *merged])

        y = b.add(ops.MatMul(matrices(left, rows, inner), matrices(right, inner, columns)))
        return _Term(
            b.reshape(y, [*b.sizes(y)[:-2], *sizes(left, rows), *sizes(right, columns)]),
            batch + rows + columns,
        )


_ONE: Integer = 1


def axis_labels(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """Those of each operand and of the result, with digits and the like for the axes of an ellipsis."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    counts = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    spare = (string.digits + string.punctuation)[: max(counts)]
    if not arrow:
        letters = Counter(filter(str.isalpha, given))
        result = "..." + "".join(sorted(label for label, count in letters.items() if count == 1))
    inputs = [
        term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, counts, strict=True)
    ]
    return inputs, result.replace("...", spare)
