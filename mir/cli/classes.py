"""A classifier's best classes, for `mir run --top`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mir.base.errors import MirError
from mir.core.types import Array, is_float
from mir.graph.graph import Graph

_MOST_SAMPLES_SHOWN = 8


def read_labels(path: Path) -> list[str]:
    """One name a line; or JSON: a list, an object by index, or Hugging Face's config with its `id2label`."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix.lower() != ".json":
            return [line.strip() for line in text.rstrip().split("\n")]
        names = json.loads(text)
        if isinstance(names, dict):
            by_index = names.get("id2label", names)
            names = [by_index[str(index)] for index in range(len(by_index))]
        return [" ".join(map(str, name)) if isinstance(name, list) else str(name) for name in names]
    except OSError as error:
        raise MirError(f"cannot read {path}: {error.strerror or error}.") from error
    except UnicodeDecodeError:
        raise MirError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise MirError(f"{path} is no JSON list of names, nor an object of them by index from 0.") from None


def best_classes(
    graph: Graph, results: Mapping[str, Array], count: int, labels: Sequence[str] | None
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
    if labels is not None:
        counts = " and ".join(f"'{name}' has {rows.shape[1]:,} classes" for name, rows in scores.items())
        if not (scores := {name: rows for name, rows in scores.items() if rows.shape[1] == len(labels)}):
            raise MirError(
                f"there are {len(labels):,} labels, but {counts}. Each class needs a line, in order."
            )
    return {
        f"Best classes of {name}{f', sample {sample}' * (len(rows) > 1)}": [
            (int(index), f"{row[index]:.4g}", labels[index] if labels else "")
            for index in np.argsort(-row, kind="stable")[:count]
        ]
        for name, rows in scores.items()
        for sample, row in enumerate(rows[:_MOST_SAMPLES_SHOWN])
    }
