"""The arguments that commands share: how to read a model, and what to feed it."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

import mir
from mir.base.errors import MirError
from mir.cli.help import option_under
from mir.core.types import Array, Shape
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.importing.load import given_size
from mir.runtime.datasets import check_options_apply, split_source
from mir.runtime.input_files import read_inputs
from mir.runtime.media_files import MAX_SAMPLE_RATE, Preprocessing

Command = Callable[..., Any]

_BRACKETED = re.compile(r"\[.*\]|\([^()]*\)")
"""A shape as mir and Python print it. The brackets of `(A+1),(B+1)` belong to its dims."""

PATH = click.Path(path_type=Path, readable=False)
"""Checks nothing: whoever opens the file says best what is wrong with it."""


class NumberRange(click.FloatRange):
    """A FloatRange that refuses NaN, which would pass both its bounds."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


_reading_option = option_under("Reading the model")
_feeding_option = option_under("Inputs to run it on")
_preprocessing_option = option_under("Preparing pictures and sound")

model_argument = click.argument("model", type=PATH)
threads_option = click.option(
    "--threads", type=click.IntRange(min=1), metavar="N", help="Threads to use.  [default: all cores]"
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
picture_option = click.option(
    "-o", "--output", "picture", type=PATH, help="Also draw the result: .svg, .png, .pdf, .dot or .html."
)
against_option = click.option(
    "--against", metavar="ENGINE", help="Compare the interpreter with onnxruntime, litert, ncnn or cpu."
)
tolerance_option = click.option(
    "--tolerance",
    type=NumberRange(min=0),
    metavar="X",
    help="The relative error that still counts as agreeing.",
)


def _parse_shapes(ctx: click.Context, parameter: click.Parameter, texts: Sequence[str]) -> dict[str, Shape]:
    shapes: dict[str, Shape] = {}
    for text in texts:
        name, _, dims = text.rpartition("=")
        if not name:
            raise click.BadParameter(f"'{text}' names no input. Write it as in x=1,3,H,W.")
        if name in shapes:
            raise click.BadParameter(f"'{name}' is given two shapes.")
        dims = dims.strip()
        if _BRACKETED.fullmatch(dims):
            dims = dims[1:-1].removesuffix(",")
        try:
            shapes[name] = tuple(map(given_size, dims.split(","))) if dims else ()
        except MirError as error:
            raise click.BadParameter(f"{error} Put commas between dims, as in x=1,3,H,W.") from None
    return shapes


shape_option = _reading_option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="NAME=1,3,H,W",
    callback=_parse_shapes,
    help="Fix an input's dims with numbers, or free them with names. Repeat it for other inputs.",
)


@dataclass(frozen=True)
class Reading:
    """What `reading_options` gives a command, as its argument `reading`."""

    shapes: dict[str, Shape]
    weights: Path | None
    signature: str | None
    rounding: str | None

    def load(self, model: Path) -> Graph:
        return mir.load(
            model, shapes=self.shapes, weights=self.weights, signature=self.signature, rounding=self.rounding
        )

    def load_second(self, model: Path, first: Graph) -> Graph:
        """The other model of a pair. It takes the given shapes too, under its own names and layout."""
        from mir.debug.compare.inputs import SharedInputs
        from mir.importing.load import load_beside

        graph = load_beside(model, first)
        shapes = {
            theirs.name: _in_layout_of(theirs, self.shapes[ours.name])
            for theirs, ours in (SharedInputs(first, graph).inputs if self.shapes else {}).items()
            if ours.name in self.shapes
        }
        return mir.load(model, shapes=shapes) if shapes else graph


def _in_layout_of(value: Value, shape: Shape) -> Shape:
    """The shape as it is, or with its channels moved, whichever keeps more of the input's fixed dims."""
    moved = [(shape[0], *shape[2:], shape[1]), (shape[0], shape[-1], *shape[1:-1])] if len(shape) > 2 else []
    return max([shape, *moved], key=lambda option: sum(map(operator.eq, option, value.shape or ())))


@dataclass(frozen=True)
class Feeding:
    """What `feeding_options` gives a command, as its argument `feeding`."""

    input_files: tuple[str, ...]
    input_archive: Path | None
    random: bool
    seed: int | None
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    bgr: bool
    crop: float | None
    sample_rate: int | None

    def files(self, graph: Graph) -> list[tuple[Value | None, Path]]:
        """Each file with the input that it is named for. Later ones take precedence."""
        named = [split_source(text, graph) for text in self.input_files]
        archive = [(None, self.input_archive)] if self.input_archive else []
        return [*archive, *((value, Path(place)) for value, place in named)]

    def given(self, graph: Graph) -> dict[str, Array]:
        """The arrays in the user's files; --input takes precedence over --inputs."""
        preprocessing = Preprocessing(self.mean, self.std, self.bgr, self.crop, self.sample_rate)
        files = self.files(graph)
        check_options_apply(preprocessing, [path for _, path in files])
        others = [value for value in graph.inputs if value not in dict(files)]
        feeds: dict[str, Array] = {}
        for value, path in files[self.input_archive is not None :]:
            inputs = [value] if value else others or graph.inputs
            if not (arrays := read_inputs(path, inputs, preprocessing)):
                raise MirError(f"{path}: it has no array for the input '{inputs[0].name}'.")
            if feeds.keys() & arrays.keys():
                raise MirError("--input names the same input twice. Give each one file.")
            feeds |= arrays
        if self.input_archive is not None:
            feeds |= read_inputs(
                self.input_archive, [x for x in others if x.name not in feeds], preprocessing
            )
        return {value.name: feeds[value.name] for value in graph.inputs if value.name in feeds}

    def feeds(self, graph: Graph, *, always_fill: bool = False) -> dict[str, Array]:
        """The given arrays, and random ones for the other inputs if that was asked for."""
        from mir.runtime.samples import random_inputs

        given = self.given(graph)
        if always_fill or self.random or self.seed is not None:
            return random_inputs(graph, seed=self.seed or 0, given=given)
        if graph.inputs and not given:
            needed = ", ".join(f"'{value.name}' of {value.type}" for value in graph.inputs)
            raise MirError(
                f"the model needs {needed}.\nGive --input NAME=FILE.npy, --inputs FILE.npz or --random."
            )
        return given


def bundle_options(
    name: str, bundle: type, *options: Callable[[Command], Command]
) -> Callable[[Command], Command]:
    """A decorator that adds the options to a command, and hands it their values as one dataclass."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def bundled(*positional: Any, **arguments: Any) -> Any:
            values = {field.name: arguments.pop(field.name) for field in dataclasses.fields(bundle)}
            return command(*positional, **arguments, **{name: bundle(**values)})

        decorated: Command = bundled
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


reading_options = bundle_options(
    "reading",
    Reading,
    shape_option,
    _reading_option(
        "--weights", type=PATH, help="The weights of a two-file model, if they are not beside it."
    ),
    _reading_option(
        "--signature", metavar="NAME", help="The TFLite signature to read.  [default: the first]"
    ),
    _reading_option(
        "--rounding",
        type=click.Choice(["litert", "tflite-micro"]),
        help="Round quantized ops as this runtime does.  [default: as the model's format does]",
    ),
)


def parse_numbers(
    ctx: click.Context, parameter: click.Parameter, text: str | None
) -> tuple[float, ...] | None:
    if text is None:
        return None
    try:
        numbers = tuple(map(float, text.strip(" []()").replace(",", " ").split()))
    except ValueError:
        numbers = ()
    if not numbers or not all(map(math.isfinite, numbers)):
        raise click.BadParameter(f"'{text}' is no list of numbers. Write it as in 0.485,0.456,0.406.")
    if parameter.name in ("std", "bake_std") and min(numbers) <= 0:
        raise click.BadParameter("a deviation must be more than 0.")
    return numbers


_PREPROCESSING = (
    _preprocessing_option(
        "--mean",
        callback=parse_numbers,
        metavar="R,G,B",
        help="Subtract this from a picture's pixels, which are 0 to 1, or 0 to 255 if a number exceeds 1.",
    ),
    _preprocessing_option("--std", callback=parse_numbers, metavar="R,G,B", help="Then divide by this."),
    _preprocessing_option(
        "--bgr", is_flag=True, help="First put a picture's channels in the order blue, green, red."
    ),
    _preprocessing_option(
        "--crop",
        type=NumberRange(0, 1, min_open=True),
        metavar="SHARE",
        help="Crop a picture's middle, as with ImageNet's 0.875, instead of stretching it.",
    ),
    _preprocessing_option(
        "--sample-rate",
        type=click.IntRange(1, MAX_SAMPLE_RATE),
        metavar="HZ",
        help="The rate that the model expects. Sound of other than 16 kHz needs it.",
    ),
)

preprocessing_options = bundle_options("preprocessing", Preprocessing, *_PREPROCESSING)

feeding_options = bundle_options(
    "feeding",
    Feeding,
    _feeding_option(
        "--input", "input_files", multiple=True, metavar="NAME=FILE", help="An array, picture or sound."
    ),
    _feeding_option(
        "--inputs", "input_archive", type=PATH, metavar="FILE.npz", help="Inputs by their names."
    ),
    _feeding_option("--random", is_flag=True, help="Make up valid values for the inputs that are not given."),
    _feeding_option(
        "--seed",
        type=click.IntRange(min=0),
        metavar="N",
        help="Seed for --random, which it implies.  [default: 0]",
    ),
    *_PREPROCESSING,
)
