"""mir dot"""

from pathlib import Path
from typing import Any

import click

import mir
from mir.base.errors import MirError
from mir.cli.options import PATH, Reading, model_argument, reading_options
from mir.cli.terminal import echo

_PICTURES = (".svg", ".png", ".pdf", ".dot", ".html")


@click.command("dot")
@model_argument
@click.option("-o", "--output", type=PATH, required=True, help=f"The picture: {' '.join(_PICTURES)}.")
@click.option(
    "--depth",
    type=click.IntRange(min=0),
    metavar="N",
    help="Levels of boxes to open; with --around, edges to follow.  [default: what fits]",
)
@click.option("--expand", multiple=True, metavar="SCOPE", help="Open this box. Repeat it for more.")
@click.option("--around", metavar="NAME", help="Draw only the neighbourhood of this op or tensor.")
@click.option(
    "--fold/--no-fold", default=None, help="With --no-fold, draw every op and every repeated block."
)
@click.option("--shape-ops", is_flag=True, default=None, help="Also draw the arithmetic on shapes.")
@click.option(
    "--overlay",
    type=click.Choice(["flops", "memory", "time"]),
    help="Colour ops by FLOPs, live memory or interpreter time.",
)
@click.option(
    "--columns",
    type=click.IntRange(min=1),
    metavar="N",
    help="Wrap into columns.  [default: what fits]",
)
@click.option("--title", metavar="TEXT", help="A line above the picture.")
@reading_options
def command(model: Path, output: Path, reading: Reading, **view: Any) -> None:
    """Draw MODEL. An .html picture can be panned, zoomed, searched and clicked."""
    if output.suffix.lower() not in _PICTURES:
        raise MirError(f"{output}: mir cannot draw this kind of file. Use one of: {' '.join(_PICTURES)}.")
    given = {name: value for name, value in view.items() if value not in (None, ())}
    mir.save(reading.load(model), output, **given)
    echo(f"Wrote {output}")
