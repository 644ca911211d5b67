"""mir reduce"""

import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import click

import mir
from mir.cli.options import (
    PATH,
    Feeding,
    Reading,
    against_option,
    feeding_options,
    model_argument,
    reading_options,
    tolerance_option,
)
from mir.cli.terminal import counted, echo, op_count
from mir.core.types import Array
from mir.debug.compare.run import Model
from mir.debug.describing import describe
from mir.debug.reduce import reduce_model
from mir.runtime.array_files import write_arrays


@dataclass
class _CommandTest:
    """A part fails if the command ends on it as it did on the whole model, which is tried first."""

    command: str
    suffix: str
    match: str
    status: int | None = None

    def __call__(self, graph: mir.Graph, inputs: dict[str, Array]) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            model, archive = Path(folder, f"model{self.suffix}"), Path(folder, "inputs.npz")
            mir.save(graph, model)
            write_arrays(archive, inputs)
            try:
                words = [
                    word.replace("{}", str(model)).replace("{inputs}", str(archive))
                    for word in shlex.split(self.command)
                ]
                done = subprocess.run(
                    words, capture_output=True, stdin=subprocess.DEVNULL, text=True, errors="replace"
                )
            except (OSError, ValueError) as error:
                raise mir.MirError(f"cannot run `{self.command}`: {error}.") from error
        self.status = done.returncode if self.status is None else self.status
        return done.returncode == self.status != 0 and self.match in done.stdout + done.stderr


@click.command("reduce")
@model_argument
@click.option("-o", "--output", type=PATH, required=True, help="The small model to write: .onnx or .mir.")
@click.option("--reference", type=PATH, metavar="MODEL", help="The model that gives the right results.")
@against_option
@click.option(
    "--command",
    "test",
    metavar="'PROGRAM {}'",
    help="A command that fails. {} is a model, and {inputs} its .npz.",
)
@click.option(
    "--match", default="", metavar="TEXT", help="Count a failure of the command only if it prints this."
)
@tolerance_option
@feeding_options
@reading_options
def command(
    model: Path,
    output: Path,
    reference: Path | None,
    against: str | None,
    test: str | None,
    match: str,
    tolerance: float | None,
    feeding: Feeding,
    reading: Reading,
) -> None:
    """Shrink MODEL to the few ops that still fail, and save them with their inputs and expected outputs."""
    if sum(choice is not None for choice in (reference, against, test)) != 1:
        raise click.UsageError("say how the model fails: give one of --reference, --against and --command.")
    if test is not None and "{}" not in test:
        raise click.UsageError("--command needs {} where the model's path goes.")
    subject = Model(reading.load(model), model)
    right = None if reference is None else Model(reading.load_second(reference, subject.graph), reference)
    fails = None if test is None else _CommandTest(test, output.suffix, match)
    feeds = feeding.given((right or subject).graph)
    reduction = reduce_model(subject, fails, right, against, feeds, feeding.seed or 0, tolerance)
    paths = reduction.save(output)
    echo(f"Reduced {counted(op_count(subject.graph), 'op')} to {op_count(reduction.graph)}:")
    for op in reduction.graph.operations:
        if not isinstance(op, mir.ops.Constant):
            echo(f"  {describe(op)}")
    echo(f"Wrote {', '.join(map(str, paths))}")
