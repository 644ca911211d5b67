"""mir extract"""

from dataclasses import replace
from pathlib import Path

import click

import mir
from mir.cli.options import PATH, Reading, model_argument, reading_options
from mir.cli.terminal import counted, echo, heading, op_count, table
from mir.graph.folded_sizes import check_input_shapes
from mir.graph.read_options import ReadOptions
from mir.text.resizing import resized


@click.command("extract")
@model_argument
@click.option(
    "--from",
    "inputs",
    multiple=True,
    metavar="TENSOR",
    help="Start here; repeat it for more.  [default: the inputs]",
)
@click.option(
    "--to",
    "outputs",
    multiple=True,
    metavar="TENSOR",
    help="End here; repeat it for more.  [default: the outputs]",
)
@click.option("-o", "--output", type=PATH, required=True, help="The file to write: a model, or a picture.")
@reading_options
def command(
    model: Path, inputs: tuple[str, ...], outputs: tuple[str, ...], output: Path, reading: Reading
) -> None:
    """Cut out the part of MODEL between named tensors."""
    part = _part(model, inputs, outputs, reading)
    mir.save(part, output)
    echo(f"Wrote {output}: {counted(op_count(part), 'op')}")
    for title, values in (("Inputs", part.inputs), ("Outputs", part.outputs)):
        heading(title)
        table((value.name, value.type) for value in values)


def _part(model: Path, inputs: tuple[str, ...], outputs: tuple[str, ...], reading: Reading) -> mir.Graph:
    try:
        return mir.extract(reading.load(model), inputs, outputs)
    except mir.MirError:
        if not reading.shapes:
            raise
    # The shapes may suit the part alone: they are a --from tensor's, or an op that is cut off needs others.
    part = mir.extract(replace(reading, shapes={}).load(model), inputs, outputs)
    options = ReadOptions(reading.shapes)
    shapes = [options.input_shape(value.name, value.shape) for value in part.inputs]
    options.check_all_used(part)
    part = resized(part, shapes)
    check_input_shapes(part)
    return part
