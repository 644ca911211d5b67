"""The options of the commands that write a model for a runtime or a device."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import click

from mir.base.errors import MirError, printable
from mir.cli.options import PATH, bundle_options
from mir.graph.graph import Graph
from mir.graph.save import writer_for
from mir.passes.io_layout import with_io_layout


@dataclass(frozen=True)
class Writing:
    """What `writing_options` gives a command, as its argument `writing`."""

    output: Path
    io_layout: str | None
    opset: int | None
    target: str | None
    self_test: bool

    @property
    def suffix(self) -> str:
        return self.output.suffix.lower()

    def writer_options(self) -> dict[str, Any]:
        """The keywords for `mir.save`. Call it before the long work: it refuses a wrong suffix or option."""
        if self.opset is not None and self.suffix != ".onnx":
            raise click.UsageError("--opset is for an .onnx output.")
        if (self.target or self.self_test) and self.suffix != ".c":
            raise click.UsageError("--target and --self-test are for a .c output.")
        writer_for(self.output)
        given = {"opset": self.opset, "target": self.target, "self_test": self.self_test or None}
        return {name: value for name, value in given.items() if value is not None}

    def with_layout(self, graph: Graph) -> Graph:
        return graph if self.io_layout is None else with_io_layout(graph, self.io_layout)


writing_options = bundle_options(
    "writing",
    Writing,
    click.option(
        "-o",
        "--output",
        type=PATH,
        required=True,
        help="The file to write: .onnx, .tflite, .circle, .param (ncnn), .mir or .c.",
    ),
    click.option(
        "--io-layout",
        type=click.Choice(["NHWC"], case_sensitive=False),
        help="Give the images among the inputs and outputs this layout.  [default: the model's own]",
    ),
    click.option(
        "--opset",
        type=int,
        metavar="N",
        help="The ONNX opset.  [default: an ONNX source's own, or the lowest that fits]",
    ),
    click.option(
        "--target",
        type=click.Choice(
            ["cortex-m0", "cortex-m4", "cortex-m7", "cortex-m55", "generic"], case_sensitive=False
        ),
        help="The core that a .c output is for.  [default: any, with the compiler's vectors for floats]",
    ),
    click.option("--self-test", is_flag=True, help="Add a function to a .c output that checks its build."),
)
verify_option = click.option(
    "--verify/--no-verify", default=True, help="Run the written file to check it.  [default: verify]"
)


def refuse_file(output: Path, fault: MirError, *notes: str) -> NoReturn:
    """End a command whose file failed its check."""
    lines = [
        f"error: {output} was not written, since it does not compute what the source does.",
        *"\n".join([str(fault).removeprefix(f"{output}: "), *notes]).split("\n"),
    ]
    click.echo("\n".join(map(printable, lines)), err=True)
    raise SystemExit(1) from None
