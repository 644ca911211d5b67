"""The state buffer of exported C, and its reset function. A model without state gets none of this text."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import TextIO

from mir.core.value import Value

from ..codegen.literals import commented, write_array
from ..ir.views import Array

_ALIGNMENT = 8


class StateBuffer:
    """All the states of a model, one after another in memory that the caller owns."""

    def __init__(self, values: Sequence[Value], initial: Sequence[Array]) -> None:
        self._values, self.initial = values, initial
        sizes = (-(-array.nbytes // _ALIGNMENT) * _ALIGNMENT for array in initial)
        *self.offsets, self._size = itertools.accumulate(sizes, initial=0)
        self.addresses = [f"(char *)state + {offset}" for offset in self.offsets]
        self.constant_bytes = sum(array.nbytes for array in initial if not _is_one_byte_repeated(array))

    def __len__(self) -> int:
        return len(self._values)

    def macros(self, stem: str) -> list[str]:
        """Lines for the header."""
        if not self:
            return []
        listed = (
            f" *   at {offset}: '{commented(value.name)}', {value.type}"
            for offset, value in zip(self.offsets, self._values, strict=True)
        )
        opening = "/* What the model carries from one call to the next. Align it to 8 bytes."
        return ["", opening, *listed, " */", f"#define {stem}_STATE_BYTES {max(self._size, _ALIGNMENT)}"]

    def declaration(self, prefix: str) -> str:
        comment = "/* Sets the state to its initial values. Call it before the first run of each stream. */"
        return f"{comment}\nvoid {prefix}_reset(void *state);\n\n" if self else ""

    def write_reset(self, out: TextIO, prefix: str) -> None:
        if not self:
            return
        lines = ["    (void)state;\n"]
        for at, (address, array) in enumerate(zip(self.addresses, self.initial, strict=True)):
            if _is_one_byte_repeated(array):
                lines.append(f"    memset({address}, {array.tobytes()[0]}, {array.nbytes});\n")
            elif array.size:
                write_array(out, f"initial_{at}", array)
                lines.append(f"    memcpy({address}, initial_{at}, {array.nbytes});\n")
        out.writelines([f"void {prefix}_reset(void *state) {{\n", *lines, "}\n\n"])

    def stores(self, updates: Sequence[str | None]) -> Iterator[str]:
        """The statements that end a call: they copy each next value that is not in place from its address."""
        for address, update, array in zip(self.addresses, updates, self.initial, strict=True):
            if update and array.size:
                yield f"copy_bytes({address}, {update}, {array.nbytes});"


def _is_one_byte_repeated(array: Array) -> bool:
    return len(set(array.tobytes())) == 1
