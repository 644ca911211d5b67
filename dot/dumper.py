"""A view of a graph in Graphviz's language."""

from __future__ import annotations

import html
import itertools
import math
from collections import Counter, defaultdict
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
from .picture import Options, Picture
from .view import View
from .wording import counted, edge_lines, shortened

_FONT = "Helvetica,Arial,Liberation Sans,sans-serif"
_MANY_NODES = 400
_MOST_TYPES = 3


class DotDumper(Captioner):
    """Draws graphs. In a subclass, a `visit_` method changes what is written in the nodes of an op class."""

    def dump(self, graph: Graph, **options: Any) -> graphviz.Digraph:
        """The picture as DOT. The options are those of `mir.save`."""
        picture = Picture(graph, Options(**options))
        return self.draw(picture, picture.view())

    def draw(self, picture: Picture, view: View) -> graphviz.Digraph:
        return _Drawing(self, picture, view).digraph()


class _Drawing:
    """Names from the model appear only as escaped text in labels, never as identifiers."""

    def __init__(self, captioner: Captioner, picture: Picture, view: View) -> None:
        self._picture = picture
        self._view = view
        self._drawn, self._edges = view.stand_ins()
        self._ids = {item: f"n{index}" for index, item in enumerate(view.items())}
        self._captions = {item: captioner.caption(item).shortened() for item in self._ids}
        members: dict[Item, list[Node]] = defaultdict(list)
        for node, item in self._drawn.items():
            members[item].append(node)
        self._tints = {item: picture.tint(members[item], self._captions[item].family) for item in self._ids}
        self._largest = max((tint.amount for tint in self._tints.values()), default=0)
        self._labelled: set[Value] = set()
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
        lines = [_text(picture.options.title, 12, bold=True)] if picture.options.title else []
        notes = [picture.overlay.legend if picture.overlay else "", picture.describe(self._view)]
        lines += [_text(note, 9, palette.FAINT_TEXT) for note in notes if note]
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
        label = _text(shortened(box.name, 60), 10, palette.FAINT_TEXT, bold=True)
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
        caption, tint = self._captions[item], self._tints[item]
        colours = (
            palette.heat_colours(math.sqrt(tint.amount / self._largest)) if tint.amount else tint.colours
        )
        stands_out = caption.family == "foreign" or item in self._picture.centres or tint.is_pinned
        looks = {"color": colours.stroke, "fillcolor": colours.fill, "penwidth": "2.4" if stands_out else "1"}
        if isinstance(item, Box):
            looks |= {"shape": "box3d" if item.copies else "tab", "style": "filled", "margin": "0.12,0.07"}
        elif caption.family == "foreign":
            looks["style"] = "rounded,filled,dashed"
        elif caption.family == "port":
            looks |= {"shape": "box", "style": "filled", "penwidth": "2.4" if stands_out else "1.3"}
        dot.node(self._ids[item], f"<{_label(caption, tint.notes)}>", **looks)

    # Edges

    def _add_edges(self, dot: graphviz.Digraph) -> None:
        heights = {item: 3 + len(caption.rows) for item, caption in self._captions.items()}
        column = assign_columns(self._view, self._edges, heights, self._picture.options.columns)
        letters: dict[Item, str] = {}
        continued: dict[tuple[Item, int], str] = {}
        order = {item: index for index, item in enumerate(self._ids)}
        for (source, target), links in sorted(self._edges.items(), key=lambda edge: order[edge[0][1]]):
            tail, head = self._ids[source], self._ids[target]
            looks = {"label": _edge_label(links, target, self._labelled)}
            if any(link.leaves_body for link in links):
                looks["style"] = "dashed"
            if column[source] != column[target]:
                if source not in letters:
                    letters[source] = _letter(len(letters))
                    dot.edge(
                        tail, self._add_connector(dot, letters[source]), label=_edge_label(links, None, set())
                    )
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
                label = _edge_label(links, node, set())
                dot.edge(self._add_ellipsis(dot, "…"), self._ids[node], label=label, style="dotted")
            if outside := {user for user in users[node] if user not in self._drawn}:
                links = [link for user in users[node] for link in user.links if link.source is node]
                end = self._add_ellipsis(dot, f"{len(outside):,} more")
                dot.edge(self._ids[node], end, label=_edge_label(links, None, self._labelled), style="dotted")

    def _add_ellipsis(self, dot: graphviz.Digraph, text: str) -> str:
        name = f"e{next(self._numbers)}"
        dot.node(name, f"<{_text(text, 9, palette.FAINT_TEXT)}>", shape="plain", style="solid")
        return name


def _tells_operands_apart(target: Item | None) -> bool:
    """Whether the reader needs to know which operand an edge is."""
    if not isinstance(target, Node) or target.op is None or target.op.is_commutative:
        return False
    return len(target.links) > 1 or isinstance(target.op, ops.ControlFlow)


def _edge_label(links: Sequence[Link], target: Item | None, labelled: set[Value]) -> str:
    """A tensor's type is written on one of its edges only. `labelled` holds those that have theirs."""
    fresh = list(dict.fromkeys(link.value for link in links if link.value not in labelled))
    labelled.update(fresh)
    lines = []
    types = Counter(value.type for value in fresh)
    for type, count in types.most_common(_MOST_TYPES):
        first, *rest = edge_lines(type)
        lines += [first if count == 1 else f"{count} × {first}", *rest]
    if len(types) > _MOST_TYPES:
        lines.append(f"and {counted(len(types) - _MOST_TYPES, 'other type')}")
    if _tells_operands_apart(target):
        roles = shortened(", ".join(dict.fromkeys(link.role for link in links)), 24)
        lines[:1] = [f"{roles}: {lines[0]}" if lines else roles]
    cells = [f'<td align="left">{_text(" " + line, 8.5, palette.FAINT_TEXT)}</td>' for line in lines]
    return f"<{_table(cells)}>" if cells else ""


def _label(caption: Caption, notes: Sequence[str]) -> str:
    head = _text(caption.title, 11, bold=True)
    if caption.name:
        head += _text("  " + caption.name, 9, palette.FAINT_TEXT)
    if not caption.rows and not notes:
        return _table([f"<td>{head}</td>"])
    rows = [f'<td align="left" colspan="2">{head}</td>']
    for key, value in caption.rows:
        if key:
            rows.append(_left(_text(key + " ", 9, palette.FAINT_TEXT)) + _left(_text(value, 9)))
        else:
            rows.append(f'<td align="left" colspan="2">{_text(value, 9)}</td>')
    return _table(rows + [f'<td align="left" colspan="2">{_text(note, 9, bold=True)}</td>' for note in notes])


def _left(content: str) -> str:
    return f'<td align="left">{content}</td>'


def _table(rows: Sequence[str]) -> str:
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<table border="0" cellspacing="0" cellpadding="1">{body}</table>'


def _text(text: str, size: float, colour: str = palette.TEXT, *, bold: bool = False) -> str:
    # Graphviz reads \N, \G and the like even in an HTML label.
    text = html.escape(shortened(text, 160) or " ").replace("\\", "\\\\")
    return f'<font point-size="{size}" color="{colour}">{f"<b>{text}</b>" if bold else text}</font>'


def _letter(index: int) -> str:
    return chr(ord("A") + index) if index < 26 else str(index + 1)
