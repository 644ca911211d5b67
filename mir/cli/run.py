"""mir run"""

from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np

import mir
from mir.base.errors import MirError
from mir.cli.classes import best_classes
from mir.cli.options import (
    PATH,
    Feeding,
    Reading,
    feeding_options,
    model_argument,
    reading_options,
    threads_option,
)
from mir.cli.terminal import counted, echo, heading, table
from mir.core.types import Array, TensorType, is_float
from mir.runtime.array_files import write_arrays

_MOST_ELEMENTS_SHOWN = 10


@click.command("run")
@model_argument
@feeding_options
@click.option("-o", "--output", type=PATH, metavar="FILE.npz", help="Save the results under their names.")
@click.option(
    "--tensor",
    "tensors",
    multiple=True,
    metavar="NAME",
    help="Compute this inner tensor instead of the outputs. Repeat it for more.",
)
@click.option(
    "--backend", default="interpreter", metavar="NAME", help="interpreter or cpu.", show_default=True
)
@click.option("--top", type=click.IntRange(min=1), metavar="N", help="List a classifier's N best classes.")
@click.option("--labels", type=PATH, metavar="FILE", help="The classes' names, one a line. Implies --top 5.")
@threads_option
@reading_options
def command(
    model: Path,
    output: Path | None,
    tensors: tuple[str, ...],
    backend: str,
    top: int | None,
    labels: Path | None,
    threads: int | None,
    feeding: Feeding,
    reading: Reading,
) -> None:
    """Run MODEL, and summarise each result."""
    if output is not None and output.suffix.lower() != ".npz":
        raise MirError(f"{output}: results are saved as an .npz file. Give it that suffix.")
    graph = reading.load(model)
    if output is not None and output.resolve() in (path.resolve() for _, path in feeding.files(graph)):
        raise MirError(f"{output} holds the inputs, which the results would replace. Choose another name.")
    feeds = feeding.feeds(graph)
    results = mir.compile(graph, backend, threads=threads)(feeds, tensors or None)
    arrays = dict(pair for name, result in results.items() for pair in _arrays_in(name, result))
    rankings = best_classes(graph, arrays, top or 5, labels) if top or labels else {}
    if output is not None:
        write_arrays(output, arrays)

    echo(f"Ran {model} with the {backend} back end.")
    for title, named in (("Inputs", feeds), ("Results", arrays)):
        heading(title)
        table((name, TensorType(array.dtype, array.shape), _summary(array)) for name, array in named.items())
    for title, rows in rankings.items():
        heading(title)
        table(rows, right=(0, 1))
    if output is not None:
        echo(f"\nWrote {output}")


def _arrays_in(name: str, result: object) -> Iterator[tuple[str, Array]]:
    """A sequence gives its tensors as `name[0]`, `name[1]` and so on; an empty optional gives none."""
    if isinstance(result, list):
        for index, item in enumerate(result):
            yield from _arrays_in(f"{name}[{index}]", item)
    elif result is not None:
        yield name, np.asarray(result)


def _summary(array: Array) -> str:
    style = ".4g" if is_float(array.dtype) or array.dtype.kind == "c" else ""
    if array.size <= _MOST_ELEMENTS_SHOWN:
        return " ".join(format(element, style) for element in array.reshape(-1).tolist())
    what = "magnitude: " if array.dtype.kind == "c" else ""
    array = np.abs(array) if what else array
    finite = array[np.isfinite(array)]
    parts = []
    if finite.size:
        least, greatest = (format(bound.item(), style) for bound in (finite.min(), finite.max()))
        parts.append(f"{what}min {least}, mean {finite.mean(dtype=np.float64):.4g}, max {greatest}")
    for noun, flags in (("NaN", np.isnan(array)), ("infinite value", np.isinf(array))):
        if flags.any():
            parts.append(counted(int(flags.sum()), noun))
    return ", ".join(parts)
