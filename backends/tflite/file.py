"""A model file, through Circle's generated bindings: all that TFLite has keeps its number there."""

from __future__ import annotations

import mmap
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import numpy as np
from circle_schema.v0_10 import circle

from mir.base.errors import MirError
from mir.core.types import Array

Table = Any
"""One of the bindings' objects, which have no annotations."""
Item = TypeVar("Item")

_SCHEMA_VERSIONS = {b"TFL3": (3,), b"CIR0": (0, 3)}
_CODE_IS_ELSEWHERE = 127
_OPERATORS = {
    code: name for name, code in vars(circle.BuiltinOperator.BuiltinOperator).items() if name.isupper()
}


def damaged(problem: str) -> NoReturn:
    raise MirError(f"the model is damaged: {problem}. Export or download it again.")


def item(items: Sequence[Item] | None, index: int, kind: str) -> Item:
    if items is None or not 0 <= index < len(items):
        damaged(f"it refers to {kind} {index}, which it does not hold")
    return items[index]


def numbers(vector: Array | None) -> list[Any]:
    return [] if vector is None else list(vector.tolist())


def text(stored: bytes | None) -> str:
    return (stored or b"").decode(errors="replace")


class Model:
    """The file stays mapped, and every weight is a view of it."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as stream:
            self._bytes = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        identifier = self._bytes[4:8]
        if identifier not in _SCHEMA_VERSIONS:
            raise MirError("this is neither a TFLite nor a Circle model. Check the file and its suffix.")
        self.is_circle = identifier == b"CIR0"
        self._root: Table = circle.Model.ModelT.InitFromPackedBuf(self._bytes)  # type: ignore[no-untyped-call]
        if self._root.version not in _SCHEMA_VERSIONS[identifier]:
            raise MirError(f"schema version {self._root.version} is not supported. Convert the model again.")
        self.operator_count = sum(len(subgraph.operators or ()) for subgraph in self._root.subgraphs or ())

    def subgraph(self, index: int) -> Table:
        return item(self._root.subgraphs, index, "subgraph")

    def entry_point(self, signature: str | None) -> int:
        """The subgraph of the named signature, by default of the first."""
        entries = {
            text(each.signatureKey): int(each.subgraphIndex) for each in self._root.signatureDefs or ()
        }
        if signature is None:
            return next(iter(entries.values()), 0)
        if signature not in entries:
            raise MirError(f"there is no signature '{signature}'. It has: {', '.join(entries) or 'none'}.")
        return entries[signature]

    def buffer(self, index: int) -> Array:
        """The bytes, which in a large model lie past the flatbuffer."""
        if index == 0 and not self._root.buffers:
            return np.empty(0, np.uint8)
        buffer = item(self._root.buffers, index, "buffer")
        return self._stored(buffer.data, buffer.offset, buffer.size)

    def operator_type(self, operator: Table) -> str:
        code = item(self._root.operatorCodes, operator.opcodeIndex, "operator code")
        number = code.deprecatedBuiltinCode
        if number >= 0:  # Only Circle's own operators are negative, and old files hold 0 in the wide field.
            number = code.builtinCode if number in (0, _CODE_IS_ELSEWHERE) else max(number, code.builtinCode)
        name = _OPERATORS.get(number, f"BUILTIN_{number}")
        return f"custom:{text(code.customCode)}" if name == "CUSTOM" else name

    def options(self, operator: Table) -> dict[str, Any]:
        """An operator's options, under the names that the schema gives them."""
        table = operator.builtinOptions or operator.builtinOptions2
        options = {
            re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name): _plain(value)
            for name, value in (vars(table) if table else {}).items()
        }
        custom = self._stored(
            operator.customOptions, operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize
        )
        return options | ({"custom_options": custom.tobytes()} if custom.size else {})

    def _stored(self, inside: Array | None, offset: int, size: int) -> Array:
        if offset <= 1:  # Writers put 1 there as a placeholder.
            return np.empty(0, np.uint8) if inside is None else inside
        if offset + size > len(self._bytes):
            damaged(f"it has {len(self._bytes)} bytes, but its data goes on to byte {offset + size}")
        return np.frombuffer(self._bytes, np.uint8, size, offset)


def _plain(option: Any) -> Any:
    return tuple(option.tolist()) if isinstance(option, np.ndarray) else option
