"""One node of an exported graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from mir.core.operation import Origin
from mir.importing.importer import Rules
from mir.importing.node import Node, Output

from .file.program import Json, Name, decode, names_in
from .ops import TorchBuilder

if TYPE_CHECKING:
    from .importer import ProgramImporter

_PYTHON_MODULES = ("_operator", "builtins", "math", "torch")


class ProgramNode(Node):
    """Its arguments are bound by name to a function's parameters, which refuses those that it lacks."""

    def __init__(self, importer: ProgramImporter, source: Json) -> None:
        self.importer = importer
        self.arguments: list[Json] = source["inputs"]
        self.results = list(names_in(source["outputs"]))
        target = source["target"]
        if target == "torch.ops.higher_order.with_effects":  # a token, which only orders it, then the op
            target, self.arguments = decode(self.arguments[1]["arg"]), self.arguments[2:]
            for token in self.results[:1]:
                importer.defined[token.text] = None
            self.results = self.results[1:]
        self.namespace, self.function, self.overload = _split_target(target)
        self.is_in_place = _is_in_place(self.function)
        self.after: Callable[[], None] = lambda: None
        """What a rule leaves to be done to PyTorch's memory, once its results have been accepted."""

        name = source.get("name") or (self.results[0].text if self.results else "")
        origin = Origin(
            target.removeprefix("torch.ops."), importer.prefix + name, _scope(source) or importer.scope
        )
        outputs = [
            Output(importer.prefix + each.text, importer.declared(each), importer.is_used(each))
            for each in self.results
        ]
        super().__init__(f"{self.namespace}.{self.function}", origin, (), {}, outputs)

    def positional(self) -> list[Any]:
        """Each argument as a Tensor, a number, a subgraph or a list of those."""
        return [self.importer.look_up(decode(each["arg"])) for each in self.arguments]

    def operand_names(self, is_wanted: Callable[[Json], bool] = lambda argument: True) -> list[Name]:
        return list(names_in([each["arg"] for each in self.arguments if is_wanted(each)]))


RULES = Rules[TorchBuilder, ProgramNode]()


def _split_target(target: str) -> tuple[str, str, str]:
    """Namespace, function and overload."""
    parts = target.removeprefix("torch.ops.").split(".")
    if target.startswith("torch.ops."):
        return parts[0], parts[1], parts[2] if len(parts) > 2 else "default"
    return "python" if parts[0] in _PYTHON_MODULES else parts[0], parts[-1], "default"


def _is_in_place(function: str) -> bool:
    if function.endswith("__"):
        return function.startswith("__i") and function != "__invert__"
    return function.endswith("_")


def _scope(node: Json) -> tuple[str, ...]:
    """The path of the innermost module. The stack is `key,path,class` for each, joined by semicolons."""
    innermost = node.get("metadata", {}).get("nn_module_stack", "").rsplit(";", 1)[-1].split(",")
    path = innermost[1] if len(innermost) > 2 else ""
    return tuple(path.split(".")) if path and not path.startswith("_empty_nn_module_stack") else ()
