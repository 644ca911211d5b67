"""The command line. Each command is `command` in the module of its name, imported only when it is used."""

from __future__ import annotations

import importlib
import io
import os
import sys
from typing import Any, NoReturn

import click

from mir.base.errors import MirError
from mir.cli.help import SectionedCommand

BAD_INPUT = 2
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # As a shell reports death by SIGINT and by SIGPIPE.

_COMMANDS = {
    "demo": "Inspect, run and draw a small model that comes with mir.",
    "info": "List a model's inputs, outputs, accepted sizes, ops and costs.",
    "show": "Print a model as text.",
    "run": "Run a model on given or random inputs.",
    "dot": "Draw a model as SVG, PNG, PDF, DOT or HTML.",
    "convert": "Write a model as ONNX, TFLite, Circle, ncnn, .mir or C.",
    "quantize": "Quantize to int8, 4 bits or float16, and report the error.",
    "compare": "Find the first tensor on which two models or engines disagree.",
    "diff": "Show how two models differ in structure and weights.",
    "extract": "Cut out the part of a model between named tensors.",
    "reduce": "Shrink a failing model to a minimal one.",
    "bench": "Time a model, in all and by op.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"mir.cli.{cmd_name}").command
        return SectionedCommand(
            command.name, callback=command.callback, params=command.params, help=command.help
        )

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        """Turn every failure into one message. Status 1 is kept for a comparison that found a difference."""
        from mir.cli.terminal import notices  # It loads numpy, which --help does without.

        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # Names may be in any script.
        try:
            with notices():
                return super().invoke(ctx)
        except click.exceptions.Exit:
            raise
        except BrokenPipeError:
            # Python flushes once more as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(_PIPE_CLOSED)
        except (KeyboardInterrupt, click.Abort):
            ctx.exit(_INTERRUPTED)
        except Exception as error:
            if ctx.params["traceback"]:
                raise
            _fail(ctx, _describe(error))


def _describe(error: Exception) -> str:
    match error:
        case MirError():
            return str(error)
        case click.UsageError(ctx=click.Context() as where):
            return f"{error.format_message()}\nSee '{where.command_path} --help'."
        case click.ClickException():
            return error.format_message()
        case MemoryError():
            return f"out of memory. {error}"
        case OSError(strerror=str()):
            return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return (
        f"mir itself failed ({type(error).__name__}: {error}).\n"
        "Please report this, with what 'mir --traceback COMMAND ...' prints."
    )


def _fail(ctx: click.Context, message: str) -> NoReturn:
    from mir.base.errors import printable

    click.echo("error: " + "\n       ".join(map(printable, message.split("\n"))), err=True)
    ctx.exit(BAD_INPUT)


@click.group(
    "mir", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="mir-nn", message="mir %(version)s")
@click.option("--traceback", is_flag=True, help="Show Python's traceback for an error.")
def main(traceback: bool) -> None:
    """Convert, quantize and deploy neural networks; inspect, run and compare them.

    A model is an ONNX, TFLite, Circle, PyTorch (.pt2), pnnx, Paddle, Caffe, ncnn or .mir file. The exit
    status is 0 when all is well, 1 when a comparison or a check fails, and 2 for bad input or usage.
    """
