"""The options of `convert` and `quantize` that edit a model first."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path

from mir.base.errors import MirError, located
from mir.cli.help import option_under
from mir.cli.options import bundle_options, parse_numbers
from mir.core.types import Array
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.importing.load import given_size
from mir.runtime.array_files import json_array
from mir.runtime.input_files import cast_for, fitted, read_inputs
from mir.runtime.media_files import Preprocessing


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
        from mir.edit.interface import input_named

        inputs, outputs = ([value.name for value in values] for values in (graph.inputs, graph.outputs))
        for name in set(self.drop) - {*inputs, *outputs}:
            raise MirError(f"--drop names '{name}', which is none of: {', '.join(inputs + outputs)}.")
        if self.add_output or self.output_order or set(self.drop) & set(outputs):
            kept = [name for name in dict.fromkeys([*outputs, *self.add_output]) if name not in self.drop]
            graph = edit.select_outputs(graph, _ordered(kept, self.output_order, "--output-order"))
        if self.fix:
            texts = _assignments(self.fix, "--fix NAME=VALUE", graph)
            graph = edit.fix_inputs(
                graph, {name: _array(text, input_named(graph, name)) for name, text in texts.items()}
            )
        if self.input_order or set(self.drop) & set(inputs):
            kept = [value.name for value in graph.inputs if value.name not in self.drop]
            graph = edit.select_inputs(graph, _ordered(kept, self.input_order, "--input-order"))
        if self.batch is not None:
            with located("--batch"):
                size = given_size(self.batch)
            graph = edit.set_batch(graph, size)
        baked = {
            name.removeprefix("bake_"): given
            for name, given in vars(self).items()
            if name.startswith("bake_") and given
        }
        if baked:
            graph = edit.bake_preprocessing(graph, **baked)
        return edit.rename(graph, _assignments(self.rename, "--rename OLD=NEW", graph))


_option = option_under("Editing the model")

editing_options = bundle_options(
    "editing",
    Editing,
    _option("--batch", metavar="N", help="Change the batch to this size, or free it under this name."),
    _option("--rename", multiple=True, metavar="OLD=NEW", help="Rename an input, output or other tensor."),
    _option("--drop", multiple=True, metavar="NAME", help="Remove an output, or an unused input."),
    _option("--add-output", multiple=True, metavar="NAME", help="Make an inner tensor an output too."),
    _option("--input-order", metavar="NAME,...", help="Put these inputs first, in this order."),
    _option("--output-order", metavar="NAME,...", help="Put these outputs first, in this order."),
    _option("--fix", multiple=True, metavar="NAME=VALUE", help="Fix an input to a number, a list or a file."),
    _option("--bake-uint8", is_flag=True, help="Take the image as bytes, and divide by 255 inside."),
    _option("--bake-nhwc", is_flag=True, help="Take the image with its channels last."),
    _option("--bake-bgr", is_flag=True, help="Take the image with its channels reversed."),
    _option("--bake-mean", callback=parse_numbers, metavar="R,G,B", help="Subtract this inside the model."),
    _option("--bake-std", callback=parse_numbers, metavar="R,G,B", help="Then divide by this."),
    _option("--bake-input", metavar="NAME", help="The image input, where there are several."),
)


def _ordered(names: list[str], order: str | None, option: str) -> list[str]:
    first = [name.strip() for name in order.split(",")] if order else []
    for name in set(first) - set(names):
        raise MirError(f"{option} names '{name}', which is none of: {', '.join(names)}.")
    return first + [name for name in names if name not in first]


def _assignments(texts: tuple[str, ...], usage: str, graph: Graph) -> dict[str, str]:
    """What follows the '=', by tensor. A tensor's name may itself hold a '='."""
    assigned = {}
    for text in texts:
        splits = [(text[:at], text[at + 1 :]) for at, char in enumerate(text) if char == "="]
        if not splits:
            raise MirError(f"'{text}' has no '='. Write {usage}.")
        name, given = next((split for split in splits if graph.has_name(split[0])), splits[0])
        if name in assigned:
            raise MirError(f"{usage} is given twice for '{name}'.")
        assigned[name] = given
    return assigned


def _array(text: str, value: Value) -> Array:
    """What --fix gives an input: JSON, or a file as --input takes it. A single number stays a scalar."""
    path = Path(text)
    try:
        array = json_array(json.loads(text))
    except (ValueError, RecursionError):
        if not os.path.isfile(path) or not (arrays := read_inputs(path, [value], Preprocessing())):
            raise MirError(
                f"--fix gives '{value.name}' {text}, which is no number, list as in [1,2], or input file."
            ) from None
        return arrays[value.name]
    with located("--fix"):
        return fitted(array, value) if array.ndim else cast_for(array, value)
