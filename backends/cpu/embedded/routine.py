"""Calls of the kernels in this folder."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ..ir.steps import Kernel
from ..ir.views import C_TYPES, DType, TensorView
from ..lowering.convolution import static

Parameters: TypeAlias = dict[str, str | int]
Fields: TypeAlias = dict[str, Any]
"""The members of a C struct: numbers, constant tensors, structs, and lists of those."""


@dataclass(frozen=True)
class Routine(Kernel):
    """`function(&fields, operands..., target)`. Its header is a template, which `parameters` fill in.

    Layers with equal parameters share one function, so code does not grow with the depth of a model.
    """

    fields: Mapping[str, Any]
    tasks: int = 1
    parameters: Mapping[str, str | int] = field(default_factory=dict)
    lead: int | None = None
    """The target may overlap a tensor that it is made from, if it starts so many bytes before it."""


def c_type(dtype: DType) -> str:
    return C_TYPES[dtype]


def short_name(dtype: DType) -> str:
    """For the names of functions: s8, u8, s16."""
    return f"{'u' if dtype.kind == 'u' else 's'}{8 * dtype.itemsize}"


def shape_of(view: TensorView) -> tuple[int, ...]:
    return static(view.shape)


def strides_of(view: TensorView) -> tuple[int, ...]:
    return static(view.strides)
