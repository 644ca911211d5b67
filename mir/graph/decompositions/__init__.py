"""Each composite op in terms of simpler ones, for the back ends and writers that lack it."""

from mir.graph.decompositions.expand import decompose, decomposition_of, expand, has_decomposition

__all__ = ["decompose", "decomposition_of", "expand", "has_decomposition"]
