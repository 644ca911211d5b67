"""What PyTorch's functions compute, in mir's ops. The PyTorch and pnnx readers both build on this."""

from __future__ import annotations

from typing import Any

import numpy as np

from mir.core.value import Value
from mir.importing.attributes import UnsupportedError

from . import (  # noqa: F401  (they fill the table)
    convolution,
    counting,
    distance,
    losses,
    matrices,
    numbers,
    pooling,
    qparams,
    random,
    recurrent,
    running,
    sorting,
    spectral,
    transformer,
)
from .builder import TorchBuilder, listed
from .complexes import COMPLEX, LINEAR, Complex, on_each_part
from .table import ATEN, Lowering, call, parameters

__all__ = ["ATEN", "COMPLEX", "Complex", "Lowering", "TorchBuilder", "apply", "call", "find", "parameters"]


def find(name: str, overload: str = "default") -> Lowering | None:
    keys = (f"{name}.{overload}", name)
    return next((table[key] for table in (ATEN, COMPLEX) for key in keys if key in table), None)


def apply(b: TorchBuilder, name: str, overload: str, arguments: dict[str, Any]) -> list[Any]:
    """The results of an ATen function, on real or complex operands."""
    lowering = find(name, overload)
    if any(_is_complex(item) for argument in arguments.values() for item in listed(argument)):
        is_linear = name in LINEAR and (name, overload) not in (("view", "dtype"), ("where", "default"))
        if is_linear and lowering is not None:
            return on_each_part(b, lowering, arguments)
        if lowering is not None and name not in COMPLEX:
            raise UnsupportedError("it is not supported on complex tensors")
        lowering = COMPLEX.get(name)
    if lowering is None:
        raise UnsupportedError("mir has no lowering for it")
    return call(b, lowering, arguments)


def _is_complex(item: object) -> bool:
    dtype = item.dtype if isinstance(item, Value) else item
    return isinstance(item, Complex | complex) or (isinstance(dtype, np.dtype) and dtype.kind == "c")
