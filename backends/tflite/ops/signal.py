"""Spectra."""

from __future__ import annotations

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.importing.attributes import UnsupportedError

from ..tensors import Complex
from .node import RULES, Node


@RULES.lowers("RFFT2D")
def _rfft_2d(b: Builder, node: Node) -> Complex:
    (rows, columns) = node.items(1)
    signal = b.unsqueeze(node[0], [-1])
    spectrum = b.add(ops.DFT(signal, b.scalar(columns), axis=-2, one_sided=True))
    if (rows, signal.dims[-3]) != (1, 1):  # A 1-D transform is spelled as one of a single row.
        spectrum = b.add(ops.DFT(spectrum, b.scalar(rows), axis=-3))
    return Complex(b.gather(spectrum, 0, -1), b.gather(spectrum, 1, -1))


@RULES.lowers("REAL", "IMAG", "COMPLEX_ABS")
def _part(b: Builder, node: Node) -> Value:
    x = node.entry(0)
    if not isinstance(x, Complex):
        raise UnsupportedError("only the complex numbers that RFFT2D makes are supported")
    if node.op_type != "COMPLEX_ABS":  # With both parts as operands, the writer can tell whose part it is.
        return b.select(b.constant(node.op_type == "REAL"), x.real, x.imaginary)
    power = b.plus(b.times(x.real, x.real), b.times(x.imaginary, x.imaginary))
    return b.add(ops.Sqrt(power))
