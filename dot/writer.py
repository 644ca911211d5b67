"""The writer of every kind of picture."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from mir.analysis.marks import Mark
from mir.core.operation import Operation
from mir.graph.graph import Graph

from .dumper import DotDumper, Drawing
from .page import page
from .picture import Options, Picture, log
from .render import LayoutError, render
from .view import View

_LAYOUT_SECONDS = 8
_MOST_NODES = 2500  # Graphviz is not even tried on more.
_OVERVIEW = 40
_SHARP_NODES = 100


def write(
    graph: Graph,
    path: Path,
    *,
    depth: int | None = None,
    expand: Sequence[str] = (),
    around: str | None = None,
    fold: bool = True,
    shape_ops: bool = False,
    overlay: str | None = None,
    columns: int | None = None,
    marks: Mapping[Operation, Mark] | None = None,
    title: str = "",
) -> None:
    """Draw the graph as .dot, .svg, .png, .pdf or .html. docs/pictures.md explains the options."""
    format = path.suffix.lower().removeprefix(".")
    options = Options(depth, expand, around, fold, shape_ops, overlay, columns, marks, title)
    if format == "html":
        path.write_text(page(graph, options, path.stem), encoding="utf-8", newline="\n")
        return
    picture = Picture(graph, options)
    view = picture.view()
    try:
        path.write_bytes(_drawn(picture, view, format))
    except LayoutError as error:
        log.warning("%s, so this is an overview. An .html picture or a .dot file holds any size.", error)
        view = picture.overview(_OVERVIEW)
        path.write_bytes(_drawn(picture, view, format))
    if description := picture.describe(view):
        log.info(
            "%s. To see more: --depth, --expand, --around, --shape-ops, or an .html picture.", description
        )


def _drawn(picture: Picture, view: View, format: str) -> bytes:
    if format != "dot" and view.size() > _MOST_NODES:
        raise LayoutError(
            f"{view.size():,} nodes are more than the {_MOST_NODES:,} that Graphviz can lay out"
        )
    dot = Drawing(DotDumper(), picture, view, is_for_print=format != "dot").digraph()
    if format == "png":
        # Inches. Cairo stops at 32,767 pixels a side, and a wide picture takes long to compress.
        dot.attr(dpi="144" if view.size() <= _SHARP_NODES else "96", size="60,220")
    source: str = dot.source
    return source.encode() if format == "dot" else render(source, format, _LAYOUT_SECONDS)
