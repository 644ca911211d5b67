"""Graphviz's HTML-like labels. Names from the model are escaped here, and appear nowhere else."""

from __future__ import annotations

import html
from collections import Counter
from collections.abc import Iterable, Sequence

from mir.core.value import Value

from . import palette
from .captions import Caption
from .wording import counted, edge_lines, shortened

_MOST_TYPES = 3


def node_label(caption: Caption, notes: Sequence[str]) -> str:
    head = text(caption.title, 11, bold=True) + (faint("  " + caption.name) if caption.name else "")
    if not caption.rows and not notes:
        return _table([f"<td>{head}</td>"])
    rows = [_left(head, span=2)]
    for key, value in caption.rows:
        rows.append(_left(faint(key + " ")) + _left(text(value, 9)) if key else _left(text(value, 9), span=2))
    return _table(rows + [_left(text(note, 9, bold=True), span=2) for note in notes])


def type_lines(values: Iterable[Value]) -> list[str]:
    lines = []
    types = Counter(value.type for value in values)
    for type, count in types.most_common(_MOST_TYPES):
        first, *rest = edge_lines(type)
        lines += [first if count == 1 else f"{count} × {first}", *rest]
    if len(types) > _MOST_TYPES:
        lines.append(f"and {counted(len(types) - _MOST_TYPES, 'other type')}")
    return lines


def small_print(lines: Sequence[str]) -> str:
    return _table([f"<td>{faint(line, 8.5)}</td>" for line in lines]) if lines else ""


def heading(title: str, notes: Sequence[str], legend: Sequence[tuple[Sequence[palette.Colours], str]]) -> str:
    first, *rest = title.split("\n")
    lines = [text(first, 12, bold=True)] if first else []
    lines += [faint(note) for note in (*rest, *notes) if note]
    if cells := "".join(_legend_entry(*entry) for entry in legend):
        lines.append(
            f'<table border="0" cellspacing="2" cellpadding="0" align="left"><tr>{cells}</tr></table>'
        )
    return _table([*map(_left, lines), '<td height="6"></td>']) if lines else ""


def _legend_entry(colours: Sequence[palette.Colours], meaning: str) -> str:
    size = 'width="11" height="11" fixedsize="true" border="1"'
    swatches = "".join(f'<td {size} bgcolor="{each.fill}" color="{each.stroke}"></td>' for each in colours)
    return swatches + _left(faint(f" {meaning}   "))


def badge(label: str, fill: str) -> str:
    return f'<table border="0" cellpadding="2" bgcolor="{fill}"><tr><td>{label}</td></tr></table>'


def faint(content: str, size: float = 9, *, bold: bool = False) -> str:
    return text(content, size, palette.FAINT_TEXT, bold=bold)


def text(content: str, size: float, colour: str = palette.TEXT, *, bold: bool = False) -> str:
    # Graphviz reads \N, \G and the like even in an HTML label.
    content = html.escape(shortened(content, 160) or " ").replace("\\", "\\\\")
    return f'<font point-size="{size}" color="{colour}">{f"<b>{content}</b>" if bold else content}</font>'


def _left(content: str, span: int = 1) -> str:
    return f'<td align="left" colspan="{span}">{content}</td>'


def _table(rows: Sequence[str]) -> str:
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<<table border="0" cellspacing="0" cellpadding="1">{body}</table>>'
