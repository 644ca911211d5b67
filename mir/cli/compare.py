"""mir compare"""

import dataclasses
import logging
from pathlib import Path

import click

from mir.base.errors import MirError, shortened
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
from mir.debug.compare.report import Comparison, Findings, TensorComparison
from mir.debug.compare.run import Model, Request
from mir.quantizer.ranking import LayerEffect, rank_compared

_ROWS_BEFORE, _ROWS_AFTER, _LAYERS_SHOWN = 3, 8, 10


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
    with request.first_difference(isolate=isolate) as (_, findings):
        comparison = Comparison(findings)
    ranking = _ranking(findings)
    if picture is not None:
        comparison.save_picture(picture)
    if as_json:
        echo_json(comparison.to_json() | {"ranking": [dataclasses.asdict(layer) for layer in ranking]})
    else:
        echo(str(comparison))
        _list_tensors(comparison, show_all=show_all, isolate=isolate, by_rms=findings.is_coarse)
        if ranking:
            heading("Layers by their effect on the outputs")
            shown = ranking if show_all else ranking[:_LAYERS_SHOWN]
            rows = ((shortened(each.path), each.op_type, each.dtype, f"{each.effect:.2%}") for each in shown)
            table(rows, header=("layer", "op", "type", "effect"), right={3})
        if picture is not None:
            echo(f"\nWrote {picture}")
    if not comparison.agrees:
        raise SystemExit(1)


def _ranking(findings: Findings) -> list[LayerEffect]:
    """Only a float model beside a quantized one has any."""
    if not any(pair.tolerance.is_lossy or pair.tolerance.is_coarse for pair in findings.pairs):
        return []
    try:
        return rank_compared(findings)
    except MirError as error:  # A run that fails is in the report already.
        logging.getLogger("mir").info("the layers cannot be ranked: %s", error)
        return []


def _list_tensors(comparison: Comparison, *, show_all: bool, isolate: bool, by_rms: bool) -> None:
    """`by_rms` says that the RMS error decided, and so is shown in place of the largest relative one."""

    def metric(row: TensorComparison) -> float:
        return row.rms_error if by_rms else row.relative_error

    rows = comparison.tensors
    wrong = [index for index, row in enumerate(rows) if not row.agrees]
    if show_all:
        title, shown = "All tensors", rows
    elif not wrong:
        title, shown = "The largest errors", sorted(rows, key=lambda row: -metric(row))[:_ROWS_BEFORE]
    elif isolate:
        title, shown = (
            "Ops that are wrong on the reference's inputs",
            [rows[index] for index in wrong[:_ROWS_AFTER]],
        )
    else:
        title, shown = "Around it", rows[max(wrong[0] - _ROWS_BEFORE, 0) : wrong[0] + _ROWS_AFTER]
    has_modules = any(part not in row.name for row in shown for part in row.module.split("."))
    heading(f"{title} ({len(wrong)} of {len(rows)} differ)")
    table(
        (
            (
                "ok" if row.agrees else "DIFFERS",
                f"{row.absolute_error:.2e}",
                f"{metric(row):.2e}",
                f"{row.cosine:.6f}",
                row.op.partition(" ")[0],
                shortened(row.name),
                shortened(row.module) * has_modules,
            )
            for row in shown
        ),
        header=(
            "",
            "error",
            "RMS, relative" if by_rms else "relative",
            "cosine",
            "op",
            "tensor",
            "module" * has_modules,
        ),
        right=(1, 2, 3),
    )
