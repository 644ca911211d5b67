"""The unique names of a graph's values."""

from __future__ import annotations

import difflib
from collections import Counter

from mir.base.errors import MirError
from mir.core.value import Value


class NameTable:
    """A generated name gives way to a chosen one, so every name in a file can be kept."""

    def __init__(self) -> None:
        self._values: dict[str, Value] = {}
        self._counts: Counter[str] = Counter()

    def find(self, name: str) -> Value:
        if name not in self._values:
            close = difflib.get_close_matches(str(name), self._values, n=3)
            hint = f"Did you mean {' or '.join(map(repr, close))}?" if close else "`mir show` lists them."
            raise MirError(f"there is no tensor named '{name}'. {hint}")
        return self._values[name]

    def is_chosen(self, name: str) -> bool:
        return name in self._values and self._values[name].is_named

    def generate(self, value: Value) -> None:
        stem = "value" if value.producer is None else type(value.producer).__name__.lower()
        while True:
            self._counts[stem] += 1
            if (name := f"{stem}_{self._counts[stem]}") not in self._values:
                return self.assign(value, name, chosen=False)

    def assign(self, value: Value, name: str, *, chosen: bool = True) -> None:
        if not isinstance(name, str):
            raise MirError(f"a tensor's name must be a string, not {name!r}.")
        holder = self._values.get(name)
        if holder is not None and holder is not value:
            if holder.is_named:
                raise MirError(f"two tensors are named '{name}'. Each needs a name of its own.")
            self.generate(holder)
        self.release(value)
        self._values[name] = value
        value._name, value.is_named = name, chosen

    def release(self, value: Value) -> None:
        if self._values.get(value.name) is value:
            del self._values[value.name]
