"""Where a rule may fire: an inexact one only at ops whose results are not sensitive."""

from __future__ import annotations

from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.passes.sensitivity import find_sensitive_values
from mir.rewrite import Rewriter, Rule
from mir.rewrite.rule import RuleIndex


class Policy:
    """Guards the rules of one run of the passes.

    If `strict`, a rounding protects all that it depends on; if not, only the ops since the last trained
    layer. Inexact rules sit out the first round, in which exact ones bring constants and branches to light.
    """

    def __init__(self, graph: Graph, *, strict: bool) -> None:
        self._graph = graph
        self._strict = strict
        self._rounds = 0
        self._is_free: dict[Value, bool] = {}
        self.has_waiting_rules = False
        """Whether an inexact rule met a value that this round's analysis had not seen."""

    def start_round(self) -> None:
        self._rounds += 1
        self.has_waiting_rules = False
        if self._rounds > 1:
            sensitive = find_sensitive_values(self._graph, through_layers=self._strict)
            self._is_free = {
                value: value not in sensitive for op in self._graph.walk() for value in op.outputs
            }

    def guarded(self, rule: Rule, *, is_optional: bool) -> Rule:
        """The rule under this policy. An optional one gives up where an op refuses its replacement."""
        RuleIndex([rule])  # checks its roots
        return _GuardedRule(rule, self, is_optional)

    def apply(self, rule: Rule, op: Operation, rewriter: Rewriter) -> None:
        verdicts = {self._is_free.get(result) for result in op.outputs}
        if not rule.exact and verdicts != {True}:
            self.has_waiting_rules |= None in verdicts
            return
        rule.match_and_rewrite(op, rewriter)
        # An inlined branch, or a user's lowering of a Foreign op, may bring a rounding of its own.
        if (
            rewriter.changed
            and len(verdicts) == 1
            and None not in verdicts
            and op.is_pure
            and not op.subgraphs
        ):
            is_free = verdicts == {True}
            self._is_free.update((value, is_free) for added in rewriter.added for value in added.outputs)


class _GuardedRule(Rule):
    def __init__(self, rule: Rule, policy: Policy, is_optional: bool) -> None:
        self.roots, self.priority, self.name, self.exact = rule.roots, rule.priority, str(rule), rule.exact
        self._rule = rule
        self._policy = policy
        self._is_optional = is_optional

    def match_and_rewrite(self, op: Operation, rewriter: Rewriter) -> None:
        try:
            self._policy.apply(self._rule, op, rewriter)
        except MirError:
            # Each replacement is made whole or not at all, so the graph is sound at this point.
            if not self._is_optional:
                raise
