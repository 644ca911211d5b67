"""mir extract"""

from pathlib import Path

import click

import mir
from mir.cli.options import PATH, Reading, model_argument, reading_options
from mir.cli.terminal import counted, echo, heading, op_count, table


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
    part = mir.extract(reading.load(model), inputs, outputs)
    mir.save(part, output)
    echo(f"Wrote {output}: {counted(op_count(part), 'op')}")
    for title, values in (("Inputs", part.inputs), ("Outputs", part.outputs)):
        heading(title)
        table((value.name, value.type) for value in values)
