"""The graph: typed at every moment, since each edit runs shape inference on what it touches."""

from __future__ import annotations

import dataclasses
import functools
import heapq
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mir import ops
from mir.base import registry
from mir.base.errors import MirError, located
from mir.core.operation import Operation, Origin
from mir.core.quantization import Quantization
from mir.core.region import Region
from mir.core.types import ShapeLike, TensorType, as_dtype, tensor_type
from mir.core.value import Use, Value
from mir.graph.edit_checks import check_erasable, check_owned, check_placement, check_replacement, expect_kind
from mir.graph.names import NameTable
from mir.graph.order import OperationOrder
from mir.graph.states import State, states_of
from mir.shapes import infer_types
from mir.symbolic.condition import equal
from mir.symbolic.constraints.constraint_set import Constraint, ConstraintSet
from mir.symbolic.dim import Dim, symbol, symbols_in


class Graph(Region):
    """Inputs, operations in execution order, and outputs.

    A subgraph is isolated: what it captures from outside arrives through its inputs.
    Only symbols are shared with the graph around it.
    """

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.metadata: dict[str, str] = {}  # what the author stored with the model, such as class labels
        self.is_subgraph = False
        self.constraint_set = ConstraintSet()
        self.symbol_sources: dict[str, str] = {}  # data-dependent symbol -> label of its op
        self.source_ops: list[Origin] = []  # those of the file that was just read, subgraphs' included
        self._inputs: list[Value] = []
        self._outputs: list[Value] = []
        self._input_symbol_names: set[str] = set()
        self._order = OperationOrder()
        self._names = NameTable()

    # Reading

    # These two are cached, and dropped by any edit to them, so reading them in a loop costs nothing.

    @functools.cached_property
    def inputs(self) -> tuple[Value, ...]:
        return tuple(self._inputs)

    @functools.cached_property
    def outputs(self) -> tuple[Value, ...]:
        return tuple(self._outputs)

    @property
    def operations(self) -> tuple[Operation, ...]:
        """A snapshot, so editing while iterating is safe. An op erased since has `graph` None."""
        return self._order.snapshot()

    @property
    def states(self) -> tuple[State, ...]:
        """What a stream carries from step to step. They are not among the inputs and outputs."""
        return states_of(self)

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        return tuple(self.constraint_set)

    def input_symbols(self) -> dict[str, Dim]:
        """Those in the inputs' shapes, by name."""
        dims = (dim for value in self._inputs for dim in value.shape or ())
        return {name: each for dim in dims for name, each in symbols_in(dim).items()}

    def value(self, name: str) -> Value:
        return self._names.find(name)

    def has_name(self, name: str) -> bool:
        """Whether a file or a person has given this name to a value."""
        return self._names.is_chosen(name)

    def are_compatible(self, a: TensorType, b: TensorType) -> bool:
        """Whether one value could have both types."""
        both_have_dtypes = a.dtype is not None and b.dtype is not None
        if both_have_dtypes and (a.dtype, a.quantization, a.containers) != (
            b.dtype,
            b.quantization,
            b.containers,
        ):
            return False
        if a.shape is None or b.shape is None or a.shape == b.shape:
            return True
        return len(a.shape) == len(b.shape) and not any(
            self.constraint_set.prove(equal(x, y)) is False for x, y in zip(a.shape, b.shape, strict=True)
        )

    def walk(self) -> Iterator[Operation]:
        """Every operation, each followed by those of its subgraphs."""
        for op in self.operations:
            yield op
            for subgraph in op.subgraphs.values():
                yield from subgraph.walk()

    # Building

    def input(
        self,
        name: str,
        dtype: DTypeLike,
        shape: ShapeLike | None,
        *,
        quantization: Quantization | None = None,
    ) -> Value:
        with located(f"input '{name}'"):
            type = dataclasses.replace(tensor_type(dtype, shape), quantization=quantization)
        return self.typed_input(name, type)

    def typed_input(self, name: str | None, type: TensorType) -> Value:
        with located(f"input '{name}'"):
            type.check_quantization()
        value = Value(self, type, None)
        if name is None:
            self._names.generate(value)
        else:
            self._names.assign(value, name)
        self._inputs.append(value)
        vars(self).pop("inputs", None)
        self._input_symbol_names.update(*(dim.symbols for dim in type.shape or () if isinstance(dim, Dim)))
        return value

    def constant(self, array: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        try:
            data = np.asarray(array, None if dtype is None else as_dtype(dtype))
        except (ValueError, OverflowError) as error:
            raise MirError(f"this cannot be a constant: {error}") from None
        op = ops.Constant(data=data.astype(as_dtype(data.dtype), copy=False))
        self.add(op)
        return op.output

    def add(self, op: Operation, *, before: Operation | None = None) -> Any:
        """Append `op`, or insert it before another. Gives its Value, or a tuple of several."""
        check_placement(self, op, before)
        if before is not None:
            self._hoist_constants(op.inputs, before)
        self.add_typed(op, self._infer(op), before=before)
        return op.outputs[0] if len(op.outputs) == 1 else op.outputs

    def add_typed(
        self, op: Operation, types: Sequence[TensorType], *, before: Operation | None = None
    ) -> None:
        """Add an op whose result types were inferred earlier, as when a graph is copied or read back."""
        op.graph = self
        op.outputs = tuple(Value(self, type, op) for type in types)
        for result in op.outputs:
            self._names.generate(result)
        for slot, operand in enumerate(op._inputs):
            operand._uses[Use(op, slot)] = None
        self._order.insert(op, before)

    def output(self, value: Value, name: str | None = None) -> Value:
        """Make `value` the next output. It takes `name`, or an Identity of it does where it cannot."""
        check_owned(self, value)
        if name is not None and name != value.name:
            if not self.can_rename(value):
                value = self.add(ops.Identity(value))
            self.rename(value, name)
        value._output_slots += (len(self._outputs),)
        value.is_named = True
        self._outputs.append(value)
        vars(self).pop("outputs", None)
        return value

    def subgraph(self, name: str = "") -> Graph:
        """An empty graph for a branch or a loop body of this one."""
        graph = Graph(name)
        graph.is_subgraph = True
        graph.symbol_sources = self.symbol_sources
        graph.source_ops = self.source_ops
        return graph

    def fresh_symbol(self, op: Operation, index: int = 0, stem: str = "n") -> Dim:
        """The symbol for an op's `index`th data-dependent size; asking again gives the same one."""
        while len(op.fresh_symbols) <= index:
            number = len(self.symbol_sources) + 1
            while (name := f"{stem}{number}") in self.symbol_sources or name in self._input_symbol_names:
                number += 1
            self.symbol_sources[name] = op.label
            op.fresh_symbols += (name,)
        return symbol(op.fresh_symbols[index], minimum=0)

    # Editing

    def rename(self, value: Value, name: str) -> None:
        check_owned(self, value)
        self._names.assign(value, name)

    def can_rename(self, value: Value) -> bool:
        """Inputs and outputs keep their names: callers rely on them."""
        return value.producer is not None and not value.is_output

    def replace_input(self, op: Operation, slot: int, value: Value) -> None:
        """Point one operand of `op` at another value of the same type."""
        if not 0 <= slot < len(op._inputs):
            op.reject(f"has {len(op._inputs)} operands, and so no slot {slot}.")
        check_replacement(self, op._inputs[slot], value, [op])
        self._move_uses(op._inputs[slot], value, [Use(op, slot)])

    def replace_all_uses(self, old: Value, new: Value) -> None:
        """Let everything that reads `old` read `new`, but for the op that makes `new`.

        `new` inherits the name of `old` if it has none of its own, or if `old` is an output.
        """
        expect_kind(Value, old, new)
        if old is new:
            return
        uses = [use for use in old._uses if use.operation is not new.producer]
        check_replacement(self, old, new, [use.operation for use in uses])
        self._move_uses(old, new, uses)
        if old.is_output:
            self._move_output(old, new)
        elif old.is_named and not new.is_named and self.can_rename(old) and self.can_rename(new):
            self._move_name(old, new)

    def erase(self, op: Operation) -> None:
        """Remove an op whose results nothing uses. Its constraints stay: other dims may rely on them."""
        check_erasable(self, op)
        for slot, operand in enumerate(op._inputs):
            del operand._uses[Use(op, slot)]
        for result in op.outputs:
            self._names.release(result)
        self._order.remove(op)
        op.graph = None

    def erase_if_unused(self, value: Value) -> None:
        """Remove the op that makes `value` if nothing uses it, and then likewise those of its operands."""
        pending = [value]
        while pending:
            if (op := pending.pop().producer) is not None and op.graph is self and not op.is_used:
                self.erase(op)
                pending += op.inputs

    def copy(self) -> Graph:
        """An independent graph that shares only the read-only weights."""
        from mir.graph.copying import copy_graph

        return copy_graph(self)

    def copy_inside(self, outer: Graph) -> Graph:
        """A copy of this subgraph that shares its data-dependent symbols with `outer`."""
        from mir.graph.copying import copy_graph

        return copy_graph(self, outer.symbol_sources)

    def replay(self, target: Graph, input_types: Sequence[TensorType]) -> Graph:
        """Build this graph again inside the empty `target`, inferring everything from other input types."""
        from mir.graph.copying import replay

        return replay(self, target, input_types)

    def verify(self) -> None:
        """Raise a MirError if the graph breaks one of the IR's invariants."""
        from mir.graph.verifier import verify

        verify(self)

    # Python's and Jupyter's protocols

    def __reduce__(self) -> tuple[Any, ...]:
        from mir.graph.copying import flatten, restore

        return restore, (flatten(self),)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{value.name}: {value.type}" for value in values)
            for values in (self._inputs, self._outputs)
        )
        return f"<Graph ({inputs}) -> ({outputs}), {len(self.operations)} operations>"

    def __str__(self) -> str:
        return str(registry.get("printers", "text")(self))

    def _repr_svg_(self) -> str:
        from mir.graph.save import svg_of

        return svg_of(self)

    # Internals

    def _infer(self, op: Operation) -> list[TensorType]:
        with located(op.label):
            return infer_types(self, op)

    def _infer_again(self, stale: Sequence[Operation]) -> None:
        """Carry a refined type downstream, as far as it changes anything."""
        queued = set(stale)
        heap = sorted((op._position, op) for op in queued)
        while heap:
            _, op = heapq.heappop(heap)
            for result, type in zip(op.outputs, self._infer(op), strict=True):
                if result.type.same_knowledge(type):
                    continue
                result.type = type
                for user in {use.operation for use in result._uses} - queued:
                    queued.add(user)
                    heapq.heappush(heap, (user._position, user))

    def _hoist_constants(self, operands: Sequence[Value], user: Operation) -> None:
        """A Constant depends on nothing, so it moves up to wherever it is first needed."""
        for operand in operands:
            if isinstance(op := operand.producer, ops.Constant) and op is not user and not op.precedes(user):
                self._order.remove(op)
                self._order.insert(op, user)

    def _move_uses(self, old: Value, new: Value, uses: list[Use]) -> None:
        """If an op downstream refuses the new value, the graph is left as it was."""
        for use in uses:
            self._hoist_constants([new], use.operation)
        _repoint(uses, old, new)
        became_constant = isinstance(new.producer, ops.Constant) and not isinstance(
            old.producer, ops.Constant
        )
        if became_constant or not old.type.same_knowledge(new.type):
            users, constraints = [use.operation for use in uses], self.constraint_set.copy()
            try:
                self._infer_again(users)
            except MirError:
                _repoint(uses, new, old)
                self.constraint_set = constraints
                self._infer_again(users)
                raise

    def _move_output(self, old: Value, new: Value) -> None:
        if not self.is_subgraph and not self.can_rename(new):
            new = self.add(ops.Identity(new))
        if self.can_rename(new) and old.producer is not None:
            self._move_name(old, new)
        for slot in old._output_slots:
            self._outputs[slot] = new
        vars(self).pop("outputs", None)
        new._output_slots += old._output_slots
        old._output_slots = ()

    def _move_name(self, old: Value, new: Value) -> None:
        name = old.name
        self._names.generate(old)
        self._names.assign(new, name)


def _repoint(uses: list[Use], old: Value, new: Value) -> None:
    for use in uses:
        del old._uses[use]
        new._uses[use] = None
        use.operation._inputs[use.slot] = new


def expect_graph(graph: object) -> None:
    """A path is easily given in its place, or the arguments swapped."""
    if not isinstance(graph, Graph):
        raise MirError(f"expected a Graph, but got a {type(graph).__name__}. `mir.load` gives one.")
