"""A position in a text, and errors that point at one."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from mir.base.errors import MirError, printable
from mir.base.limits import MAX_BRACKET_DEPTH
from mir.text.literals import BARE_NAME, WORD

Item = TypeVar("Item")


STRING = r'"(?:[^"\\\n]|\\.)*+"'
_BLANK = re.compile(r"(?:[\s;]+|#[^\n]*)*+")
_STRING = re.compile(STRING)
_WORD = re.compile(WORD)
_BARE_NAME = re.compile(BARE_NAME)
_ANY_TOKEN = re.compile(r"[%$@]?\w{1,24}|.", re.DOTALL)


class Scanner:
    """It always rests on the start of a token. Line ends, semicolons and `#` comments count as blanks."""

    def __init__(self, text: str) -> None:
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self.offset = 0
        self._depth = 0
        self.move_to(0)

    def move_to(self, offset: int) -> None:
        blank = _BLANK.match(self.text, offset)
        self.offset = blank.end() if blank else offset

    @property
    def at_end(self) -> bool:
        return self.offset >= len(self.text)

    def sees(self, *starts: str) -> bool:
        return self.text.startswith(starts, self.offset)

    def peek(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return pattern.match(self.text, self.offset)

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := self.peek(pattern):
            self.move_to(found.end())
        return found

    def accept(self, sign: str) -> bool:
        if found := self.text.startswith(sign, self.offset):
            self.move_to(self.offset + len(sign))
        return found

    def expect(self, sign: str) -> None:
        if not self.accept(sign):
            raise self.unexpected(f"'{sign}'")

    def next_word(self) -> str:
        found = self.peek(_WORD)
        return found[0] if found else ""

    def accept_word(self, word: str) -> bool:
        return self.sees(word) and self.next_word() == word and self.accept(word)

    def string(self) -> str:
        start = self.offset
        if (found := self.take(_STRING)) is None:
            if self.sees('"'):
                raise self.error("this string has no closing quote on its line.")
            raise self.unexpected("a quoted string")
        try:
            return str(json.loads(found[0], strict=False))
        except ValueError:
            raise self.error("this string has a bad escape. Strings are written as in JSON.", start) from None

    def word_or_string(self, wanted: str) -> str:
        return self._bare_or_string(_WORD, wanted)

    def marked_name(self) -> str:
        """The name after the sigil that the scanner rests on."""
        self.offset += 1
        return self._bare_or_string(_BARE_NAME, "a name")

    def _bare_or_string(self, bare: re.Pattern[str], wanted: str) -> str:
        if self.sees('"'):
            return self.string()
        if (found := self.take(bare)) is None:
            raise self.unexpected(wanted)
        return found[0]

    def items(self, read: Callable[[], Item], closing: str) -> list[Item]:
        """Items up to and with the closing sign. Commas go between them, and one may follow the last."""
        self._depth += 1
        if self._depth > MAX_BRACKET_DEPTH:
            raise self.error(f"brackets are nested more than {MAX_BRACKET_DEPTH} deep.")
        items = []
        while not self.accept(closing):
            items.append(read())
            if not self.accept(",") and not self.sees(closing):
                raise self.unexpected(f"',' or '{closing}'")
        self._depth -= 1
        return items

    def separated(self, read: Callable[[], Item], separator: str = ",") -> list[Item]:
        items = [read()]
        while self.accept(separator):
            items.append(read())
        return items

    def error(self, problem: str, offset: int | None = None) -> MirError:
        offset = self.offset if offset is None else offset
        line = self.text.count("\n", 0, offset) + 1
        column = offset - self.text.rfind("\n", 0, offset)
        return MirError(f"line {line}, column {column}: {printable(problem)}")

    def unexpected(self, wanted: str) -> MirError:
        token = self.peek(_ANY_TOKEN)
        return self.error(f"expected {wanted}, but found {repr(token[0]) if token else 'the end'}.")

    @contextmanager
    def at(self, offset: int) -> Iterator[None]:
        """Give a place to the errors of code that knows nothing of the text."""
        try:
            yield
        except MirError as error:
            raise self.error(str(error), offset) from None
