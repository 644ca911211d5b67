"""The entry point for Caffe's .prototxt and .caffemodel files."""

from __future__ import annotations

from pathlib import Path

from mir import Graph, MirError
from mir.base.limits import check_operation_count
from mir.graph.read_options import ReadOptions

from .file.blobs import WeightsFile
from .file.prototxt import read_prototxt
from .importer import CaffeImporter
from .ops import RULES


def supported_ops() -> list[str]:
    return sorted([*RULES, "Input"])


def read(path: Path, options: ReadOptions) -> Graph:
    if path.suffix.lower() == ".caffemodel":
        raise MirError("a .caffemodel holds the weights. Give the .prototxt, and this file as --weights.")
    net = read_prototxt(path)
    check_operation_count(len(net.layers))
    weights = WeightsFile(options.weights_file(_weights_beside(path)), net.layers)
    return CaffeImporter(net, weights, options).build_graph()


def _weights_beside(path: Path) -> Path:
    """The .caffemodel of the same name. Another in the folder could be that of another network."""
    twins = (file for file in sorted(path.parent.iterdir()) if file.stem == path.stem)
    return next(
        (file for file in twins if file.suffix.lower() == ".caffemodel"), path.with_suffix(".caffemodel")
    )
