"""What docs/api.md and docs/cli.md offer stays offered: each line of public_surface.txt must still hold.

After adding to the surface, append the new lines that `python -m tests.test_public_surface` prints.
"""

import dataclasses
import inspect
from pathlib import Path

import click

import mir
import mir.backends.onnx
import mir.dot
import mir.quantizer
from mir.base import registry
from mir.cli import main
from mir.core.operation import REQUIRED, Origin, declared_attributes
from mir.debug.compare.report import Comparison, TensorComparison
from mir.debug.diff import Change, Diff
from mir.debug.reduce import Reduction
from mir.graph.states import State
from mir.runtime.executor import Executor
from mir.runtime.stream import Stream
from mir.symbolic.constraints.constraint_set import Constraint

PINNED = Path(__file__).with_name("public_surface.txt")

MEMBERS = {
    mir.Graph: "__init__ inputs outputs operations walk value states constraints input constant add output "
    "subgraph rename replace_all_uses replace_input erase copy verify",
    mir.Value: "name graph dtype shape rank quantization producer uses constant",
    mir.Dim: "symbols evaluate",
    mir.Quantization: "__init__",
    mir.Operation: "__init__ inputs output type_name label attributes subgraphs accept copy_with_inputs",
    mir.ops.Custom: "infer compute decompose",
    mir.rewrite.Pattern: "__init__",
    mir.rewrite.Match: "constant decline",
    mir.rewrite.Rule: "roots priority exact name match_and_rewrite",
    mir.rewrite.Rewriter: "add add_all constant replace replace_all_uses replace_input erase decline "
    "rely_on_sizes",
    mir.rewrite.Report: "fired declined",
    Origin: "op_type name scope",
    Constraint: "condition op",
    Executor: "__call__ run stream",
    Stream: "__call__ reset state profile",
    State: "name initial read update",
    mir.dot.DotDumper: "dump",
    Comparison: "agrees first tensors to_json save_picture",
    TensorComparison: "name reference_name op agrees absolute_error relative_error rms_error cosine module",
    Diff: "changes to_json save_picture",
    Change: "kind before after details",
    Reduction: "graph inputs expected save",
}


def facts_of(name, thing):
    """That it exists, and for a function each parameter with its place and default."""
    yield name
    if inspect.isfunction(thing):
        for place, parameter in enumerate(inspect.signature(thing).parameters.values()):
            position = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else place
            default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
            yield f"{name} {position} {parameter.name}{default}"


def surface():
    for module in (mir, mir.edit, mir.quantizer, mir.rewrite, mir.backends.onnx):
        for name in module.__all__:
            yield from facts_of(f"{module.__name__}.{name}", getattr(module, name))
    for owner, names in MEMBERS.items():
        fields = (
            {field.name for field in dataclasses.fields(owner)} if dataclasses.is_dataclass(owner) else ()
        )
        for name in names.split():
            yield from facts_of(f"{owner.__name__}.{name}", None if name in fields else getattr(owner, name))
    for name in mir.ops.__all__:
        op_class = getattr(mir.ops, name)
        yield f"ops.{name}"
        yield from (
            f"ops.{name} {slot.index} {slot.name}" for slot in op_class.slots if slot.name in vars(op_class)
        )
        for attribute in declared_attributes(op_class).values():
            if attribute.name in inspect.get_annotations(op_class):
                default = (
                    "" if attribute.default is REQUIRED or name == "Foreign" else f"={attribute.default!r}"
                )
                yield f"ops.{name} keyword {attribute.name}{default}"
    for suffix in (".mir", ".onnx", ".tflite", ".svg", ".c"):
        options = list(facts_of(f"save{suffix}", registry.find("writers", suffix)))
        yield from (fact for fact in options if " keyword " in fact and "marks" not in fact)
    context = click.Context(main)
    for name, command in {
        "": main,
        **{n: main.get_command(context, n) for n in main.list_commands(context)},
    }.items():
        flags = (
            flag for option in command.params if isinstance(option, click.Option) for flag in option.opts
        )
        yield from (" ".join(filter(None, ["mir", name, flag])) for flag in ("", *flags))


def test_nothing_that_was_offered_is_gone():
    assert set(PINNED.read_text().splitlines()) - set(surface()) == set()


def test_nothing_is_offered_by_accident():
    assert set(surface()) - set(PINNED.read_text().splitlines()) == set()


if __name__ == "__main__":
    pinned = set(PINNED.read_text().splitlines())
    print(*(fact for fact in surface() if fact not in pinned), sep="\n")
