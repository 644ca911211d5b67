"""Made-up inputs for the steps of a stream."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from mir.core.types import Array
from mir.runtime.samples import holds_tokens, random_inputs
from mir.runtime.stream import Stream
from mir.symbolic.dim import Dim

_MASKS = ("attention_mask", "decoder_attention_mask")
_POSITIONS = ("position_ids", "cache_position")


def sample_steps(
    stream: Stream, count: int, *, seed: int = 0, given: Mapping[str, Array]
) -> list[dict[str, Array]]:
    """The feeds of `count` steps, which are all alike, unless the model takes tokens and a cache.

    Then the first step takes the given tokens, and each other step one. Inputs that Hugging Face's names
    show to be the mask or the positions follow the length of the text.
    """
    graph = stream.graph
    stream.check_feeds(given)
    feeds = random_inputs(graph, seed=seed, given=given)
    feeds = {name: array for name, array in feeds.items() if name not in stream.pairs}
    tokens = [x for x in graph.inputs if x.name in feeds and holds_tokens(x) and x.name not in _POSITIONS]
    if not tokens or len(feeds) == len(graph.inputs):
        return [feeds] * count
    first, length = tokens[0], tokens[0].dims[1]
    steps, position = [], 0
    for step in range(count):
        size = (
            1 if isinstance(length, Dim) and (step or first.name not in given) else feeds[first.name].shape[1]
        )
        own = dict(feeds)
        for value in (graph.value(name) for name in feeds):
            array = feeds[value.name]
            if value.name in _MASKS and value.rank == 2 and isinstance(value.dims[1], Dim):
                own[value.name] = np.broadcast_to(array.dtype.type(1), (len(array), position + size))
            elif value.name in _POSITIONS:
                places = np.arange(position, position + size, dtype=array.dtype)
                own[value.name] = np.broadcast_to(places, (*array.shape[:-1], size))
            elif value.name == "use_cache_branch":
                own[value.name] = np.full_like(array, step > 0)
            elif value.shape is not None and value.shape[1:2] == (length,):
                own[value.name] = array[:, :size]
        steps.append(own)
        position += size
    return steps
