"""mir convert"""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

import mir
from mir.analysis.source_ops import source_ops
from mir.base.errors import MirError
from mir.cli.edits import Editing, editing_options
from mir.cli.options import Feeding, Reading, feeding_options, model_argument, reading_options
from mir.cli.terminal import counted, echo, missing_weights, op_count
from mir.cli.writing import Writing, refuse_file, verify_option, writing_options
from mir.core.types import Array
from mir.graph.graph import Graph
from mir.graph.save import description_of, operators_in

Stages = Sequence[Sequence[str] | None]
"""The passes of each call to `mir.optimize`; None for the standard ones."""


@click.command("convert")
@model_argument
@writing_options
@click.option("-O", "--optimize", is_flag=True, help="Run the standard passes.")
@click.option("--passes", metavar="NAME,...", help="Run these passes; with -O, as well as the standard ones.")
@click.option(
    "--layout",
    type=click.Choice(["NCHW", "NHWC"], case_sensitive=False),
    help="Convert convolutions and pooling to this data format.  [default: NCHW with -O to ONNX]",
)
@verify_option
@feeding_options
@editing_options
@reading_options
def command(
    model: Path,
    writing: Writing,
    optimize: bool,
    passes: str | None,
    layout: str | None,
    verify: bool,
    feeding: Feeding,
    editing: Editing,
    reading: Reading,
) -> None:
    """Write MODEL in the format that the output's suffix names.

    The file is then run beside MODEL, on --input data or on made-up inputs. If an op in it is wrong, the exit
    status is 1, and the old output is left as it was.
    """
    output, options = writing.output, writing.writer_options()
    is_onnx = writing.suffix == ".onnx"
    chosen = [name.strip() for name in passes.split(",")] if passes else []
    if layout is not None:
        chosen.append(f"to_{layout.lower()}")

    source = writing.with_layout(editing.apply(reading.load(model)))
    feeds = feeding.given(source)
    is_channels_last = any(op.attributes.get("data_format") == "NHWC" for op in source.walk())
    if optimize and is_onnx and is_channels_last and not {"to_nchw", "to_nhwc"} & set(chosen):
        chosen.append("to_nchw")  # ONNX has no other
    # The TFLite writer always optimises, once it has put the operators of a TFLite source together again.
    optimize &= writing.suffix not in (".tflite", ".circle")
    stages = [*([chosen] if chosen else []), *([None] if optimize else [])]
    graph = _optimized(source, stages)
    if writing.target is not None:
        graph = _in_fixed_point(graph)
    if verify:
        verdict = _save_verified(source, stages, graph, output, options, feeds, feeding.seed or 0)
    else:
        mir.save(graph, output, **options)

    if writing.suffix == ".mir" and (missing := missing_weights(graph)):
        warnings.warn(f"{output} lacks weights, and cannot run: {missing[0]}", stacklevel=1)
    count = op_count(graph) if (written := operators_in(output)) is None else written
    before = op_count(source) if written is None else sum(map(len, source_ops(source).values()))
    change = f", from {before:,}" if stages else ""
    echo(f"Wrote {output}: {counted(count, 'op')}{change}{f'; {verdict}' if verify else ''}")
    for line in description_of(output):
        echo(line)


def _in_fixed_point(graph: Graph) -> Graph:
    """As the C writer would make it. The check then holds its ops to the source, and the file to it."""
    from mir.passes.rounding import ROUNDING_CHANGED, rounded_as

    rounded = rounded_as(graph.copy(), None)
    return rounded if ROUNDING_CHANGED in rounded.metadata.keys() - graph.metadata.keys() else graph


def _optimized(graph: Graph, stages: Stages, verify: Mapping[str, Array] | bool = False) -> Graph:
    for passes in stages:
        graph = mir.optimize(graph, passes, verify=verify)
    return graph


def _save_verified(
    source: Graph,
    stages: Stages,
    graph: Graph,
    output: Path,
    options: Mapping[str, Any],
    feeds: Mapping[str, Array],
    seed: int,
) -> str:
    """What the check found. A fault ends the command."""
    from mir.debug.verify.by_op import WrongFileError
    from mir.debug.verify.save import save_verified

    # That pass is meant to change the results, so the file is compared with what it gives.
    is_dequantized = any(passes and "dequantize" in passes for passes in stages)
    reference = mir.optimize(source, ["dequantize"]) if is_dequantized else source
    try:
        verdict = save_verified(reference, graph, output, options, feeds=feeds, seed=seed)
    except WrongFileError as error:
        refuse_file(
            output, error, *([_blame_passes(source, reference, stages, graph, feeds, seed)] if stages else [])
        )
    return (
        verdict.replace("verified", "verified, except for dequantize,", 1)
        if is_dequantized and verdict.startswith("verified")
        else verdict
    )


def _blame_passes(
    source: Graph, reference: Graph, stages: Stages, graph: Graph, feeds: Mapping[str, Array], seed: int
) -> str:
    from mir.debug.verify.by_op import WrongFileError, verify_graph
    from mir.runtime.samples import random_inputs

    try:
        verify_graph(reference, graph, feeds, seed, "the optimised model")
    except WrongFileError as wrong:
        inputs = random_inputs(source, seed=seed, given=feeds)
        # A later op may hide the fault from the outputs, so the model is also cut where it shows.
        names = {result.name for op in source.operations for result in op.outputs} & {wrong.tensor}
        for part in (source, *(mir.extract(source, outputs=[name]) for name in names)):
            try:
                _optimized(part, stages, {value.name: inputs[value.name] for value in part.inputs})
            except MirError as error:
                return f"A pass is at fault: {error}"
        return "A pass is at fault. Convert without -O, --passes and --layout, and report it."
    return "The passes are right, so the writer is at fault. Please report it."
