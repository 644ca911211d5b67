"""A classifier's best classes, for `mir run --top`."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from mir.base.errors import MirError
from mir.cli.name_lists import read_labels
from mir.core.types import Array, is_float
from mir.graph.graph import Graph

_MOST_SAMPLES_SHOWN = 8


def best_classes(
    graph: Graph, results: Mapping[str, Array], count: int, labels_file: Path | None
) -> dict[str, list[tuple[int, str, str]]]:
    """Rows of class, score and name, under a title for each sample of each result that holds scores."""
    scores = {}
    for name, array in results.items():
        quantization = graph.value(name).quantization if graph.has_name(name) else None
        reals = array if quantization is None else quantization.dequantize(array)
        samples = len(array) if array.ndim > 1 else 1
        is_row = array.size > samples > 0 and sum(size > 1 for size in array.shape[array.ndim > 1 :]) == 1
        if is_row and (is_float(reals.dtype) or reals.dtype.itemsize <= 2):
            scores[name] = reals.reshape(samples, -1).astype(np.float64)
    if not scores:
        raise MirError("--top needs a result with one score for each class, and the model has none.")
    labels = None if labels_file is None else read_labels(labels_file)
    if labels is not None:
        counts = " and ".join(f"'{name}' has {rows.shape[1]:,} classes" for name, rows in scores.items())
        if not (scores := {name: rows for name, rows in scores.items() if rows.shape[1] == len(labels)}):
            raise MirError(
                f"{labels_file} has {len(labels):,} labels, but {counts}. Each class needs a line, in order."
            )
    if any(len(rows) > _MOST_SAMPLES_SHOWN for rows in scores.values()):
        logging.getLogger("mir").info("--top lists only the first %d samples.", _MOST_SAMPLES_SHOWN)
    return {
        f"Best classes of {name}{f', sample {sample}' * (len(rows) > 1)}": [
            (int(index), f"{row[index]:.4g}", labels[index] if labels else "")
            for index in np.argsort(-row, kind="stable")[:count]
        ]
        for name, rows in scores.items()
        for sample, row in enumerate(rows[:_MOST_SAMPLES_SHOWN])
    }
