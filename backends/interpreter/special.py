"""Functions that numpy lacks."""

from __future__ import annotations

import numpy as np

from mir.core.types import Array


def erf(x: Array) -> Array:
    import scipy.special  # slow to import

    return np.asarray(scipy.special.erf(x))


def gelu(x: Array) -> Array:
    return np.asarray(x * (0.5 + 0.5 * erf(x * 0.5**0.5)))


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def softmax(x: Array, axis: int) -> Array:
    result: Array = x - x.max(axis, keepdims=True, initial=-np.inf)
    np.exp(result, out=result)
    result /= result.sum(axis, keepdims=True)
    return result
