"""The naming convention of attention caches, as Hugging Face's exporters and onnxruntime-genai follow it."""

from __future__ import annotations

import re

import numpy as np

from mir.core.types import Array
from mir.graph.graph import Graph

_PAST = re.compile(r"past(?:_key_values)?(?=[._])")
_CROSS_ATTENTION = re.compile(r"past_key_values\.\d+\.encoder\.")


def is_cache(input_name: str) -> bool:
    return _PAST.match(input_name) is not None


def cache_pairs(graph: Graph) -> dict[str, str]:
    """Each input named like `past_key_values.0.key`, with the output `present.0.key` if there is one."""
    outputs = {value.name for value in graph.outputs}
    pairs = {}
    for value in graph.inputs:
        if prefix := _PAST.match(value.name):
            suffix = value.name[prefix.end() :]
            for name in outputs & {f"present{suffix}", f"present_key_values{suffix}"}:
                pairs[value.name] = name
    return pairs


def is_placeholder(input_name: str, present: Array) -> bool:
    """Whether an output only says that the cache is unchanged.

    Optimum's merged decoders give a cross-attention's cache in the first step, and an empty tensor in later
    ones. Only the name tells that from a state that the model has emptied.
    """
    return _CROSS_ATTENTION.match(input_name) is not None and not np.size(present)
