"""mir convert"""

import warnings
from pathlib import Path

import click

import mir
from mir.cli.options import PATH, Reading, model_argument, reading_options
from mir.cli.terminal import counted, echo, missing_weights, op_count
from mir.graph.save import writer_for


@click.command("convert")
@model_argument
@click.option("-o", "--output", type=PATH, required=True, help="The file to write: .onnx, .mir or .c.")
@click.option("-O", "--optimize", is_flag=True, help="Run the standard passes.")
@click.option("--passes", metavar="NAME,...", help="Run these passes; with -O, as well as the standard ones.")
@click.option(
    "--layout",
    type=click.Choice(["NCHW", "NHWC"], case_sensitive=False),
    help="Convert convolutions and pooling to this data format.  [default: NCHW with -O to ONNX]",
)
@click.option(
    "--verify", is_flag=True, help="Check that the passes change no result, and name the rule that does."
)
@click.option("--opset", type=int, metavar="N", help="The ONNX opset.  [default: the lowest that fits]")
@reading_options
def command(
    model: Path,
    output: Path,
    optimize: bool,
    passes: str | None,
    layout: str | None,
    verify: bool,
    opset: int | None,
    reading: Reading,
) -> None:
    """Write MODEL in the format that the output's suffix names."""
    is_onnx = output.suffix.lower() == ".onnx"
    chosen = [name.strip() for name in passes.split(",")] if passes else []
    if layout is not None:
        chosen.append(f"to_{layout.lower()}")
    if verify and not (optimize or chosen):
        raise click.UsageError("--verify checks passes, so it needs -O, --passes or --layout.")
    if opset is not None and not is_onnx:
        raise click.UsageError("--opset is for an .onnx output.")
    writer_for(output)  # A wrong suffix is refused before the long work.

    graph = reading.load(model)
    before = op_count(graph)
    is_channels_last = any(op.attributes.get("data_format") == "NHWC" for op in graph.walk())
    if optimize and is_onnx and is_channels_last and not {"to_nchw", "to_nhwc"} & set(chosen):
        chosen.append("to_nchw")  # ONNX has no other
    if chosen:
        graph = mir.optimize(graph, passes=chosen, verify=verify)
    if optimize:
        graph = mir.optimize(graph, verify=verify)
    mir.save(graph, output, **({} if opset is None else {"opset": opset}))

    if output.suffix.lower() == ".mir" and (missing := missing_weights(graph)):
        warnings.warn(f"{output} lacks weights, and cannot run: {missing[0]}", stacklevel=1)
    checked = "; verified, except for dequantize" if "dequantize" in chosen else "; verified"
    change = f", from {before:,}" if optimize or chosen else ""
    echo(f"Wrote {output}: {counted(op_count(graph), 'op')}{change}{checked if verify else ''}")
