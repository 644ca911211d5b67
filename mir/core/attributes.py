"""Checking an operation's attributes against their annotations."""

from __future__ import annotations

import hashlib
import operator
import types
import typing
from collections.abc import Callable, Hashable, Mapping
from typing import Annotated, Any, Literal

import numpy as np

from mir.base.errors import MirError
from mir.core.types import as_dtype

Axis = Annotated[int, "axis"]
"""An axis of the first operand. A negative one is counted from the end when the op is made."""

Converter = Callable[[Any], Any]
"""Gives the canonical form of a value, or raises TypeError with what it expected."""


def converter_for(annotation: Any) -> Converter:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if aliased := getattr(origin or annotation, "__value__", None):  # a `type` statement, as NDArray is
        return converter_for(aliased)
    if origin is Annotated:
        return converter_for(arguments[0])
    if origin is Literal:
        return _one_of(arguments)
    if origin in (types.UnionType, typing.Union):
        return _first_of([converter_for(argument) for argument in arguments])
    if origin is tuple:
        return _tuple_of(converter_for(arguments[0]))
    kind = origin or annotation
    return _SCALARS.get(kind) or _instance_of(object if kind is Any else kind)


def mentions_axis(annotation: Any) -> bool:
    return annotation == Axis or any(mentions_axis(inner) for inner in typing.get_args(annotation))


def hashable(attribute: Any) -> Hashable:
    """A key that is equal only for attributes that give the same results."""
    if isinstance(attribute, float):
        return attribute.hex()  # tells 0.0 from -0.0, and equates NaNs
    if isinstance(attribute, tuple | list):
        return tuple(hashable(item) for item in attribute)
    if isinstance(attribute, Mapping):
        return frozenset((key, hashable(item)) for key, item in attribute.items())
    if isinstance(attribute, np.ndarray):
        data = np.ascontiguousarray(attribute).reshape(-1).view(np.uint8)
        return attribute.dtype.name, attribute.shape, hashlib.sha256(data.data).digest()
    return typing.cast(Hashable, attribute)


def _integer(value: Any) -> int:
    if not isinstance(value, int | np.integer):
        raise TypeError("an integer")
    return operator.index(value)


def _number(value: Any) -> float:
    if not isinstance(value, int | float | np.integer | np.floating):
        raise TypeError("a number")
    try:
        return float(value)
    except OverflowError:
        raise TypeError("a number that a float holds") from None


def _boolean(value: Any) -> bool:
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise TypeError("True or False")
    return bool(value)


def _dtype(value: Any) -> np.dtype[Any]:
    if value is None:  # numpy would read it as float64
        raise TypeError("a dtype")
    try:
        return as_dtype(value)
    except MirError:
        raise TypeError("a numeric dtype") from None


_SCALARS: dict[Any, Converter] = {int: _integer, float: _number, bool: _boolean, np.dtype: _dtype}


def _instance_of(kind: type) -> Converter:
    def convert(value: Any) -> Any:
        if not isinstance(value, kind):
            raise TypeError("None" if kind is types.NoneType else f"a {kind.__name__}")
        return value

    return convert


def _one_of(choices: tuple[Any, ...]) -> Converter:
    def convert(value: Any) -> Any:
        if not isinstance(value, str | int | None) or value not in choices:
            raise TypeError("one of " + ", ".join(map(repr, choices)))
        return value

    return convert


def _first_of(alternatives: list[Converter]) -> Converter:
    def convert(value: Any) -> Any:
        expected = []
        for alternative in alternatives:
            try:
                return alternative(value)
            except TypeError as error:
                expected.append(str(error))
        raise TypeError(" or ".join(expected))

    return convert


def _tuple_of(convert_item: Converter) -> Converter:
    def convert(value: Any) -> tuple[Any, ...]:
        if not isinstance(value, tuple | list | range) and np.ndim(value) != 1:
            raise TypeError("a tuple")
        try:
            return tuple(convert_item(item) for item in value)
        except TypeError as error:
            raise TypeError(f"a tuple whose items are each {error}") from None

    return convert
