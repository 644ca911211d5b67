"""mir demo"""

import filecmp
import os
import shutil
from pathlib import Path

import click

import mir
from mir.cli.options import PATH, shape_option
from mir.cli.terminal import echo, heading, table
from mir.core.types import Array, Shape
from mir.demo import MODEL, SAMPLES
from mir.runtime.array_files import read_arrays

_SHADES = " .:+#@"
_USUAL_BATCH = 4


@click.command("demo")
@click.option(
    "-o", "--output", type=PATH, default="digits.svg", show_default=True, help="The picture to write."
)
@shape_option
def command(output: Path, shapes: dict[str, Shape]) -> None:
    """Infer the shapes of a small digit classifier, run it on held-out digits, and draw it.

    The model, which the manual's examples use, is saved beside the picture, unless its name is taken.
    """
    graph = mir.load(MODEL, shapes=shapes)
    (image,) = graph.inputs
    batch = image.dims[0] if isinstance(image.dims[0], int) else _USUAL_BATCH
    samples = read_arrays(SAMPLES)
    images, labels = (samples[name].take(range(batch), axis=0, mode="wrap") for name in ("images", "labels"))
    probabilities = mir.run(graph, {image.name: images})["probabilities"]
    mir.save(graph, output)
    model = _copy_model_to(output.parent)

    echo(f"{MODEL.name} is a small CNN, trained on handwritten digits of 8x8 pixels.")
    heading("Shapes")
    computed = [op for op in graph.operations if not isinstance(op, mir.ops.Constant)]
    table(
        [
            ("input", image.name, image.type),
            *((op.type_name, op.output.name, op.output.type) for op in computed),
        ]
    )
    heading("Predictions")
    shown = list(zip(images, probabilities, labels))[:_USUAL_BATCH]
    table(zip(*(_card(*each) for each in shown)))
    echo(f"\nWrote {output}. The model, which the manual's examples use too, is {model}. Next, try:\n")
    echo(f"  mir info {model}\n  mir convert {model} -o digits.tflite\n  mir dot {model} -o digits.html")


def _copy_model_to(folder: Path) -> Path:
    """The path of the copy, or that of the installed model if another file has its name."""
    copy = folder / MODEL.name
    if not os.path.lexists(copy):
        shutil.copyfile(MODEL, copy)
    return copy if copy.is_file() and filecmp.cmp(copy, MODEL, shallow=False) else MODEL


def _card(image: Array, probabilities: Array, label: Array) -> list[str]:
    """The digit in characters, two a pixel so that it is square, above what the model made of it."""
    rows = ["".join(2 * _SHADES[round(pixel * (len(_SHADES) - 1))] for pixel in row) for row in image[0]]
    return [*rows, f"predicted {probabilities.argmax()} ({probabilities.max():.0%})", f"labelled  {label}"]
