"""The text of the kernels that one model uses, and of no others."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from string import Template

from ..codegen.emitter import KERNELS
from ..embedded.cores import Core
from .preprocess import Preprocessor

_TEMPLATES = Path(__file__).parent.with_name("embedded") / "kernels"
_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
_NAME = re.compile(r"(?<![\w.])(?<!->)(?:struct |enum )?[A-Za-z_]\w*")
_DEFINED_NAME = [
    r"#\s*define (\w+)",
    r"typedef [^(;]*?(\w+)\s*(?:\(|\[|;|__attribute__)",
    r"(struct \w+) \{",
    r"(?:KERNEL|STEP|RARE|static) [^(=]*?(\w+)\s*[(\[=]",
]
_OF_OTHER_MACHINES = ("__SSE2__", "__AVX2__", "__AVX512F__", "__x86_64__", "__aarch64__")


@dataclass(frozen=True)
class _Item:
    """A definition or a directive at the top level, with the comment before it."""

    text: str
    name: str | None
    """What it defines. An item without a name is always kept."""
    is_embedded: bool
    """Whether it is from embedded/kernels, and not from the kernels of `mir.compile`."""

    @property
    def code(self) -> str:
        return _COMMENT.sub("", self.text).strip()


class Library:
    """Collects the definitions in kernel headers. One that has a `reserved` name is renamed."""

    def __init__(
        self, core: Core, *, has_vectors: bool, has_floats: bool, reserved: Collection[str] = ()
    ) -> None:
        self._reserved = set(reserved)
        known = {"MIR_INTEGERS_ONLY": not has_floats}
        if not has_vectors:
            known |= {"MIR_PORTABLE": True} | dict.fromkeys(_OF_OTHER_MACHINES, False)
        self._preprocessor = Preprocessor(known)
        self._settings = {"dsp": core.dsp, "helium": core.helium, "thumb1": core.thumb1}
        self._seen: set[str] = set()
        self._items: list[_Item] = []

    def add(self, header: str, parameters: Mapping[str, str | int] | None = None) -> None:
        """Adds a header and its includes. With `parameters`, templates in embedded/kernels come first."""
        is_template = parameters is not None and (_TEMPLATES / header).exists()
        text = ((_TEMPLATES if is_template else KERNELS) / header).read_text(encoding="utf-8")
        if is_template:
            given = {**self._settings, **(parameters or {})}
            text = Template(text).safe_substitute(
                {k: v if isinstance(v, str) else int(v) for k, v in given.items()}
            )
        elif text in self._seen:
            return
        else:
            self._seen.add(text)
        lines: list[str] = []
        for line in self._preprocessor.lines(text):
            if included := re.match(r'#include "(.+)"', line):
                self._take(lines, is_template)
                self.add(included[1], parameters if is_template else None)
                lines = []
            else:
                lines.append(line)
        self._take(lines, is_template)

    def _take(self, lines: list[str], is_template: bool) -> None:
        """Adds the definitions in these lines, unless a template has already given the same text."""
        text = "".join(lines)
        if not is_template or text not in self._seen:
            self._seen.add(text)
            self._items += _items(lines, is_template)

    def renamed(self, text: str) -> str:
        """Code that calls `mir.compile`'s kernels, with `_f` after each name that is taken here."""
        return _suffixed(text, self._clashes())

    def _clashes(self) -> set[str]:
        ours, theirs = (
            {item.name for item in self._items if item.is_embedded == side} for side in (True, False)
        )
        return {name for name in (ours | self._reserved) & theirs if name}

    def text_for(self, user: str) -> str:
        """The definitions that this code needs."""
        clashes = self._clashes()
        items = [
            item
            if item.is_embedded
            else _Item(_suffixed(item.text, clashes), item.name and _suffixed(item.name, clashes), False)
            for item in self._items
        ]
        by_name: dict[str | None, list[_Item]] = defaultdict(list)
        for item in items:
            by_name[item.name].append(item)
        needed: set[str | None] = {None}
        pending = [_COMMENT.sub("", user), *(item.code for item in by_name[None])]
        while pending:
            for name in set(_NAME.findall(pending.pop())) - needed:
                needed.add(name)
                pending += [item.code for item in by_name.get(name, ())]
        kept: list[_Item] = []
        for item in items:
            if item.name in needed:
                _append(kept, item)
        return re.sub(r"\n{3,}", "\n\n", "".join(item.text for item in kept)).strip() + "\n\n"


def _suffixed(text: str, names: set[str]) -> str:
    return re.sub(rf"\b({'|'.join(sorted(names))})\b", r"\1_f", text) if names else text


def _append(kept: list[_Item], item: _Item) -> None:
    """Leaves out the last branches of a conditional that hold nothing."""
    while item.code.startswith("#endif") and re.match("#(if|el)", kept[-1].code):
        if kept.pop().code.startswith("#if"):
            return
    kept.append(item)


def _items(lines: list[str], is_embedded: bool) -> Iterator[_Item]:
    """Splits C into its top-level definitions and directives. A comment that stands alone is dropped."""
    text = ""
    for line in lines:
        text += line
        code = _COMMENT.sub("", text).strip()
        if not code and not line.strip():
            text = "\n"
        elif _is_complete(code, line):
            names = (match[1] for pattern in _DEFINED_NAME if (match := re.match(pattern, code)))
            is_check = code.startswith("typedef char")  # a static assertion
            yield _Item(text, None if is_check else next(names, None), is_embedded)
            text = ""


def _is_complete(code: str, last_line: str) -> bool:
    if "/*" in code or code.startswith("#"):
        return "/*" not in code
    # The branches of an #if inside a function may each open the same brace.
    is_closed = last_line.startswith("}") or ("#" not in code and code.count("{") == code.count("}"))
    return is_closed and code.endswith(("}", ";"))
