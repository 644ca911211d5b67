"""Counting n-grams of integer tokens."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.base.errors import LimitError
from mir.core.value import Value
from mir.graph.builder import Builder

from .node import Lowered, Node, lowers

MAX_SKIP = 1000


def _count(b: Builder, tokens: Value, grams: Value, length: int, step: int) -> Value:
    """How often each of the grams occurs in each row, with its tokens `step` apart."""
    starts = b.arange(0, b.minus(b.scalar(b.size(tokens, 1)), (length - 1) * step))
    places = b.plus(b.unsqueeze(starts, [1, 2]), b.arange(0, length * step, step))
    matches = b.add(ops.ReduceMin(b.binary(ops.Equal, b.gather(tokens, places, 1), grams), axes=(3,)))
    return b.add(ops.ReduceSum(b.cast(matches, np.float32), axes=(1,)))


@lowers("TfIdfVectorizer")
def tf_idf(b: Builder, node: Node) -> Lowered:
    tokens = b.cast(node[0] if node[0].rank == 2 else b.unsqueeze(node[0], [0]), np.int64)
    pool, starts, columns = (
        node.attributes[name] for name in ("pool_int64s", "ngram_counts", "ngram_indexes")
    )
    shortest, longest = node.attributes["min_gram_length"], node.attributes["max_gram_length"]
    if (skips := node.attributes["max_skip_count"]) * len(starts) > MAX_SKIP:
        raise LimitError(f"its max_skip_count times its gram lengths is past the limit of {MAX_SKIP}.")
    rows, parts = b.size(tokens, 0), []
    for length, (start, stop) in enumerate(zip(starts, (*starts[1:], len(pool))), 1):
        grams = b.constant(np.reshape(pool[start:stop], (-1, length)), np.int64)
        total = b.full([rows, b.size(grams, 0)], 0, np.float32)
        if shortest <= length <= longest:
            for skip in range(skips + 1 if length > 1 else 1):
                total = b.plus(total, _count(b, tokens, grams, length, skip + 1))
        parts.append(total)
    counts = b.concat(parts, 1)
    mode, weights = (
        node.attributes.choice("mode", {m: m for m in ("TF", "IDF", "TFIDF")}),
        node.get("weights"),
    )
    if mode == "IDF":
        counts = b.binary(ops.Min, counts, 1)
    if mode != "TF" and weights:
        counts = b.times(counts, b.constant(weights, np.float32))
    indices = b.broadcast(b.ints(columns), b.shape(counts))
    empty = b.full([rows, max(columns) + 1], 0, np.float32)
    result = b.add(ops.ScatterElements(empty, indices, counts, axis=1, combine="add"))
    return result if node[0].rank == 2 else b.squeeze(result, [0])
