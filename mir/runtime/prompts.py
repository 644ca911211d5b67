"""Feeds for a model that reads tokens: with those go a mask, their positions and an empty cache."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np

from mir.core.types import Array, is_integer
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.runtime.cache_names import cache_pairs
from mir.runtime.run import compile, run
from mir.runtime.sample_sizes import sample_sizes
from mir.runtime.samples import draw, holds_tokens
from mir.symbolic.dim import Dim, evaluate

_MASK = re.compile(r"attention_mask", re.IGNORECASE)
_POSITIONS = re.compile(r"position", re.IGNORECASE)
_SEGMENTS = re.compile(r"token_type|segment", re.IGNORECASE)


def with_prompt_defaults(graph: Graph, given: Mapping[str, Array]) -> dict[str, Array]:
    """The feeds, with what Hugging Face would assume for a prompt where only such inputs are missing."""
    feeds, caches = dict(given), cache_pairs(graph)
    missing = [value for value in graph.inputs if value.name not in feeds]
    tokens = (
        next((feeds[x.name] for x in graph.inputs if x.name in feeds and holds_tokens(x)), None)
        if missing
        else None
    )
    if tokens is None or not all(
        value.name in caches or _default(value, tokens) is not None for value in missing
    ):
        return feeds
    if not feeds.keys().isdisjoint(caches):  # The mask and the positions would depend on what it holds.
        return feeds
    feeds |= {value.name: array for value in missing if (array := _default(value, tokens)) is not None}
    if caches:
        state = compile(graph, "interpreter").stream().initial_state(feeds)
        feeds |= {name: state[name] for name in caches}
    return feeds


def _default(value: Value, tokens: Array) -> Array | None:
    if value.shape is None or value.dtype is None or not 1 <= value.rank <= tokens.ndim:
        return None
    shape = tokens.shape[-value.rank :]
    if _POSITIONS.search(value.name) and is_integer(value.dtype):
        return np.broadcast_to(np.arange(shape[-1], dtype=value.dtype), shape).copy()
    if _MASK.search(value.name):
        return np.ones(shape, value.dtype)
    return np.zeros(shape, value.dtype) if _SEGMENTS.search(value.name) else None


def random_prompts(graph: Graph, count: int, length: int) -> list[dict[str, Array]]:
    """Feeds of random tokens, of about that length; none if the model needs anything but tokens.

    Raises a MirError if the model does not run on them.
    """
    tokens = next((x for x in graph.inputs if holds_tokens(x) and not _POSITIONS.search(x.name)), None)
    if tokens is None:
        return []
    last = tokens.dims[-1]
    sizes = sample_sizes(graph, near=dict.fromkeys(last.symbols, length) if isinstance(last, Dim) else None)
    shape = tuple(evaluate(dim, sizes) for dim in tokens.dims)
    prompts = []
    for seed in range(count):
        ids = draw(tokens, shape, sizes, np.random.default_rng(seed)).astype(tokens.known_dtype)
        if len(feeds := with_prompt_defaults(graph, {tokens.name: ids})) < len(graph.inputs):
            return []
        prompts.append(feeds)
    run(graph, prompts[0])
    return prompts
