"""A source op's attributes, with a record of which were read."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from mir.base.errors import MirError

Choice = TypeVar("Choice")
_REQUIRED: Any = object()


class UnsupportedError(MirError):
    """The op is valid, but mir cannot express it. Importers keep it as a Foreign op with this reason."""


class Attributes:
    """An attribute that nobody read could change the result, so it stops the op's import."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values
        self._unread = set(values)

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def __getitem__(self, name: str) -> Any:
        return self.get(name, _REQUIRED)

    def get(self, name: str, default: Any = None) -> Any:
        self._unread.discard(name)
        value = self.values.get(name, default)
        if value is _REQUIRED:
            raise MirError(f"the attribute '{name}' is missing. Export the model again.")
        return value

    def choice(self, name: str, meanings: Mapping[Any, Choice], default: Any = _REQUIRED) -> Choice:
        """Translate an enumerated attribute; `default` is in the source's spelling."""
        value = self.get(name, default)
        if value not in meanings:
            raise UnsupportedError(f"{name}={value!r} is not supported")
        return meanings[value]

    def expect(self, name: str, supported: Any) -> None:
        """Accept an attribute only when it is absent or has the one value that we implement."""
        if (value := self.get(name, supported)) != supported:
            raise UnsupportedError(f"{name}={value!r} is not supported")

    def ignore(self, *names: str) -> None:
        """For attributes that cannot change an inference result."""
        self._unread.difference_update(names)

    def check_all_read(self) -> None:
        if self._unread:
            raise UnsupportedError(f"unknown attributes: {', '.join(sorted(self._unread))}")
