"""PyTorch computes in float32 inside a float16 or bfloat16 op, and rounds once at its end."""

from __future__ import annotations

import functools
import inspect
from typing import Any, cast

from mir.core.types import is_float
from mir.core.value import Value

from .builder import TorchBuilder, listed
from .promotion import FLOAT32, is_narrow_float
from .table import Function


def in_float32(lowering: Function) -> Function:
    """For a lowering of several rounding steps: widens its narrow operands, and narrows its results."""
    signature = inspect.signature(lowering)

    @functools.wraps(lowering)
    def widened(b: TorchBuilder, *positional: Any, **keywords: Any) -> Any:
        call = signature.bind(b, *positional, **keywords)
        given = [
            x for each in call.arguments.values() if isinstance(each, Value | list) for x in listed(each)
        ]
        floats = [x for x in given if isinstance(x, Value) and is_float(x.known_dtype)]
        dtype = call.arguments.get("dtype")
        if dtype is None and floats:
            dtype = b.result_type(*floats)
        if dtype is None or not is_narrow_float(dtype):
            return lowering(b, *positional, **keywords)

        def widen(x: Any) -> Any:
            if isinstance(x, list):
                return [widen(item) for item in x]
            return b.cast(x, FLOAT32) if isinstance(x, Value) and is_narrow_float(x.known_dtype) else x

        def narrow(x: Value) -> Value:
            return b.cast(x, dtype) if is_float(x.known_dtype) else x

        for name, argument in call.arguments.items():
            call.arguments[name] = FLOAT32 if name == "dtype" else widen(argument)
        results = lowering(*call.args, **call.kwargs)
        return narrow(results) if isinstance(results, Value) else [narrow(result) for result in results]

    return cast("Function", widened)
