"""Adds the nodes of an exported graph, and follows what each of its names stands for."""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from mir import ops
from mir.base.errors import LimitError, MirError, UnknownTypeError, located
from mir.base.limits import MAX_NESTING, check_operation_count
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError
from mir.importing.node import Declared

from .aliasing import VIEWS, Derivation, Tensor
from .file.program import Json, Name, Program, decode, dtype_of, flattened, names_in
from .node import RULES, ProgramNode
from .ops import TorchBuilder
from .ops.base_importer import TorchImporter
from .ops.values import as_property, tensors_in
from .rules import ASSERTIONS
from .symbols import Symbols

_BY_KEYWORD = 2
_NUMBER_DTYPES = {"int": np.int64, "float": np.float64, "bool": np.bool_}


class ProgramImporter(TorchImporter[ProgramNode]):
    """For one of the program's graphs. Each of its names stands for a Tensor or for a number."""

    def __init__(self, builder: TorchBuilder, program: Program, symbols: Symbols, source: Json) -> None:
        check_operation_count(len(source["nodes"]))
        super().__init__(builder, RULES)
        self.program = program
        self.symbols = symbols
        self.source = source
        self.prefix = ""  # keeps an inlined graph's names apart
        self.scope: tuple[str, ...] = ()
        self.depth = 0
        self.is_autocast = False
        self.defined: dict[str, Any] = {}
        arguments = [each["arg"] for node in source["nodes"] for each in node["inputs"]]
        self._used = {name.text for name in names_in(arguments + source["outputs"])}

    def run(self) -> None:
        for source in self.source["nodes"]:
            node = ProgramNode(self, source)
            with located(node.label):
                # Views that a write left stale are made anew here, where a failed rule cannot take them back.
                outer, self.builder.origin = self.builder.origin, node.origin
                for name in node.operand_names():
                    if isinstance(tensor := self.look_up(name), Tensor) and node.function not in ASSERTIONS:
                        tensor.read()
                for name, result in zip(node.results, self.add(node)):
                    self._define(name, result)
                node.after()
                self.builder.origin = outer

    def call(
        self, graph: Json, operands: Sequence[Any], b: TorchBuilder, is_autocast: bool | None = None
    ) -> list[Any]:
        """Add one of this graph's subgraphs through `b`, and give what its outputs stand for."""
        inner = ProgramImporter(b, self.program, self.symbols, graph["graph"])
        inner.prefix = f"{self.prefix}{graph['name']}/"
        inner.scope = b.origin.scope if b.origin else ()
        inner.is_autocast = self.is_autocast if is_autocast is None else is_autocast
        inner.depth = self.depth + 1
        if inner.depth > MAX_NESTING:
            raise LimitError(f"subgraphs are nested more than {MAX_NESTING} deep.")
        for parameter, operand in zip(map(decode, inner.source["inputs"]), operands, strict=True):
            if isinstance(parameter, Name):
                inner.defined[parameter.text] = operand
        inner.run()
        return [inner.look_up(output) for output in flattened(map(decode, inner.source["outputs"]))]

    # Names

    def look_up(self, argument: Any) -> Any:
        if isinstance(argument, list):
            return [self.look_up(item) for item in argument]
        if not isinstance(argument, Name):
            return argument
        if argument.text not in self.defined:
            raise MirError(
                f"'{argument.text}' is used, but nothing before defines it. Export the model again."
            )
        return self.defined[argument.text]

    def read(self, argument: Any) -> Any:
        """The current values of tensors, alone or in a list; anything else as it is."""
        if isinstance(argument, list):
            return [self.read(item) for item in argument]
        return argument.read() if isinstance(argument, Tensor) else argument

    def is_used(self, name: Name) -> bool:
        return name.text in self._used

    def stored(self, name: Any) -> Json:
        meta: Json = self.source["tensor_values"][name.text]
        return meta

    def declared(self, name: Name) -> Declared:
        for kind, dtype in _NUMBER_DTYPES.items():
            if not name.is_tensor and name.text in self.source.get(f"sym_{kind}_values", {}):
                return Declared(np.dtype(dtype), ())
        if name.text in self.source["tensor_values"]:
            with contextlib.suppress(UnsupportedError):  # no rule gives such a dtype
                return Declared(
                    dtype_of(self.stored(name)["dtype"]), self.symbols.dims(self.stored(name)["sizes"])
                )
        return Declared()

    def share(self, name: Name, parent: Tensor, view: Derivation | None) -> None:
        self.defined[name.text].share(parent, view)
        if view is None:
            parent.storage.untracked = f"'{name.text}' may share, in a way that mir cannot follow"

    def _define(self, name: Name, result: Any) -> None:
        if name.is_tensor and result is not None and not isinstance(result, Tensor):  # as inlining gives
            result = Tensor(result)
        elif isinstance(result, Value):
            self.builder.numbers.add(result)
        self.defined[name.text] = result

    # The steps of the loop

    def lower(self, node: ProgramNode) -> Any:
        if node.op_type not in self.rules:
            remedy = ". `run_decompositions()` may replace it" if node.namespace == "aten" else ""
            raise UnsupportedError(f"mir has no lowering for it{remedy}")
        return super().lower(node)

    def keep(self, node: ProgramNode, error: MirError) -> list[Any]:
        # PyTorch has run this call at these sizes, so a shape rule that objects shows a gap in the lowering.
        is_sound = node.namespace == "aten" and not self.symbols.are_given
        if is_sound and not isinstance(error, LimitError | UnknownTypeError):
            error = UnsupportedError(str(error))
        results = super().keep(node, error)
        node.after = functools.partial(self._follow_memory, node, str(error).rstrip("."))
        return results

    def foreign(self, node: ProgramNode, reason: str) -> ops.Foreign:
        operands, properties = [], {}
        for position, each in enumerate(node.arguments):
            contents = [self.read(self.look_up(name)) for name in names_in(each["arg"])]
            operands += [value for content in contents for value in tensors_in(self.builder, content)]
            if not contents:
                with contextlib.suppress(UnsupportedError):
                    properties[each["name"] or str(position)] = as_property(decode(each["arg"]))
        return ops.Foreign(*operands, op_type=node.origin.op_type, properties=properties, reason=reason)

    # Writes by Foreign ops

    def _follow_memory(self, node: ProgramNode, reason: str) -> None:
        """What a Foreign op may have written must depend on one, or a run would pass it over."""
        b, written = self.builder, self._written_by(node)

        def overwritten(x: Value) -> Value:
            why = f"{node.label} may write to '{x.name}', and {reason}"
            return b.add(ops.Foreign(x, op_type="overwritten", result_types=(x.type,), reason=why))

        first = self._tensors(node.operand_names(lambda each: each is node.arguments[0]))
        if node.function in VIEWS and first:
            for index, name in enumerate(node.results):
                self.share(name, first[index % len(first)], None)
        if len(written) == len(node.results) == 1 and node.is_in_place and node.namespace == "aten":
            result = node.results[0].text
            with contextlib.suppress(MirError, AttributeError), b.attempt():
                written[0].commit(written[0].written(b, self.defined[result].read()))
                self.defined[result] = written.pop()
        for tensor in written:
            tensor.storage.invalidate(overwritten)

    def _written_by(self, node: ProgramNode) -> list[Tensor]:
        if self.program.is_functional:
            return []
        schema = self.program.written_arguments.get(node.origin.op_type)
        if node.namespace == "aten":
            # Only `out` and its like are passed by keyword. Norms update statistics without saying so.
            names = node.operand_names(
                lambda each: (
                    (node.is_in_place and each is node.arguments[0])
                    or each.get("kind") == _BY_KEYWORD
                    or each["name"].startswith("running_")
                )
            )
        elif schema is not None:
            names = node.operand_names(lambda each: each["name"] in schema)
        elif self._all_outputs_need(node):  # so nothing runs until the op has been lowered
            names = []
        else:
            names = [name for name in node.operand_names() if name.text not in self._parameters]
        return self._tensors(names)

    def _tensors(self, names: Sequence[Name]) -> list[Tensor]:
        return [x for x in map(self.look_up, names) if isinstance(x, Tensor)]

    def _all_outputs_need(self, node: ProgramNode) -> bool:
        outputs = set(names_in(self.source["outputs"]))
        reached = set().union(*(self._outputs_reached[name] for name in node.results))
        return self.depth == 0 and reached == outputs

    @functools.cached_property
    def _outputs_reached(self) -> dict[Name, set[Name]]:
        """For each name, the graph's outputs that are computed from it."""
        reached = defaultdict(set, {name: {name} for name in names_in(self.source["outputs"])})
        for source in reversed(self.source["nodes"]):
            outputs = set().union(*(reached[name] for name in names_in(source["outputs"])))
            for name in names_in([each["arg"] for each in source["inputs"]]):
                reached[name] |= outputs
        return reached

    @functools.cached_property
    def _parameters(self) -> set[str]:
        specs = self.program.model["graph_module"]["signature"]["input_specs"]
        return {spec["parameter"]["arg"]["name"] for spec in specs if "parameter" in spec}
