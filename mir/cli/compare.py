"""mir compare"""

from pathlib import Path

import click

from mir.base.errors import shortened
from mir.cli.options import (
    PATH,
    Feeding,
    Reading,
    against_option,
    feeding_options,
    json_option,
    picture_option,
    reading_options,
    tolerance_option,
)
from mir.cli.terminal import echo, echo_json, heading, table
from mir.debug.compare.report import Comparison
from mir.debug.compare.run import Model, Request

_ROWS_BEFORE, _ROWS_AFTER = 3, 8


@click.command("compare")
@click.argument("a", type=PATH)
@click.argument("b", type=PATH, required=False)
@against_option
@click.option(
    "--isolate", is_flag=True, help="Feed each op the reference's tensors, to tell a wrong op from drift."
)
@tolerance_option
@click.option(
    "--steps", type=click.IntRange(min=1), metavar="N", help="Steps to run.  [default: 1, or 8 with state]"
)
@click.option("--all", "show_all", is_flag=True, help="List every pair of tensors.")
@json_option
@picture_option
@feeding_options
@reading_options
def command(
    a: Path,
    b: Path | None,
    against: str | None,
    isolate: bool,
    tolerance: float | None,
    steps: int | None,
    show_all: bool,
    as_json: bool,
    picture: Path | None,
    feeding: Feeding,
    reading: Reading,
) -> None:
    """Name the first tensor on which B, or another engine, disagrees with A.

    Inputs that are not given are made up. The exit status is 1 if there is a difference.
    """
    if (b is None) == (against is None):
        raise click.UsageError("give either a second model, or --against ENGINE.")
    first = Model(reading.load(a), a)
    second = None if b is None else Model(reading.load_second(b, first.graph), b)
    request = Request(first, second, against, feeding.given(first.graph), feeding.seed or 0, tolerance, steps)
    comparison = request.compare(isolate=isolate)
    if picture is not None:
        comparison.save_picture(picture)
    if as_json:
        echo_json(comparison.to_json())
    else:
        echo(str(comparison))
        _list_tensors(comparison, show_all=show_all, isolate=isolate)
        if picture is not None:
            echo(f"\nWrote {picture}")
    if not comparison.agrees:
        raise SystemExit(1)


def _list_tensors(comparison: Comparison, *, show_all: bool, isolate: bool) -> None:
    rows = comparison.tensors
    wrong = [index for index, row in enumerate(rows) if not row.agrees]
    if show_all:
        title, shown = "All tensors", rows
    elif not wrong:
        title, shown = "The largest errors", sorted(rows, key=lambda row: -row.relative_error)[:_ROWS_BEFORE]
    elif isolate:
        title, shown = (
            "Ops that are wrong on the reference's inputs",
            [rows[index] for index in wrong[:_ROWS_AFTER]],
        )
    else:
        title, shown = "Around it", rows[max(wrong[0] - _ROWS_BEFORE, 0) : wrong[0] + _ROWS_AFTER]
    heading(f"{title} ({len(wrong)} of {len(rows)} differ)")
    table(
        (
            (
                "ok" if row.agrees else "DIFFERS",
                f"{row.absolute_error:.2e}",
                f"{row.relative_error:.2e}",
                f"{row.cosine:.6f}",
                row.op.partition(" ")[0],
                shortened(row.name),
            )
            for row in shown
        ),
        header=("", "error", "relative", "cosine", "op", "tensor"),
        right=(1, 2, 3),
    )
