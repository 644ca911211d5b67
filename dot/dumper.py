"""A view of a graph in Graphviz's language."""

from __future__ import annotations

import html
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import graphviz

from mir import ops
from mir.core.graph import Graph
from mir.core.value import Value

from . import palette
from .boxes import Box, Item
from .captions import Caption, Captioner
from .columns import assign_columns
from .flow import Link, Node, users_of
from .palette import Colours
from .picture import Options, Picture
from .view import View
from .wording import counted, quantization_text, shortened, type_text

BUDGET = 160
"""The most nodes that a picture gets unless more are asked for."""

_FONT = "Helvetica"
_MANY_NODES = 400
_MOST_TYPES = 3
_MOST_NOTE_LINES = 8


class DotDumper(Captioner):
    """Draws graphs. In a subclass, a `visit_` method changes what is written in the nodes of an op class."""

    def dump(self, graph: Graph, **options: Any) -> graphviz.Digraph:
        """The picture as DOT. The options are those of `mir.save`."""
        picture = Picture(graph, Options(**options))
        return self.draw(picture, picture.view(BUDGET))

    def draw(self, picture: Picture, view: View) -> graphviz.Digraph:
        return _Drawing(self, picture, view).digraph()


class _Drawing:
    """Names from the model appear only as escaped text in labels, never as identifiers."""

    def __init__(self, captioner: Captioner, picture: Picture, view: View) -> None:
        self._picture = picture
        self._view = view
        self._drawn, self._edges = view.stand_ins()
        self._ids = {item: f"n{index}" for index, item in enumerate(view.items())}
        self._captions = {item: captioner.caption(item) for item in self._ids}
        self._members: dict[Item, list[Node]] = defaultdict(list)
        for node, item in self._drawn.items():
            self._members[item].append(node)
        overlay = picture.overlay
        self._amounts = {item: overlay.amount(self._members[item]) for item in self._ids} if overlay else {}
        self._largest = max(self._amounts.values(), default=0) or 1
        self._numbers = itertools.count()

    def digraph(self) -> graphviz.Digraph:
        dot = graphviz.Digraph("model")
        dot.attr(fontname=_FONT, ranksep="0.22", nodesep="0.3", pad="0.15", newrank="true")
        if len(self._ids) > _MANY_NODES:  # Give up some polish for a layout that ends.
            dot.attr(nslimit="2", nslimit1="2", mclimit="0.2", splines="polyline")
        dot.attr(
            "node", fontname=_FONT, shape="box", style="rounded,filled", margin="0.09,0.04", height="0.3"
        )
        dot.attr("edge", fontname=_FONT, color=palette.EDGE, arrowsize="0.6")
        self._add_children(dot, self._view.root)
        self._add_edges(dot)
        if self._picture.centres:
            self._add_loose_ends(dot)
        if heading := self._heading():
            dot.attr(label=f"<{heading}>", labelloc="t", labeljust="l")
        return dot

    def _heading(self) -> str:
        picture = self._picture
        lines = [_text(picture.options.title, 12, limit=120, bold=True)] if picture.options.title else []
        notes = [picture.overlay.legend if picture.overlay else "", picture.describe(self._view)]
        lines += [_text(note, 9, palette.FAINT_TEXT, limit=160) for note in notes if note]
        return _table([f'<td align="left">{line}</td>' for line in lines]) if lines else ""

    # Nodes and boxes

    def _add_children(self, dot: graphviz.Digraph, box: Box) -> None:
        for child in self._view.children(box):
            if not isinstance(child, Box) or child not in self._view.opened:
                self._add_node(dot, child)
            elif self._view.is_framed(child):
                dot.subgraph(self._cluster(child))
            else:
                self._add_children(dot, child)

    def _cluster(self, box: Box) -> graphviz.Digraph:
        cluster = graphviz.Digraph(f"cluster{next(self._numbers)}")
        label = _text(box.name, 10, palette.FAINT_TEXT, bold=True)
        stroke, style, width = palette.FRAME.stroke, "rounded,filled", 0.8
        if box.kind == "body":
            stroke, style = palette.FAMILIES["control"].stroke, "rounded,filled,dashed"
        elif box.kind == "repeat":
            label = _text(f"×{len(box.copies)}  ", 13, bold=True) + label
            stroke, width = palette.FAMILIES["box"].stroke, 1.6
        cluster.attr(label=f"<{label}>", labeljust="l", labelloc="t", margin="9", style=style)
        cluster.attr(color=stroke, fillcolor=palette.FRAME.fill, penwidth=str(width))
        self._add_children(cluster, box)
        return cluster

    def _add_node(self, dot: graphviz.Digraph, item: Item) -> None:
        caption = self._captions[item]
        colours, note = self._colours(item, caption)
        mark = self._picture.worst_mark(self._members[item])
        stands_out = caption.family == "foreign" or item in self._picture.centres or (mark and mark.pinned)
        looks = {"color": colours.stroke, "fillcolor": colours.fill, "penwidth": "2.4" if stands_out else "1"}
        if isinstance(item, Box):
            looks |= {"shape": "box3d" if item.copies else "tab", "style": "filled", "margin": "0.12,0.07"}
        elif caption.family == "foreign":
            looks["style"] = "rounded,filled,dashed"
        elif caption.family == "port":
            looks |= {"shape": "box", "style": "filled", "penwidth": "2.4" if stands_out else "1.3"}
        dot.node(self._ids[item], f"<{_label(caption, note)}>", **looks)

    def _colours(self, item: Item, caption: Caption) -> tuple[Colours, str]:
        """With an overlay or marks, colour says only that; the note says it in words."""
        picture, members = self._picture, self._members[item]
        if caption.family == "port" or not (picture.overlay or picture.marks):
            return palette.FAMILIES.get(caption.family, palette.FAMILIES["extension"]), ""
        if picture.overlay and (amount := self._amounts[item]):
            return palette.heat_colours(math.sqrt(amount / self._largest)), picture.overlay.text(amount)
        if mark := picture.worst_mark(members):
            prefix = "worst: " if len(members) > 1 and mark.note and mark.kind != "fine" else ""
            return palette.mark_colours(mark), prefix + mark.note
        return palette.UNMARKED, ""

    # Edges

    def _add_edges(self, dot: graphviz.Digraph) -> None:
        heights = {item: 3 + len(caption.rows) for item, caption in self._captions.items()}
        column = assign_columns(self._view, self._edges, heights, self._picture.options.columns)
        letters: dict[Item, str] = {}
        continued: dict[tuple[Item, int], str] = {}
        for (source, target), links in self._edges.items():
            tail, head = self._ids[source], self._ids[target]
            looks = {"label": _edge_label(links, target)}
            if any(link.leaves_body for link in links):
                looks["style"] = "dashed"
            if column[source] != column[target]:
                if source not in letters:
                    letters[source] = _letter(len(letters))
                    dot.edge(tail, self._add_connector(dot, letters[source]), **looks)
                if (source, column[target]) not in continued:
                    continued[source, column[target]] = self._add_connector(dot, letters[source])
                tail = continued[source, column[target]]
            dot.edge(tail, head, **looks)

    def _add_connector(self, dot: graphviz.Digraph, letter: str) -> str:
        name = f"c{next(self._numbers)}"
        looks = {"shape": "circle", "style": "solid", "fixedsize": "true", "width": "0.26", "height": "0.26"}
        dot.node(name, f"<{_text(letter, 9, palette.FAINT_TEXT)}>", color=palette.EDGE, **looks)
        return name

    def _add_loose_ends(self, dot: graphviz.Digraph) -> None:
        """Show where a neighbourhood goes on."""
        users = users_of(self._picture.flow.nodes)
        for node in self._drawn:
            if links := [link for link in node.links if link.source not in self._drawn]:
                label = _edge_label(links, node)
                dot.edge(self._add_ellipsis(dot, "…"), self._ids[node], label=label, style="dotted")
            if outside := {user for user in users[node] if user not in self._drawn}:
                links = [link for user in users[node] for link in user.links if link.source is node]
                end = self._add_ellipsis(dot, f"{len(outside):,} more")
                dot.edge(self._ids[node], end, label=_edge_label(links, None), style="dotted")

    def _add_ellipsis(self, dot: graphviz.Digraph, text: str) -> str:
        name = f"e{next(self._numbers)}"
        dot.node(name, f"<{_text(text, 9, palette.FAINT_TEXT)}>", shape="plain", style="solid")
        return name


def edge_lines(value: Value) -> list[str]:
    lines = [type_text(value.type, limit=24)]
    return lines if value.quantization is None else [*lines, quantization_text(value.quantization)]


def tells_operands_apart(target: Item | None) -> bool:
    """Whether the reader needs to know which operand an edge is."""
    if not isinstance(target, Node) or target.op is None or target.op.is_commutative:
        return False
    return len(target.links) > 1 or isinstance(target.op, ops.ControlFlow)


def _edge_label(links: Sequence[Link], target: Item | None) -> str:
    kinds: dict[tuple[str, ...], list[Link]] = defaultdict(list)
    for link in links:
        kinds[type_text(link.value.type), link.role if tells_operands_apart(target) else ""].append(link)
    lines = []
    for (_, role), alike in list(kinds.items())[:_MOST_TYPES]:
        first, *rest = edge_lines(alike[0].value)
        count = len({link.value for link in alike})
        if count > 1 and isinstance(target, Box):
            first, rest = f"{count} × {first}", []
        lines += [f"{role}: {first}" if role else first, *rest]
    if len(kinds) > _MOST_TYPES:
        lines.append(f"and {counted(len(kinds) - _MOST_TYPES, 'other')}")
    cells = [
        f'<td align="left">{_text(" " + line, 8.5, palette.FAINT_TEXT, limit=72)}</td>' for line in lines
    ]
    return f"<{_table(cells)}>"


def _label(caption: Caption, note: str) -> str:
    head = _text(caption.title or " ", 11, limit=44, bold=True)
    if caption.name:
        head += _text("  " + shortened(caption.name, 26), 9, palette.FAINT_TEXT)
    if not caption.rows and not note:
        return _table([f"<td>{head}</td>"])
    rows = [f'<td colspan="2" align="left">{head}</td>']
    for key, value in caption.rows:
        text = _text(value or " ", 9, limit=52)
        if key:
            key_text = _text(shortened(key, 24) + " ", 9, palette.FAINT_TEXT)
            rows.append(f'<td align="left">{key_text}</td><td align="left">{text}</td>')
        else:
            rows.append(f'<td colspan="2" align="left">{text}</td>')
    for line in filter(None, note.split("\n")[:_MOST_NOTE_LINES]):
        rows.append(f'<td colspan="2" align="left">{_text(line, 9, limit=72, bold=True)}</td>')
    return _table(rows)


def _table(rows: Sequence[str]) -> str:
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<table border="0" cellspacing="0" cellpadding="1">{body}</table>'


def _text(text: str, size: float, colour: str = palette.TEXT, *, limit: int = 48, bold: bool = False) -> str:
    # Graphviz reads \N, \G and the like even in an HTML label.
    text = html.escape(shortened(text, limit)).replace("\\", "\\\\")
    return f'<font point-size="{size}" color="{colour}">{f"<b>{text}</b>" if bold else text}</font>'


def _letter(index: int) -> str:
    return chr(ord("A") + index) if index < 26 else str(index + 1)
