"""Spectra, computed in float64."""

from __future__ import annotations

from typing import Any

import numpy as np

from mir import ops
from mir.core.types import Array
from mir.core.visitor import Visitor

from .numerics import in_floats, slice_axis


class SignalKernels(Visitor[Any]):
    @in_floats
    def visit_DFT(self, op: ops.DFT, x: Array, length: Array | None = None) -> Array:
        signal = x[..., 0].astype(np.complex128)
        if x.shape[-1] == 2:
            signal.imag = x[..., 1]
        size = None if length is None else int(length.item())
        if op.inverse and op.one_sided:
            return np.fft.irfft(signal, size, op.axis)[..., None]
        result = (np.fft.ifft if op.inverse else np.fft.fft)(signal, size, op.axis)
        if op.one_sided:
            result = slice_axis(result, op.axis, slice(result.shape[op.axis] // 2 + 1))
        return np.stack([result.real, result.imag], -1)
