"""Finds the ops that a pattern's statements describe."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.attributes import hashable
from mir.core.operation import Operation
from mir.core.types import TensorType, is_float
from mir.core.value import Value
from mir.symbolic.dim import Dim
from mir.text.literals import array_of
from mir.text.statements import map_leaves
from mir.text.syntax import Name, Operand, Statement

WILDCARD = "_"

Captures = dict[str, Any]


def names_in(literal: Any) -> list[Name]:
    found: list[Name] = []
    map_leaves(literal, lambda leaf: found.append(leaf) if isinstance(leaf, Name) else None)
    return found


def kind_name(statement: Statement) -> str:
    return statement.kind if isinstance(statement.kind, str) else statement.kind.__name__


class _Mismatch(Exception):  # noqa: N818  (no error: the search goes on)
    pass


class Search:
    """One search from a root. Each statement of `plan` shares a value with an earlier one."""

    def __init__(self, plan: list[Statement], root: Operation) -> None:
        self._plan = plan
        self._root = root
        self._farthest = -1
        self.obstacle = ""
        """Why the attempt that came farthest failed."""

    def matches(self) -> Iterator[tuple[Captures, list[Operation]]]:
        return self._extend({}, [])

    def _extend(
        self, captures: Captures, matched: list[Operation]
    ) -> Iterator[tuple[Captures, list[Operation]]]:
        if len(matched) == len(self._plan):
            yield captures, matched
            return
        statement = self._plan[len(matched)]
        candidates = self._candidates(statement, captures) if matched else [self._root]
        for op in candidates:
            if op.inputs and op in matched:
                continue
            operands = op.inputs
            is_swappable = op.is_commutative and len(operands) == 2 and operands[0] is not operands[1]
            for order in (operands, operands[::-1]) if is_swappable else (operands,):
                extended = dict(captures)
                try:
                    _match_op(statement, op, order, extended)
                except _Mismatch as mismatch:
                    self._note(len(matched), str(mismatch))
                else:
                    yield from self._extend(extended, [*matched, op])
        self._note(len(matched), f"there is no {kind_name(statement)} where the pattern has one")

    def _note(self, depth: int, obstacle: str) -> None:
        if depth > self._farthest:
            self._farthest, self.obstacle = depth, obstacle

    @staticmethod
    def _candidates(statement: Statement, captures: Captures) -> list[Operation]:
        for name in statement.results:
            if isinstance(value := captures.get(name.text), Value):
                return [] if value.producer is None else [value.producer]
        shared = [captures.get(name.text) for name in names_in(statement.operands)]
        rarest = min((each for each in shared if isinstance(each, Value)), key=lambda each: each.use_count)
        return list(dict.fromkeys(user for user, _ in rarest.uses))


def _match_op(statement: Statement, op: Operation, operands: tuple[Value, ...], captures: Captures) -> None:
    if isinstance(statement.kind, str):
        is_of_kind = isinstance(op, ops.Foreign) and op.op_type == statement.kind
    else:
        is_of_kind = isinstance(op, statement.kind)
    if not is_of_kind:
        raise _Mismatch(f"{op.label} is no {kind_name(statement)}")
    if (len(operands), len(op.outputs)) != (len(statement.operands), len(statement.results)):
        raise _Mismatch(
            f"{op.label} has {len(operands)} operands and {len(op.outputs)} results, "
            f"not {len(statement.operands)} and {len(statement.results)}"
        )
    for wanted, value in zip(
        (*statement.results, *statement.operands), (*op.outputs, *operands), strict=True
    ):
        if not _match_value(wanted, value, op, captures):
            raise _Mismatch(f"at {op.label}, '{value.name}' is not {wanted}")
    for type, result in zip(statement.types or (), op.outputs, strict=False):
        if not _match_type(type, result.type, captures):
            raise _Mismatch(f"{op.label} gives {result.type}, not {type}")
    _match_attributes(statement, op, captures)


def _match_value(wanted: Operand, value: Value, user: Operation, captures: Captures) -> bool:
    if isinstance(wanted, Name):
        return _unify(wanted, value, captures)
    if value.quantization is not None or value.shape is None:
        return False
    if not isinstance(wanted, int | float):
        return value.shape == wanted.shape and hashable(value.constant) == hashable(wanted)
    # A number is one element that does not add dims to the result.
    others = [len(each.shape or ()) for each in user.inputs if each is not value]
    if any(dim != 1 for dim in value.shape) or len(value.shape) > max(others, default=0):
        return False
    if (array := value.constant) is None:
        return False
    if is_float(array.dtype):
        return array.tobytes() == array_of([wanted], array.dtype).tobytes()
    return bool(array.item() == wanted)


def _match_type(wanted: TensorType, actual: TensorType, captures: Captures) -> bool:
    if wanted.containers != actual.containers:
        return False
    if wanted.dtype is not None and (
        actual.dtype is None or (wanted.dtype, wanted.quantization) != (actual.dtype, actual.quantization)
    ):
        return False
    if wanted.shape is None:
        return True
    if actual.shape is None or len(wanted.shape) != len(actual.shape):
        return False
    return all(
        _unify(Name("%", dim.name, 0) if isinstance(dim, Dim) and dim.name else dim, size, captures)
        for dim, size in zip(wanted.shape, actual.shape, strict=True)
    )


def _match_attributes(statement: Statement, op: Operation, captures: Captures) -> None:
    actual: Mapping[str, Any]
    if isinstance(statement.kind, str):
        assert isinstance(op, ops.Foreign)
        actual, wanted = op.properties, statement.attributes
    else:
        actual = {"quantization": None, "arithmetic": "litert"} | op.quantization_keywords | op.attributes
        wanted = _completed(statement, op)
    if op.quantizations and "quantization" not in statement.attributes:
        raise _Mismatch(f"{op.label} has a quantization, which the pattern does not mention")
    if op.is_builtin and op.arithmetic != "litert" and "arithmetic" not in statement.attributes:
        raise _Mismatch(f"{op.label} has arithmetic={op.arithmetic!r}, which the pattern does not mention")
    for name, literal in wanted.items():
        if name not in actual:
            raise _Mismatch(f"{op.label} has no '{name}'")
        if not _unify(literal, actual[name], captures):
            raise _Mismatch(f"{op.label} has {name}={actual[name]!r:.60}")
    for name in () if statement.is_open else actual:
        if name not in wanted and name not in ("quantization", "arithmetic"):
            raise _Mismatch(f"{op.label} has '{name}', which the pattern does not mention")


def _completed(statement: Statement, op: Operation) -> dict[str, Any]:
    """The statement's attributes as an op would hold them: defaults filled in, and axes counted from 0."""
    capturing = {name: literal for name, literal in statement.attributes.items() if names_in(literal)}
    free = op.attributes.keys() - statement.attributes.keys() if statement.is_open else set()
    taken_over = {name: getattr(op, name) for name in (*capturing, *free)}
    try:
        twin = type(op)(*op.inputs, **(statement.attributes | taken_over))
    except MirError as error:
        raise _Mismatch(f"the pattern's attributes do not suit it: {error}") from None
    completed = {name: value for name, value in twin.attributes.items() if name not in free}
    return statement.attributes | completed | capturing


def _unify(wanted: Any, actual: Any, captures: Captures) -> bool:
    """Whether the two agree. A name that is still free captures what it meets."""
    if isinstance(wanted, Name):
        if wanted.text == WILDCARD:
            return True
        wanted = captures.setdefault(wanted.text, actual)
    if wanted is actual:
        return True
    if isinstance(wanted, tuple | list) and isinstance(actual, tuple | list):
        pairs = zip(wanted, actual, strict=False)
        return len(wanted) == len(actual) and all(_unify(a, b, captures) for a, b in pairs)
    if isinstance(wanted, Mapping) and isinstance(actual, Mapping):
        return wanted.keys() == actual.keys() and all(_unify(wanted[k], actual[k], captures) for k in wanted)
    if isinstance(wanted, float) and isinstance(actual, float):  # many formats store float32
        rounded = float(array_of([wanted], np.dtype(np.float32))[0])
        return actual.hex() == wanted.hex() or (actual == rounded and rounded != 0 and np.isfinite(rounded))
    if isinstance(wanted, int | float) and isinstance(actual, int | float):
        return wanted == actual
    return type(wanted) is type(actual) and hashable(wanted) == hashable(actual)
