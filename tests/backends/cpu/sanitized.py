"""Runs cases with every buffer in an allocation of its own, so that AddressSanitizer sees each one's ends."""

import sys

import numpy as np

import mir
from mir.backends.cpu.lowering import packing, tiling
from mir.backends.cpu.runtime import executable, library, stage
from tests.support.random_graphs import random_feeds, random_graph

from . import cases, narrow_cases
from .support import assert_agrees


def main(families, seeds):
    packing.paged_empty = tiling.aligned_empty = library.aligned_empty = np.empty
    executable.Stage = type("Unshared", (stage.Stage,), {"__init__": _without_arena})
    graph, all_feeds = cases.build(*families)
    compiled = mir.compile(graph, threads=2)
    for feeds in all_feeds:
        assert_agrees(compiled, feeds)
    for family in narrow_cases.FAMILIES:
        narrow_cases.check(family)
    for seed in seeds:
        graph = random_graph(seed)
        assert_agrees(mir.compile(graph, threads=2), random_feeds(graph, seed), all_compiled=False)


def _without_arena(self, steps, live_out):
    stage.Stage.__init__(self, steps, {step.target.buffer for step in steps if step.target})


if __name__ == "__main__":
    main(
        [word for word in sys.argv[1:] if not word.isdigit()],
        [int(word) for word in sys.argv[1:] if word.isdigit()],
    )
