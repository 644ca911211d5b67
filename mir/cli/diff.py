"""mir diff"""

from pathlib import Path

import click

from mir.cli.options import PATH, Reading, json_option, picture_option, reading_options
from mir.cli.terminal import echo, echo_json
from mir.debug.compare.run import Model
from mir.debug.diff import diff


@click.command("diff")
@click.argument("a", type=PATH)
@click.argument("b", type=PATH)
@json_option
@picture_option
@reading_options
def command(a: Path, b: Path, as_json: bool, picture: Path | None, reading: Reading) -> None:
    """List the ops, attributes, shapes and weights that differ, whatever their names.

    The exit status is 1 if there is a difference.
    """
    first = reading.load(a)
    difference = diff(Model(first, a), Model(reading.load_second(b, first), b))
    if picture is not None:
        difference.save_picture(picture)
    if as_json:
        echo_json(difference.to_json())
    else:
        echo(str(difference))
        if picture is not None:
            echo(f"Wrote {picture}")
    if difference.changes:
        raise SystemExit(1)
