"""Dispatch on the operation hierarchy."""

from __future__ import annotations

import difflib
from collections.abc import Callable
from typing import Any, ClassVar, Generic, TypeVar

from mir.base.errors import MirError
from mir.core.operation import OPERATION_CLASSES, USER_OPERATION_CLASSES, Operation

Result = TypeVar("Result")


class Visitor(Generic[Result]):
    """`op.accept(visitor)` calls `visit_AvgPool2D`, else `visit_AvgPool`, and so on up the hierarchy."""

    _methods: ClassVar[dict[type[Operation], Callable[..., Any]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._methods = {}
        known = [*OPERATION_CLASSES, *USER_OPERATION_CLASSES, "Operation"]
        for method in vars(cls):
            name = method.removeprefix("visit_")
            if name != method and name not in known:
                close = difflib.get_close_matches(name, known, n=1)
                hint = f"Did you mean visit_{close[0]}?" if close else "Define the operation first."
                raise MirError(f"{cls.__name__}.{method} names no operation class. {hint}")

    @classmethod
    def method_for(cls, op_class: type[Operation]) -> Callable[..., Result]:
        if op_class not in cls._methods:
            methods = (cls._method_named_for(ancestor) for ancestor in op_class.__mro__)
            cls._methods[op_class] = next(filter(None, methods))
        return cls._methods[op_class]

    @classmethod
    def _method_named_for(cls, ancestor: type) -> Callable[..., Result] | None:
        """mir's own methods are for mir's own classes, whatever a user's class is called."""
        method: Callable[..., Result] | None = getattr(cls, f"visit_{ancestor.__name__}", None)
        is_builtin = ancestor is Operation or OPERATION_CLASSES.get(ancestor.__name__) is ancestor
        owners = (each for each in cls.__mro__ if f"visit_{ancestor.__name__}" in vars(each))
        return (
            method if method is None or is_builtin or not next(owners).__module__.startswith("mir.") else None
        )

    @classmethod
    def handles(cls, op_class: type[Operation]) -> bool:
        return cls.method_for(op_class) is not Visitor.visit_Operation

    def visit(self, op: Operation, *arguments: Any) -> Result:
        """`op.accept(self)`, with its result typed."""
        return self.method_for(type(op))(self, op, *arguments)

    def visit_Operation(self, op: Operation, *arguments: Any) -> Result:
        raise MirError(
            f"{type(self).__name__} cannot handle {op.label}. Give it a visit_{type(op).__name__} method."
        )
