"""The quantizer. docs/quantizing.md is the guide."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from typing import get_args

from mir import ops
from mir.analysis.cost import cost_of
from mir.base.errors import MirError
from mir.base.progress import progress
from mir.core.quantization import SCHEME_KEY
from mir.graph.graph import Graph, expect_graph
from mir.passes import optimize
from mir.passes.pipeline import STANDARD
from mir.quantizer.job import InterfaceType, Job, KeptOps, name_every_tensor
from mir.quantizer.report import Report, make_report
from mir.quantizer.samples import stored_samples
from mir.quantizer.schemes import SCHEMES
from mir.runtime.executor import Feeds

__all__ = ["Report", "quantize", "quantize_with_report"]

_log = logging.getLogger("mir")


def quantize(
    graph: Graph,
    samples: Iterable[Feeds] | None = None,
    scheme: str = "int8",
    *,
    strict: bool = False,
    io: InterfaceType = "float",
    keep: Sequence[str] = (),
) -> Graph:
    """A new, quantized graph; `graph` is untouched. It warns if the result is badly damaged.

    `samples` are feed dicts like those of real use, and are read once. `strict` widens nothing to int16,
    `io` is the type of the inputs and outputs, and `keep` names ops or scopes that stay in floats.
    """
    result, report = _quantize(graph, samples, scheme, strict, io, keep, with_ranking=False)
    if report.damage is not None:
        _log.warning("%s", report.damage)
    return result


def quantize_with_report(
    graph: Graph,
    samples: Iterable[Feeds] | None = None,
    scheme: str = "int8",
    *,
    strict: bool = False,
    io: InterfaceType = "float",
    keep: Sequence[str] = (),
) -> tuple[Graph, Report]:
    """The graph that `quantize` gives, and what it cost."""
    return _quantize(graph, samples, scheme, strict, io, keep, with_ranking=True)


def _quantize(
    graph: Graph,
    samples: Iterable[Feeds] | None,
    name: str,
    strict: bool,
    io: InterfaceType,
    keep: Sequence[str],
    *,
    with_ranking: bool,
) -> tuple[Graph, Report]:
    expect_graph(graph)
    if name not in SCHEMES:
        raise MirError(f"there is no scheme {name!r}. The schemes are: {', '.join(SCHEMES)}.")
    scheme = SCHEMES[name]
    if io not in get_args(InterfaceType):
        raise MirError(f"io must be one of {', '.join(get_args(InterfaceType))}, not {io!r}.")
    if ((strict and not scheme.can_widen) or io != "float") and not scheme.has_integer_activations:
        raise MirError(
            f"strict and io are for integer activations, which {name} does not have. Leave them out."
        )
    kept = KeptOps(graph, [keep] if isinstance(keep, str) else list(keep))
    floats = _in_floats(graph)
    with stored_samples(graph, samples) as stored:
        if scheme.needs_data and not len(stored):
            raise MirError(
                f"{name} needs samples of real inputs, to find the ranges of the activations. "
                "Give some, as with --data, or choose a scheme that needs none, such as dynamic."
            )
        with progress("Optimising"):
            # By name, so that a rounding at the model's end does not hold back the folding of weights.
            floats = optimize(floats, list(STANDARD))
        name_every_tensor(floats)
        calibrating, held_out = stored.split()
        job = Job(floats, calibrating, kept, strict, io)
        result = scheme.quantize(job)
        result.metadata[SCHEME_KEY] = name
        if cost_of(result).weight_bytes >= cost_of(job.graph).weight_bytes > 0 and job.left_float:
            op, reason = max(
                job.left_float.items(), key=lambda item: bool(item[0].subgraphs) + item[0].sums_products
            )
            _log.warning(
                "quantizing made the model no smaller. %s stays in floats, since %s.", op.label, reason
            )
        return result, make_report(name, job, result, held_out, with_ranking=with_ranking)


def _in_floats(graph: Graph) -> Graph:
    """A model with only its weights quantized gets them back as floats."""
    for op in graph.walk():
        rounds_activations = isinstance(op, ops.Quantize | ops.DynamicQuantize) and op.x.constant is None
        if rounds_activations or any(value.producer is None and value.quantization for value in op.inputs):
            raise MirError(f"the model is quantized already, at {op.label}. Start from its float original.")
    has_quantized_weights = any(op.quantization is not None for op in graph.walk())
    return optimize(graph, ["dequantize"]) if has_quantized_weights else graph
