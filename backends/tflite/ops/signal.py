"""Spectra."""

from __future__ import annotations

from mir import ops
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError

from ..node import Complex, Node, lowers


@lowers("RFFT2D")
def _rfft_2d(node: Node) -> Complex:
    builder, (rows, columns) = node.builder, node.items(1)
    signal = builder.unsqueeze(node[0], [-1])
    spectrum = builder.add(ops.DFT(signal, builder.scalar(columns), axis=-2, one_sided=True))
    if (rows, signal.dims[-3]) != (1, 1):  # A 1-D transform is spelled as one of a single row.
        spectrum = builder.add(ops.DFT(spectrum, builder.scalar(rows), axis=-3))
    return Complex(builder.gather(spectrum, 0, -1), builder.gather(spectrum, 1, -1))


@lowers("REAL", "IMAG", "COMPLEX_ABS")
def _part(node: Node) -> Value:
    builder, x = node.builder, node.entry(0)
    if not isinstance(x, Complex):
        raise UnsupportedError("only the complex numbers that RFFT2D makes are supported")
    if node.op_type != "COMPLEX_ABS":
        return x.real if node.op_type == "REAL" else x.imaginary
    power = builder.plus(builder.times(x.real, x.real), builder.times(x.imaginary, x.imaginary))
    return builder.add(ops.Sqrt(power))
