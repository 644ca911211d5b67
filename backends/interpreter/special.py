"""Functions that numpy lacks."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from mir import ops
from mir.core.types import Array

# A minimax fit of atanh(erf(x)) / x as a polynomial in x ** 2, highest power first. It rises for
# ever, so tanh saturates where erf does. In float32 the relative error stays below 3e-7.
_ERF_POLYNOMIAL = (
    5.421466e-09,
    2.7579668e-08,
    -4.79464e-06,
    8.4596744e-05,
    -0.0006148386,
    -0.0001952878,
    0.10276987,
    1.1283792,
)
_CACHED_ELEMENTS = 2**15


def _in_blocks(function: Callable[[Array], Array], x: Array) -> Array:
    """An elementwise function of many steps, on pieces that stay in the cache between them."""
    result = np.empty(x.shape, x.dtype)
    source, target = x.reshape(-1), result.reshape(-1)
    for start in range(0, x.size, _CACHED_ELEMENTS):
        block = slice(start, start + _CACHED_ELEMENTS)
        target[block] = function(source[block])
    return result


def _erf(x: Array) -> Array:
    if x.dtype != np.float32:
        import scipy.special  # slow to import, and to run

        return np.asarray(scipy.special.erf(x))
    square = x * x
    total = square * _ERF_POLYNOMIAL[0]
    for coefficient in _ERF_POLYNOMIAL[1:-1]:
        total += coefficient
        total *= square
    total += _ERF_POLYNOMIAL[-1]
    total *= x
    return np.asarray(np.tanh(total))


def erf(x: Array) -> Array:
    return _in_blocks(_erf, x)


def in_float64(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """numpy's float32 logarithms may be an ULP off, even at a power of their base."""
    return lambda x: function(x.astype(np.float64))


def from_scipy(name: str) -> Callable[[Array], Array]:
    def function(x: Array) -> Array:
        import scipy.special  # slow to import

        return np.asarray(getattr(scipy.special, name)(x))

    return in_float64(function)


def lgamma(x: Array) -> Array:
    """As in C, where scipy gives minus infinity for itself."""
    return np.where(np.isinf(x), np.inf, from_scipy("gammaln")(x))


def gelu(x: Array) -> Array:
    return _in_blocks(lambda x: x * (0.5 + 0.5 * _erf(x * math.sqrt(0.5))), x)


def tanh_gelu(x: Array) -> Array:
    scale, cubic = ops.Gelu.TANH_SCALE, ops.Gelu.TANH_CUBIC
    return _in_blocks(lambda x: x * (0.5 + 0.5 * np.tanh(scale * x * (1 + cubic * x * x))), x)


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def softmax(x: Array, axis: int) -> Array:
    result: Array = x - x.max(axis, keepdims=True, initial=-np.inf)
    np.exp(result, out=result)
    result /= result.sum(axis, keepdims=True)
    return result
