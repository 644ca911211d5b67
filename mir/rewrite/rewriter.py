"""The edits that a rule can make."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

from mir import ops
from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.edit_checks import check_replacement
from mir.graph.graph import Graph
from mir.symbolic.constraints.constraint_set import ConstraintSet


class Declined(Exception):  # noqa: N818  (no error: it ends an attempt)
    """A rule does not apply. The argument says why."""


class Rewriter(Builder):
    """Edits the graph around one root op. New ops go before the root, and take its origin and name.

    Whatever an attempt added and left unused is taken out again, so a rule may give up at any point
    before its first replacement.
    """

    def __init__(self, graph: Graph, root: Operation) -> None:
        super().__init__(graph, before=root, origin=root.origin)
        self.root = root
        self.changed = False
        self.relies_on_sizes = False
        self._touched: list[Operation] = []
        self._orphans: list[Value] = []  # values that lost a use
        self._saved_constraints: ConstraintSet | None = None

    def decline(self, reason: str) -> NoReturn:
        """End the attempt, with the reason for the report."""
        raise Declined(reason)

    def rely_on_sizes(self) -> None:
        """Declare that the rewrite holds only for the present sizes, so `shapes=` may not change them."""
        self.relies_on_sizes = True

    def inferred_ints(self, value: Value) -> list[int] | None:
        """`known_ints`, for a rewrite that builds on them: unless constant, they come from sizes."""
        numbers = self.known_ints(value)
        if numbers is not None and not isinstance(value.producer, ops.Constant):
            self.rely_on_sizes()
        return numbers

    def add_all(self, op: Operation) -> tuple[Value, ...]:
        if self._saved_constraints is None and op.inputs:
            self._saved_constraints = self.graph.constraint_set.copy()
        if op.origin is None and not op.name:
            op.name = self.root.name
        return super().add_all(op)

    def replace(self, op: Operation, results: Value | Operation | Sequence[Value | None]) -> None:
        """Replace each result of `op`, and erase it. None stands for a result that nothing uses.

        An Operation stands for its results, and is added first if it is in no graph.
        """
        if isinstance(results, Operation | Value):
            results = self.results_of(results)
        if len(results) != len(op.outputs):
            op.reject(f"has {len(op.outputs)} results, so {len(results)} values cannot replace them.")
        for old, new in zip(op.outputs, results, strict=True):
            if new is None and old.use_count:
                op.reject(f"needs a replacement for '{old.name}', which is used.")
        self.replace_values(
            [(old, new) for old, new in zip(op.outputs, results, strict=True) if new is not None]
        )
        if op.graph is not None and not op.is_used:
            self.erase(op)

    def results_of(self, made: Value | Operation | Sequence[Value]) -> Sequence[Value]:
        if isinstance(made, Operation):
            return self.add_all(made) if made.graph is None else made.outputs
        return [made] if isinstance(made, Value) else made

    def replace_all_uses(self, old: Value, new: Value) -> None:
        """Let everything that reads `old` read `new`. Ops that become unused go when the rule ends."""
        self.replace_values([(old, new)])

    def replace_values(self, pairs: Sequence[tuple[Value, Value]]) -> None:
        """Several `replace_all_uses`, of which none happens unless all are well typed."""
        for old, new in pairs:
            users = [user for user, _ in old.uses if user is not new.producer]
            check_replacement(self.graph, old, new, users)
        for old, new in pairs:
            if self._is_naming_identity(old, new):
                for user, slot in old.uses:
                    self.replace_input(user, slot, new)
            elif old is not new and old.use_count:
                self._move_uses(old, new)

    def replace_input(self, op: Operation, slot: int, value: Value) -> None:
        """Point one operand of `op` at another value of the same type."""
        old = op._inputs[slot]
        if old is not value:
            self.graph.replace_input(op, slot, value)
            self.changed = True
            self._touched.append(op)
            self._orphans.append(old)

    def erase(self, op: Operation) -> None:
        """Remove an op whose results nothing uses. Its operands' ops follow if nothing else uses them."""
        if op is self.before:
            self.before = op._next
        self.graph.erase(op)
        self.changed = self.changed or op not in self.added
        self._orphans.extend(op.inputs)

    def _is_naming_identity(self, old: Value, new: Value) -> bool:
        """Whether `old` is the very Identity that the graph would add to keep an output's name."""
        return (
            old.is_output
            and isinstance(old.producer, ops.Identity)
            and old.producer.inputs[0] is new
            and not self.graph.is_subgraph
            and not self.graph.can_rename(new)
        )

    def _move_uses(self, old: Value, new: Value) -> None:
        name, was_output, count = old.name, old.is_output, old.use_count
        self._touched.extend(user for user, _ in old.uses)
        self.graph.replace_all_uses(old, new)
        self.changed = self.changed or old.use_count < count
        self._orphans.append(old)
        if new.producer is not None:
            self._touched.append(new.producer)
        if was_output and new.name != name and self.graph.has_name(name):
            identity = self.graph.value(name).producer
            if isinstance(identity, ops.Identity) and identity is not old.producer:
                identity.name, identity.origin = self.root.name, self.origin
                self._touched.append(identity)

    def _finish(self) -> list[Operation]:
        """Clear away what is unused, and give the ops at which a rule may newly apply."""
        if not self.changed:
            self._roll_back()
            return []
        self._orphans.extend(result for op in self.added for result in op.outputs)
        while self._orphans:
            value = self._orphans.pop()
            producer = value.producer
            if producer is not None and producer.graph is not None:
                if not producer.is_used:
                    self.erase(producer)
                    continue
                self._touched.append(producer)
            if value.use_count == 1:  # many rules wait for a value's last user
                self._touched.extend(user for user, _ in value.uses)
        return [op for op in (*self.added, *self._touched) if op.graph is not None]

    def _roll_back(self) -> None:
        for op in reversed(self.added):
            if op.graph is not None:
                if op.is_used:
                    raise MirError(
                        "the graph was edited behind the rewriter's back. Use the rewriter's methods."
                    )
                self.graph.erase(op)
        # An abandoned op must not narrow the sizes that the graph accepts.
        saved = self._saved_constraints
        if saved is not None and self.graph.constraint_set.has_changed_since(saved):
            self.graph.constraint_set = saved
        self._saved_constraints = None
