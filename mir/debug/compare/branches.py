"""Spells out the branches that a run takes, so that the tensors inside them can be compared."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from mir import ops
from mir.core.types import Array
from mir.graph.graph import Graph
from mir.passes.constants import inline_known_branch
from mir.rewrite import apply_rules
from mir.runtime.run import run


def with_taken_branches(graph: Graph, feeds: Mapping[str, Array]) -> Graph:
    """A copy in which each outermost If has given way to the ops that it runs on these inputs."""
    flat = graph.copy()
    choices = [op for op in flat.operations if isinstance(op, ops.If)]
    if choices:
        conditions = run(flat, feeds, list({op.condition.name for op in choices}))
        for op in choices:
            condition = ops.Constant(data=np.asarray(conditions[op.condition.name]))
            flat.replace_input(op, 0, flat.add(condition, before=op))
        apply_rules(flat, [inline_known_branch])
    return flat
