"""A view of a graph in Graphviz's language."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import graphviz

from mir import ops
from mir.core.value import Value
from mir.graph.graph import Graph

from . import labels, palette
from .boxes import Box, Item
from .captions import Captioner
from .columns import assign_columns, path_lengths
from .flow import Link, Node, users_of
from .overlays import HEAT_EXPONENT
from .picture import Options, Picture
from .view import View
from .wording import shortened

_FONT = "Helvetica,Arial,Liberation Sans,sans-serif"
_MANY_NODES = 400
_BARE = {"shape": "plain", "style": "solid"}


class DotDumper(Captioner):
    """Draws graphs. In a subclass, a `visit_` method changes what is written in the nodes of an op class."""

    def dump(self, graph: Graph, **options: Any) -> graphviz.Digraph:
        """The picture as DOT. The options are those of `mir.save`."""
        picture = Picture(graph, Options(**options))
        return Drawing(self, picture, picture.view(), is_for_print=False).digraph()


class Drawing:
    """For scripts, DOT has the model's own edges. For print, it may wrap into columns, and a tensor's type is
    a node on its edges, since Graphviz swings a labelled edge out of its frame."""

    def __init__(self, captioner: Captioner, picture: Picture, view: View, *, is_for_print: bool) -> None:
        self._picture, self._view = picture, view
        self._drawn, self._edges = view.stand_ins()
        self._numbers = itertools.count()
        self._ids = {item: f"n{index}" for index, item in enumerate(view.items())}
        self._captions = {item: captioner.caption(item).shortened() for item in self._ids}
        members: dict[Item, list[Node]] = defaultdict(list)
        for node, item in self._drawn.items():
            members[item].append(node)
        self._tints = {
            item: picture.tint(item, members[item], self._captions[item].family) for item in self._ids
        }
        for box in view.frames() if picture.overlay else ():
            # In a block that is shown once, a frame too stands for all its copies.
            nodes = [node for item in view.items(box) for node in members[item]]
            self._tints[box] = picture.tint(box, nodes, "box")
        self._largest = max((tint.amount for tint in self._tints.values()), default=0)

        heights = {item: 4 + len(caption.rows) for item, caption in self._captions.items()}
        count = picture.options.columns or (None if is_for_print and not picture.centres else 1)
        self._columns = assign_columns(view, self._edges, heights, count)
        self._types_are_nodes = is_for_print or count != 1
        self._type_nodes: dict[Item, dict[tuple[Value, ...], str]] = defaultdict(dict)
        self._roles_in_types: dict[str, str] = {}  # A tensor with one reader has its role beside its type.
        for (source, target), links in self._edges.items() if self._types_are_nodes else ():
            name = self._type_nodes[source].setdefault(_values(links), f"t{next(self._numbers)}")
            self._roles_in_types[name] = "" if name in self._roles_in_types else _roles(links, target)

    def digraph(self) -> graphviz.Digraph:
        dot, picture = graphviz.Digraph("model"), self._picture
        dot.attr(
            fontname=_FONT, ranksep="0.13" if self._types_are_nodes else "0.22", nodesep="0.3", pad="0.15"
        )
        if len(self._ids) > _MANY_NODES:  # Give up some polish for a layout that ends.
            dot.attr(nslimit="2", nslimit1="2", mclimit="0.2", splines="polyline")
        dot.attr(
            "node", fontname=_FONT, shape="box", style="rounded,filled", margin="0.09,0.04", height="0.3"
        )
        dot.attr("edge", fontname=_FONT, color=palette.EDGE, arrowsize="0.55")
        if any(self._columns.values()):
            self._add_columns(dot)
        else:
            self._add_children(dot, self._view.root, 0, 0)
            self._add_edges(dot, {0: dot})
        if picture.centres:
            self._add_loose_ends(dot)
        notes = [picture.overlay.legend if picture.overlay else "", picture.describe(self._view)]
        legend = picture.legend()
        if picture.overlay and self._largest:
            legend = [(palette.HEAT_SAMPLES, f"0 to {picture.overlay.spell(self._largest)}")]
        if heading := labels.heading(picture.options.title, notes, legend):
            dot.attr(label=heading, labelloc="t", labeljust="l")
        return dot

    # Nodes and boxes

    def _add_columns(self, dot: graphviz.Digraph) -> None:
        """Graphviz lays out each on its own, and packs them side by side."""
        columns = {index: graphviz.Digraph(f"cluster_column{index}") for index in self._columns.values()}
        dot.attr(pack="16", packmode=f"array_it{len(columns)}")
        for index, column in columns.items():
            self._add_children(column, self._view.root, index, 0)
        self._add_edges(dot, columns)
        for column in columns.values():
            column.attr(peripheries="0")
            dot.subgraph(column)

    def _add_children(self, dot: graphviz.Digraph, box: Box, column: int, depth: int) -> None:
        for child in self._view.children(box):
            if not isinstance(child, Box) or child not in self._view.opened:
                if self._columns[child] == column:
                    self._add_node(dot, child)
            elif not self._view.is_framed(child):
                self._add_children(dot, child, column, depth)
            elif any(self._columns[item] == column for item in self._view.items(child)):
                dot.subgraph(self._cluster(child, column, depth))

    def _cluster(self, box: Box, column: int, depth: int) -> graphviz.Digraph:
        cluster = graphviz.Digraph(f"cluster{next(self._numbers)}")
        is_continued = self._columns[next(self._view.items(box))] != column
        has_amount = box in self._tints and self._tints[box].amount
        ink = palette.TEXT if has_amount else palette.FAINT_TEXT
        label = labels.text(shortened(box.name, 60) + ", continued" * is_continued, 10, ink, bold=True)
        stroke, style, width = palette.FRAME, "rounded,filled", 0.8
        if box.kind == "body":
            stroke, style = palette.FAMILIES["control"].stroke, "rounded,filled,dashed"
        elif box.kind == "repeat":
            label = labels.text(f"×{len(box.copies)}  ", 13, bold=True) + label
            stroke, width = palette.FAMILIES["box"].stroke, 1.6
        if has_amount:
            label += labels.text(f"   {self._tints[box].notes[0]}", 9, bold=True)
            # Only the heading is coloured: edge labels could not be read on a hot fill.
            heat, stroke, _ = self._colours(box)
            label = labels.badge(label, heat)
        fill = palette.FRAME_FILLS[depth % 2]
        cluster.attr(label=f"<{label}>", labeljust="l", labelloc="t", margin="9", style=style)
        cluster.attr(color=stroke, fillcolor=fill, penwidth=str(width), peripheries="1")
        self._add_children(cluster, box, column, depth + 1)
        return cluster

    def _colours(self, item: Item) -> palette.Colours:
        tint = self._tints[item]
        return (
            palette.heat_colours((tint.amount / self._largest) ** HEAT_EXPONENT)
            if tint.amount
            else tint.colours
        )

    def _add_node(self, dot: graphviz.Digraph, item: Item) -> None:
        caption, tint = self._captions[item], self._tints[item]
        colours = self._colours(item)
        stands_out = caption.family == "foreign" or item in self._picture.centres or tint.is_pinned
        looks = {"color": colours.stroke, "fillcolor": colours.fill, "penwidth": "2.4" if stands_out else "1"}
        if isinstance(item, Box):
            looks |= {"shape": "box3d" if item.copies else "tab", "style": "filled", "margin": "0.12,0.07"}
        elif caption.family == "foreign" or item.is_removed:
            looks["style"] = "rounded,filled,dashed"
        elif caption.family == "port":
            looks |= {"shape": "box", "style": "filled", "penwidth": "2.4" if stands_out else "1.3"}
        dot.node(self._ids[item], labels.node_label(caption, tint.notes), **looks)
        for values, name in self._type_nodes[item].items():
            first, *rest = labels.type_lines(values)
            roles = self._roles_in_types.get(name)
            dot.node(name, labels.small_print([f"{roles}: {first}" if roles else first, *rest]), **_BARE)
            dot.edge(self._ids[item], name, arrowhead="none", weight="24")

    # Edges

    def _add_edges(self, dot: graphviz.Digraph, columns: Mapping[int, graphviz.Digraph]) -> None:
        depths = path_lengths(self._edges, dict.fromkeys(self._ids, 1))
        letters: dict[str, str] = {}
        continued: dict[tuple[str, int], str] = {}
        for (source, target), links in sorted(self._edges.items(), key=lambda edge: depths[edge[0][1]]):
            tail = self._type_nodes[source].get(_values(links), self._ids[source])
            # Heavy edges on the longest paths keep those straight.
            looks = {"weight": "8" if depths[target] == depths[source] + 1 else "1"}
            if any(link.leaves_body for link in links) or _is_removed(source) or _is_removed(target):
                looks["style"] = "dashed"
            if not self._types_are_nodes:
                looks["label"] = labels.small_print(labels.type_lines(_values(links)))
            if (roles := _roles(links, target)) and not self._roles_in_types.get(tail):
                looks |= {
                    "headlabel": f"<{labels.faint(roles, 8)}>",
                    "labelangle": "50",
                    "labeldistance": "1.1",
                }
            if (column := self._columns[target]) != self._columns[source]:
                if tail not in letters:
                    letters[tail] = _letter(len(letters))
                    dot.edge(tail, self._add_connector(columns[self._columns[source]], letters[tail]))
                if (tail, column) not in continued:
                    continued[tail, column] = self._add_connector(columns[column], letters[tail])
                tail = continued[tail, column]
            elif self._types_are_nodes:
                looks["tailport"] = "s"
            dot.edge(tail, self._ids[target], **looks)

    def _add_connector(self, dot: graphviz.Digraph, letter: str) -> str:
        name = f"c{next(self._numbers)}"
        looks = {"shape": "circle", "style": "solid", "fixedsize": "true", "width": "0.26", "height": "0.26"}
        dot.node(name, f"<{labels.text(letter, 9, bold=True)}>", color=palette.EDGE, **looks)
        return name

    def _add_loose_ends(self, dot: graphviz.Digraph) -> None:
        """Show where a neighbourhood goes on."""
        users = users_of(self._picture.flow.nodes)
        for node in self._drawn:
            if links := [link for link in node.links if link.source not in self._drawn]:
                start = self._add_note(dot, labels.type_lines(_values(links)))
                dot.edge(start, self._ids[node], style="dotted")
            if outside := [user for user in dict.fromkeys(users[node]) if user not in self._drawn]:
                values = _values([link for user in outside for link in user.links if link.source is node])
                tail = self._type_nodes[node].get(values)
                lines = [] if tail else labels.type_lines(values)
                end = self._add_note(dot, [*lines, f"to {len(outside):,} more"])
                dot.edge(tail or self._ids[node], end, style="dotted")

    def _add_note(self, dot: graphviz.Digraph, lines: Sequence[str]) -> str:
        name = f"e{next(self._numbers)}"
        dot.node(name, labels.small_print(lines), **_BARE)
        return name


def _is_removed(item: Item) -> bool:
    return isinstance(item, Node) and item.is_removed


def _values(links: Sequence[Link]) -> tuple[Value, ...]:
    return tuple(dict.fromkeys(link.value for link in links))


def _roles(links: Sequence[Link], target: Item) -> str:
    """Which operands an edge stands for, where the reader needs to know."""
    if not isinstance(target, Node) or target.op is None or target.op.is_commutative:
        return ""
    if len(target.links) == 1 and not isinstance(target.op, ops.ControlFlow):
        return ""
    return shortened(", ".join(dict.fromkeys(link.role for link in links if not link.leaves_body)), 24)


def _letter(index: int) -> str:
    return chr(ord("A") + index) if index < 26 else str(index + 1)
