"""The quantizer. docs/quantizing.md is the guide."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from typing import get_args

from mir import ops
from mir.base.errors import MirError
from mir.base.progress import progress
from mir.core.quantization import SCHEME_KEY
from mir.graph.graph import Graph, expect_graph
from mir.passes import optimize
from mir.passes.pipeline import STANDARD
from mir.quantizer.job import InterfaceType, Job, KeptOps, Scheme, name_every_tensor
from mir.quantizer.ranking import rank_layers
from mir.quantizer.recasting import in_float32
from mir.quantizer.recording import Recorder
from mir.quantizer.report import Report, make_report, output_errors
from mir.quantizer.samples import stored_samples
from mir.quantizer.schemes import SCHEMES
from mir.quantizer.sensitivity import Sensitivity
from mir.quantizer.tensors import is_real
from mir.runtime.executor import Feeds

__all__ = ["Report", "quantize", "quantize_with_report"]

_log = logging.getLogger("mir")
_SAMPLES_FOR_RANKING = 8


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
    scheme = _checked_scheme(name, strict, io)
    source = graph.copy()
    name_every_tensor(source)
    kept = KeptOps(source, [keep] if isinstance(keep, str) else list(keep))
    floats = _in_floats(source)
    if io != "float":
        _check_float32_interface(graph)
    with stored_samples(graph, samples) as stored:
        if scheme.has_integer_activations and not len(stored):
            raise MirError(
                f"{name} needs samples of real inputs, to find the ranges of the activations. "
                "Give some, as with --data, or choose a scheme that needs none, such as dynamic."
            )
        with progress("Optimising"):
            # By name, so that a rounding at the model's end does not hold back the folding of weights.
            floats = optimize(in_float32(floats) if scheme.needs_float32 else floats, list(STANDARD))
        name_every_tensor(floats)
        calibrating, held_out = stored.split(calibrates=scheme.calibrates)
        job = Job(floats, calibrating, kept, strict, io)
        result = scheme.quantize(job)
        result.metadata[SCHEME_KEY] = name
        report = make_report(name, graph, job, result)
        if len(held_out):
            # A few held-out samples would not show how far a single number varies.
            sensitivity = Sensitivity(Recorder(floats, held_out), stored, "Measuring the outputs")
            report.held_out_samples = len(held_out)
            report.errors = output_errors(graph, result, held_out, sensitivity)
            if with_ranking:
                records = sensitivity.gradient_records(
                    held_out.at_most(_SAMPLES_FOR_RANKING), "Ranking layers"
                )
                report.ranking = rank_layers(floats, result, records)
        elif len(stored):
            _log.warning("the only sample calibrated, so the error is unknown. Give about a hundred.")
    if report.weight_bytes >= report.float_weight_bytes > 0 and job.left_float:
        op, reason = max(
            job.left_float.items(), key=lambda item: bool(item[0].subgraphs) + item[0].sums_products
        )
        hint = " The scheme weights8 takes more kinds of layer." * (scheme.needs_float32 and op not in kept)
        _log.warning(
            "quantizing made the model no smaller. %s stays in floats, since %s.%s", op.label, reason, hint
        )
    return result, report


def _checked_scheme(name: str, strict: bool, io: str) -> Scheme:
    if name not in SCHEMES:
        raise MirError(f"there is no scheme {name!r}. The schemes are: {', '.join(SCHEMES)}.")
    scheme = SCHEMES[name]
    if io not in get_args(InterfaceType):
        raise MirError(f"io must be one of {', '.join(get_args(InterfaceType))}, not {io!r}.")
    if io != "float" and not scheme.has_integer_activations:
        raise MirError(f"io is for integer activations, which {name} does not have. Leave it out.")
    if strict and not (scheme.can_widen or scheme.has_integer_activations):
        raise MirError(f"strict keeps layers from being widened, and {name} widens none. Leave it out.")
    return scheme


def _check_float32_interface(graph: Graph) -> None:
    for value in graph.inputs + graph.outputs:
        if is_real(value) and value.dtype != "float32":
            raise MirError(
                f"io turns float32 inputs and outputs into integers, but '{value.name}' is {value.dtype}. "
                "Leave io out, or export the model in float32."
            )


def _in_floats(graph: Graph) -> Graph:
    """A model with only its weights quantized gets them back as floats."""
    for op in graph.walk():
        rounds_activations = isinstance(op, ops.Quantize | ops.DynamicQuantize) and op.x.constant is None
        if rounds_activations or any(value.producer is None and value.quantization for value in op.inputs):
            raise MirError(f"the model is quantized already, at {op.label}. Start from its float original.")
    has_quantized_weights = any(op.quantization is not None for op in graph.walk())
    return optimize(graph, ["dequantize"]) if has_quantized_weights else graph
