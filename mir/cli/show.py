"""mir show"""

from pathlib import Path

import click

from mir.cli.options import Reading, model_argument, reading_options
from mir.cli.terminal import echo


@click.command("show")
@model_argument
@reading_options
def command(model: Path, reading: Reading) -> None:
    """Print MODEL as text: each op with its attributes, and the dtype and shape of each result."""
    echo(str(reading.load(model)).rstrip("\n"))
