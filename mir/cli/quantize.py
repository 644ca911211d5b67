"""mir quantize"""

import dataclasses
import logging
import math
from pathlib import Path

import click
import numpy as np

import mir
from mir.base.errors import MirError
from mir.cli.edits import Editing, editing_options
from mir.cli.options import PATH, Reading, json_option, model_argument, preprocessing_options, reading_options
from mir.cli.terminal import counted, echo, echo_json, heading, table
from mir.cli.writing import Writing, refuse_file, verify_option, writing_options
from mir.debug.verify.by_op import WrongFileError
from mir.debug.verify.save import save_verified
from mir.graph.save import description_of, writer_for
from mir.quantizer import Report, quantize_with_report
from mir.quantizer.job import InterfaceType
from mir.quantizer.schemes import SCHEMES
from mir.runtime.datasets import Dataset
from mir.runtime.media_files import Preprocessing

_SHOWN_LAYERS = 10
_SHOWN_FLOAT_OPS = 3
_SHOWN_OUTPUTS = 6  # A language model also returns two caches for each layer.


@click.command("quantize")
@model_argument
@writing_options
@click.option(
    "--scheme",
    type=click.Choice(list(SCHEMES)),
    default="int8",
    show_default=True,
    help="int8, int16: weights and activations, from --data. dynamic: int8, scaled in each run. "
    "weights8, weights4: weights alone. float16: all that fits.",
)
@click.option(
    "--data",
    multiple=True,
    metavar="[NAME=]PATH",
    help="Samples: a folder or a pattern of pictures, .wav, .npy or .npz files, or one array of them all.",
)
@click.option("--strict", is_flag=True, help="Widen nothing to int16, or no 4-bit layer to 8 bits.")
@click.option(
    "--io",
    type=click.Choice(["float", "int8", "uint8"]),
    default="float",
    show_default=True,
    help="The type of the inputs and outputs.",
)
@click.option(
    "--keep", multiple=True, metavar="NAME", help="Leave this op or scope in floats. Repeat it for more."
)
@click.option("--picture", type=PATH, help="Also draw each layer's effect: .svg, .png, .pdf, .dot or .html.")
@verify_option
@json_option
@preprocessing_options
@editing_options
@reading_options
def command(
    model: Path,
    writing: Writing,
    scheme: str,
    data: tuple[str, ...],
    strict: bool,
    io: InterfaceType,
    keep: tuple[str, ...],
    picture: Path | None,
    verify: bool,
    as_json: bool,
    preprocessing: Preprocessing,
    editing: Editing,
    reading: Reading,
) -> None:
    """Quantize MODEL, and report the size, the error and the layers that caused it.

    A badly damaged result is still written, with a warning.
    """
    output, options = writing.output, writing.writer_options()
    for path in filter(None, (output, picture)):
        writer_for(path)  # A wrong suffix is refused before the long work.
        if path.exists() and model.exists() and path.samefile(model):
            raise MirError(
                f"{path} is the float model, which quantizing cannot give back. Choose another name."
            )
    graph = editing.apply(reading.load(model))
    if writing.suffix == ".c" and (free := ", ".join(graph.input_symbols())):
        raise MirError(f"C needs fixed shapes, but these dims are free: {free}. Fix them with --shape.")
    samples = Dataset(graph, data, preprocessing)
    small, report = quantize_with_report(graph, samples, scheme, strict=strict, io=io, keep=keep)
    written, verdict = writing.with_layout(small), None
    if verify:
        try:
            verdict = save_verified(written, written, output, options, feeds={})
        except WrongFileError as error:
            refuse_file(output, error)
    else:
        mir.save(written, output, **options)
    if picture is not None:
        mir.save(small, picture, marks=report.marks(small))

    if as_json:
        errors = {name: error if math.isfinite(error) else None for name, error in report.errors.items()}
        file = {"output": str(output), "file_bytes": output.stat().st_size, "check": verdict}
        echo_json(file | dataclasses.asdict(report) | {"errors": errors, "damage": report.damage})
    else:
        _print(report)
        echo("\nWrote " + " and ".join(str(path) for path in (output, picture) if path is not None))
        if verdict is not None:
            echo(f"Against the quantized graph, the file is {verdict}")
        for line in description_of(output):
            echo(line)
    if report.damage is not None:
        logging.getLogger("mir").warning("%s", report.damage)


def _print(report: Report) -> None:
    share = report.weight_bytes / max(report.float_weight_bytes, 1)
    echo(
        f"Weights: {report.weight_bytes:,} bytes, {share:.2f} of the {report.float_weight_bytes:,} in floats"
    )
    echo(
        "Layers: "
        + (", ".join(f"{count} in {dtype}" for dtype, count in report.layer_dtypes.items()) or "none")
    )
    if report.left_float:
        heading("Left in floats")
        for reason, names in report.left_float.items():
            distinct = list(dict.fromkeys(names))
            hidden = len(distinct) - _SHOWN_FLOAT_OPS
            shown = ", ".join(distinct[:_SHOWN_FLOAT_OPS]) + (f" and {hidden} more" if hidden > 0 else "")
            echo(f"  {counted(len(names), 'op')}, since {reason}: {shown}")
    if not report.errors:
        echo("\nThe error was not measured. Give two or more samples with --data for that.")
        return
    heading(f"Relative error, on {counted(report.held_out_samples, 'sample')} that did not calibrate")
    errors = list(report.errors.items())
    if len(rest := errors[_SHOWN_OUTPUTS:]) > 1:
        errors[_SHOWN_OUTPUTS:] = [(f"the worst of {len(rest)} more", np.max([error for _, error in rest]))]
    table(((name, f"{error:.2%}") for name, error in errors), right={1})
    if report.ranking:
        heading("Layers by their effect on the outputs")
        rows = (
            (each.path, each.op_type, each.dtype, f"{each.effect:.2%}")
            for each in report.ranking[:_SHOWN_LAYERS]
        )
        table(rows, header=("layer", "op", "type", "effect"), right={3})
