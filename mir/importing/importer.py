"""The loop that every reader runs for each op: try its rule, check the results, else keep it as Foreign."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from mir import ops
from mir.base.errors import MirError, UnknownTypeError, located
from mir.core.operation import Operation
from mir.core.types import TensorType, as_shape
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.dead_code import erase_unused
from mir.graph.graph import Graph
from mir.importing.attributes import UnsupportedError
from mir.importing.node import Declared, Node, Output

SomeBuilder = TypeVar("SomeBuilder", bound=Builder)
SomeNode = TypeVar("SomeNode", bound=Node)
SomeRule = TypeVar("SomeRule", bound=Callable[..., Any])

Lowered = Operation | Value | Sequence[Any]
"""An op that is yet to be added, or the node's results; None for one that the rule does not give."""


class Rules(dict[str, Callable[[SomeBuilder, SomeNode], Any]]):
    """A format's rules by op type. A rule is `rule(builder, node) -> Lowered`."""

    def lowers(self, *op_types: str) -> Callable[[SomeRule], SomeRule]:
        def register(rule: SomeRule) -> SomeRule:
            self.update(dict.fromkeys(op_types, rule))
            return rule

        return register


class Importer(Generic[SomeBuilder, SomeNode]):
    """Adds a file's nodes to one graph. A format overrides only the steps in which it differs."""

    declarations_bind = False
    """Whether the format's runtime goes by the types in the file, so that ours must agree with them."""

    def __init__(
        self, builder: SomeBuilder, rules: Rules[SomeBuilder, SomeNode], *, is_resized: bool = False
    ) -> None:
        self.builder = builder
        self.rules = rules
        self.is_resized = is_resized
        """Whether the user set an input's shape, which makes the sizes in the file stale."""

    def add(self, node: SomeNode) -> list[Any]:
        """What each of the node's outputs became, under its name; None for one that is left out."""
        outer, self.builder.origin = self.builder.origin, node.origin
        self.builder.graph.source_ops.append(node.origin)
        try:
            with located(node.label):
                try:
                    with self.builder.attempt():
                        results = self.results_of(node)
                except MirError as error:
                    self.builder.origin = node.origin
                    results = self.keep(node, error)
                return [
                    self.named(result, output) if output and isinstance(result, Value) else result
                    for result, output in zip(results, node.outputs, strict=True)
                ]
        finally:
            self.builder.origin = outer

    def results_of(self, node: SomeNode) -> list[Any]:
        """Lower the node, and hold what that gives against what the file lists."""
        try:
            lowered = self.lower(node)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise self.malformed(error) from error
        if isinstance(lowered, Operation):
            lowered = self.builder.add_all(lowered)
        given = list(lowered) if type(lowered) in (list, tuple) else [lowered]
        node.check_all_read()
        results = []
        for index, output in enumerate(node.outputs):
            result = given[index] if output and index < len(given) else None
            if result is None and node.wants(index):
                raise UnsupportedError(f"its output {index} is not supported")
            if output and isinstance(result, Value):
                result = self.as_declared(result, output)
                self._check_declaration(result, output.declared)
            results.append(result)
        return results

    # The steps that a format may override

    def lower(self, node: SomeNode) -> Any:
        if node.op_type not in self.rules:
            raise UnsupportedError("mir does not know this op")
        return self.rules[node.op_type](self.builder, node)

    def malformed(self, error: Exception) -> MirError:
        """The error for a rule that tripped over what the file gave it."""
        return MirError(
            f"its operands and attributes do not fit together ({type(error).__name__}: {error}). "
            "Export the model again."
        )

    def as_declared(self, result: Value, output: Output) -> Value:
        """Adapt a result to the format's conventions, such as int32 positions."""
        return result

    def keep(self, node: SomeNode, error: MirError) -> list[Any]:
        """The results of a Foreign op, if the node is sound but mir cannot express it."""
        if not isinstance(error, UnsupportedError | UnknownTypeError):
            raise error
        return self.add_foreign(self.foreign(node, str(error).rstrip(".")), node.outputs)

    def foreign(self, node: SomeNode, reason: str) -> ops.Foreign:
        operands = [node[index] for index in range(len(node.inputs)) if node.has(index)]
        properties = dict(node.attributes.values)
        return ops.Foreign(*operands, op_type=node.origin.op_type, properties=properties, reason=reason)

    def add_foreign(self, op: ops.Foreign, outputs: Sequence[Output | None]) -> list[Any]:
        op.name = op.name or (self.builder.origin.name if self.builder.origin else "")
        op.result_types = tuple(self.foreign_type(op, output) for output in outputs if output)
        results = iter(self.builder.add_all(op))
        return [output and next(results) for output in outputs]

    def foreign_type(self, op: ops.Foreign, output: Output) -> TensorType:
        """What the file declares, with a new symbol for each size that is open or stale."""
        dtype, dims, quantization = output.declared
        if dims is None:
            return TensorType(dtype, None, quantization)
        shape = as_shape(
            self.builder.graph.fresh_symbol(op, len(op.fresh_symbols))
            if dim is None or (self.is_resized and isinstance(dim, int))
            else dim
            for dim in dims
        )
        return TensorType(dtype, shape, quantization)

    def named(self, result: Value, output: Output) -> Value:
        """A subgraph that is inlined twice keeps its names the first time only."""
        is_free = output.name and not self.builder.graph.has_name(output.name)
        return self.builder.named(result, output.name) if output.name and is_free else result

    def _check_declaration(self, result: Value, declared: Declared) -> None:
        """A result unlike the framework's own means that this use of the op was not understood."""
        if not self.declarations_bind:
            return
        differs = result.dtype is not None and declared.dtype is not None and result.dtype != declared.dtype
        if result.shape is not None and declared.dims is not None:
            sizes = () if self.is_resized else zip(result.shape, declared.dims)
            differs |= len(result.shape) != len(declared.dims)
            differs |= any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in sizes)
        if differs:
            raise UnsupportedError(f"the file declares a result of {declared}, but mir infers {result.type}")


def remove_unused(graph: Graph, keeps: Callable[[Operation], bool] = lambda op: False) -> None:
    """Erase what rules made in vain, such as operands that became attributes. Foreign ops stay."""
    erase_unused(graph, lambda op: isinstance(op, ops.Foreign) or keeps(op))
