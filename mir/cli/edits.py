"""The options of `convert` and `quantize` that edit a model first."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from mir.base.errors import MirError
from mir.cli.options import bundle_options
from mir.graph.graph import Graph


def _numbers(context: click.Context, option: click.Parameter, text: str | None) -> tuple[float, ...] | None:
    try:
        return None if text is None else tuple(map(float, text.split(",")))
    except ValueError:
        raise click.BadParameter("give one number, or one for each channel, as in 0.5,0.4,0.3.") from None


@dataclass(frozen=True)
class Editing:
    """What `editing_options` gives a command, as its argument `editing`."""

    fix: tuple[str, ...]
    add_output: tuple[str, ...]
    drop: tuple[str, ...]
    input_order: str | None
    output_order: str | None
    batch: str | None
    bake_uint8: bool
    bake_nhwc: bool
    bake_bgr: bool
    bake_mean: tuple[float, ...] | None
    bake_std: tuple[float, ...] | None
    bake_input: str | None
    rename: tuple[str, ...]

    def apply(self, graph: Graph) -> Graph:
        """Renaming comes last, so that every option speaks of the file's own names."""
        if not any(vars(self).values()):
            return graph
        from mir import edit

        inputs, outputs = ([value.name for value in values] for values in (graph.inputs, graph.outputs))
        for name in set(self.drop) - {*inputs, *outputs}:
            raise MirError(f"--drop names '{name}', which is none of: {', '.join(inputs + outputs)}.")
        if self.add_output or self.output_order or set(self.drop) & set(outputs):
            kept = [name for name in dict.fromkeys([*outputs, *self.add_output]) if name not in self.drop]
            graph = edit.select_outputs(graph, _ordered(kept, self.output_order, "--output-order"))
        if self.fix:
            values = _assignments(self.fix, "--fix NAME=VALUE", graph)
            graph = edit.fix_inputs(graph, {name: _value(text) for name, text in values})
        if self.input_order or set(self.drop) & set(inputs):
            kept = [value.name for value in graph.inputs if value.name not in self.drop]
            graph = edit.select_inputs(graph, _ordered(kept, self.input_order, "--input-order"))
        if self.batch is not None:
            graph = edit.set_batch(
                graph, int(self.batch) if self.batch.lstrip("-").isdecimal() else self.batch
            )
        baked = {name[5:]: given for name, given in vars(self).items() if name.startswith("bake_") and given}
        if baked:
            graph = edit.bake_preprocessing(graph, **baked)
        return edit.rename(graph, dict(_assignments(self.rename, "--rename OLD=NEW", graph)))


editing_options = bundle_options(
    "editing",
    Editing,
    click.option("--batch", metavar="N", help="Change the batch to this size, or free it under this name."),
    click.option(
        "--rename", multiple=True, metavar="OLD=NEW", help="Rename an input, output or other tensor."
    ),
    click.option("--drop", multiple=True, metavar="NAME", help="Remove an output, or an unused input."),
    click.option("--add-output", multiple=True, metavar="NAME", help="Make an inner tensor an output too."),
    click.option("--input-order", metavar="NAME,...", help="Put these inputs first, in this order."),
    click.option("--output-order", metavar="NAME,...", help="Put these outputs first, in this order."),
    click.option(
        "--fix", multiple=True, metavar="NAME=VALUE", help="Fix an input to a number, list or .npy."
    ),
    click.option("--bake-uint8", is_flag=True, help="Take the image as bytes, and divide by 255 inside."),
    click.option("--bake-nhwc", is_flag=True, help="Take the image with its channels last."),
    click.option("--bake-bgr", is_flag=True, help="Take the image with its channels reversed."),
    click.option("--bake-mean", callback=_numbers, metavar="R,G,B", help="Subtract this inside the model."),
    click.option("--bake-std", callback=_numbers, metavar="R,G,B", help="Then divide by this."),
    click.option("--bake-input", metavar="NAME", help="The image input, where there are several."),
)


def _ordered(names: list[str], order: str | None, option: str) -> list[str]:
    first = [name.strip() for name in order.split(",")] if order else []
    for name in set(first) - set(names):
        raise MirError(f"{option} names '{name}', which is none of: {', '.join(names)}.")
    return first + [name for name in names if name not in first]


def _assignments(texts: tuple[str, ...], usage: str, graph: Graph) -> Iterator[tuple[str, str]]:
    """A tensor's name may itself hold a '='."""
    for text in texts:
        splits = [(text[:at], text[at + 1 :]) for at, char in enumerate(text) if char == "="]
        if not splits:
            raise MirError(f"'{text}' has no '='. Write {usage}.")
        yield next((split for split in splits if graph.has_name(split[0])), splits[0])


def _value(text: str) -> Any:
    from mir.runtime.array_files import read_array

    try:
        return json.loads(text)
    except ValueError:
        return read_array(Path(text))
