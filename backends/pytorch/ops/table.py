"""PyTorch's functions by name. A lowering's signature is the function's own, defaults included."""

from __future__ import annotations

import functools
import inspect
import keyword
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from mir.importing.attributes import UnsupportedError

from .builder import TorchBuilder

Lowering = Callable[..., Any]
Function = TypeVar("Function", bound=Lowering)

ATEN: dict[str, Lowering] = {}
"""By op name, or by `name.overload` where overloads differ. ATen's `self` is called `input`."""


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_WITHOUT_EFFECT = words(
    """cudnn_enable cudnn_enabled device inplace layout memory_format momentum non_blocking pin_memory
    requires_grad scale_grad_by_freq sparse sparse_grad"""
)


def registrar(table: dict[str, Lowering]) -> Callable[..., Callable[[Function], Function]]:
    """A decorator that files a function under the names given, by default under its own."""

    def with_names(*names: str) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            table.update(dict.fromkeys(names or (function.__name__,), function))
            return function

        return register

    return with_names


aten = registrar(ATEN)


@functools.cache
def parameters(lowering: Lowering) -> dict[str, inspect.Parameter]:
    """Those that a model gives: all but the builder."""
    return dict(list(inspect.signature(lowering).parameters.items())[1:])


def call(b: TorchBuilder, lowering: Lowering, arguments: Mapping[str, Any]) -> list[Any]:
    """The results of a function. An argument that it does not know could change them, so it is refused."""
    known = parameters(lowering)
    arguments = {f"{name}_" if keyword.iskeyword(name) else name: value for name, value in arguments.items()}
    given = {name for name, value in arguments.items() if name != "generator" or value is not None}
    if unknown := given - known.keys() - _WITHOUT_EFFECT:
        raise UnsupportedError(f"unknown arguments: {', '.join(sorted(unknown))}")
    if missing := [
        name for name, each in known.items() if each.default is each.empty and name not in arguments
    ]:
        raise UnsupportedError(f"missing arguments: {', '.join(missing)}")
    results = lowering(b, **{name: value for name, value in arguments.items() if name in known})
    if results is None:
        return []
    return list(results) if isinstance(results, list | tuple) else [results]
