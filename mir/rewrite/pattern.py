"""Rules written in the text form."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from mir.base.errors import MirError, located
from mir.core.operation import Operation
from mir.core.value import Value
from mir.core.weights import LazyArray
from mir.graph.edit_checks import check_replacement
from mir.rewrite.matching import Captures, Search
from mir.rewrite.pattern_text import MatchText, ReplacementText
from mir.rewrite.rewriter import Declined, Rewriter
from mir.rewrite.rule import Rule
from mir.symbolic.dim import Dim
from mir.text.statements import as_values, check_result_count, make_operation, map_leaves
from mir.text.syntax import Name


class Match:
    """What a pattern captured: `match.x`, or `match["x"]`, is what `%x` stands for."""

    def __init__(self, captures: Captures) -> None:
        self._captures = captures

    def __getitem__(self, name: str) -> Any:
        if name not in self._captures:
            raise MirError(f"nothing is captured as %{name}. There are: {', '.join(self._names())}.")
        return self._captures[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def constant(self, name: str) -> Any:
        """A captured operand as a Python number or a tuple. There is no match if it is not constant."""
        value = self[name]
        if not isinstance(value, Value):
            return value
        if value.constant is None or value.quantization is not None:
            self.decline(f"%{name} is '{value.name}', which is not a plain constant")
        return _as_tuples(value.constant.tolist())

    def decline(self, reason: str) -> NoReturn:
        raise Declined(reason)

    def _names(self) -> list[str]:
        return [name for name in self._captures if name.isprintable()]


Replacer = Callable[[Match, Rewriter], Value | Operation | Sequence[Value]]


class Pattern(Rule):
    """Replaces the ops that `match` describes with those of `replacement`.

    `guard(match)` can refuse a match. `compute(match)` gives more captures for the replacement, which is
    text, or a function `(match, rewriter)` that gives the new results.
    """

    def __init__(
        self,
        match: str,
        replacement: str | Replacer,
        *,
        guard: Callable[[Match], object] | None = None,
        compute: Callable[[Match], Mapping[str, Any]] | None = None,
        priority: int = 0,
        name: str = "",
        exact: bool = True,
    ) -> None:
        title = f"pattern '{name}'" if name else "a pattern"
        for role, function in (("guard", guard), ("compute", compute)):
            if function is not None and not callable(function):
                raise MirError(f"the {role} of {title} must be a function. Text is never evaluated.")
        with located(f"the match of {title}"):
            self._match = MatchText(match)
        with located(f"the replacement of {title}"):
            self._replacement = (
                replacement
                if callable(replacement)
                else ReplacementText(replacement, self._match, is_computed=compute is not None)
            )
        self._guard = guard
        self._compute = compute
        self.roots = (self._match.plan[0].kind,)
        self.priority = priority
        self.exact = exact
        self.name = name or self._match.summary

    def match_and_rewrite(self, op: Operation, rewriter: Rewriter) -> None:
        search = Search(self._match.plan, op)
        refusal = None
        for captures, matched in search.matches():
            try:
                pairs = self._prepare(captures, matched, rewriter)
            except Declined as declined:
                rewriter._roll_back()
                refusal = refusal or declined
            else:
                _swap_in(pairs, matched, rewriter)
                return
        raise refusal or Declined(search.obstacle)

    def _prepare(
        self, captures: Captures, matched: list[Operation], rewriter: Rewriter
    ) -> list[tuple[Value, Value]]:
        """Check one match, and add its replacement. Gives each old result with its new one."""
        old = [captures[name.text] for name in self._match.returned]
        leaves = [captures[name] for name in self._match.leaves]
        outside = _outside_users(matched, old, leaves)
        match = Match(captures)
        if self._guard is not None and not self._guard(match):
            rewriter.decline("the guard refused it")
        if self._compute is not None:
            match = Match({**captures, **self._compute(match)})
        # The replacement goes as late as it can: its operands may be made anywhere above the matched ops.
        last = max(matched, key=lambda op: op._position)
        rewriter.before = min([last, *outside], key=lambda op: op._position)
        for value in leaves:
            if value.producer is not None and not value.producer.precedes(rewriter.before):
                rewriter.decline(f"'{value.name}' is made after {rewriter.before.label} reads a result")
        if isinstance(self._replacement, ReplacementText):
            new = _build(self._replacement, match, rewriter)
        else:
            new = rewriter.results_of(self._replacement(match, rewriter))
        if len(new) != len(old):
            raise MirError(f"the match returns {len(old)} values, but the replacement {len(new)}.")
        for before, after in zip(old, new, strict=True):
            check_replacement(rewriter.graph, before, after, [])
        return list(zip(old, new, strict=True))


def _outside_users(matched: list[Operation], returned: list[Value], leaves: list[Value]) -> list[Operation]:
    """The readers of the returned values. Declines if any other result would have to stay."""
    users: list[Operation] = []
    for op in matched:
        for result in op.outputs:
            if op.inputs and result in leaves:
                raise Declined(f"'{result.name}' is both inside the match and one of its operands")
            if result not in returned and not op.inputs:
                continue  # a constant costs nothing, and may stay for its other users
            outside = [user for user, _ in result.uses if user not in matched]
            if result in returned:
                users += outside
            elif outside or result.is_output:
                raise Declined(f"'{result.name}' is used outside the match")
    return users


def _swap_in(pairs: list[tuple[Value, Value]], matched: list[Operation], rewriter: Rewriter) -> None:
    # Last op first, so that a result has only readers outside the match left when it is replaced.
    for op in sorted(set(matched), key=lambda op: -op._position):
        own = [(old, new) for old, new in pairs if old.producer is op]
        rewriter.replace_values(own)
        if not op.is_used:
            rewriter.erase(op)


def _build(text: ReplacementText, match: Match, rewriter: Rewriter) -> Sequence[Value]:
    made: dict[str, Value] = {}

    def operand(each: Any) -> Any:
        if not isinstance(each, Name):
            return each
        captured = made[each.text] if each.text in made else match[each.text]
        if isinstance(captured, Dim):
            rewriter.decline(f"{each} is {captured}, which is not constant")
        if isinstance(captured, Value | int | float | np.ndarray | LazyArray):
            return captured
        return np.asarray(captured)

    def attribute(leaf: Any) -> Any:
        if not isinstance(leaf, Name):
            return leaf
        if isinstance(captured := match.constant(leaf.text), Dim):
            rewriter.decline(f"{leaf} is {captured}, which is not constant")
        return captured

    for statement in text.statements:
        operands = [operand(each) for each in statement.operands]
        attributes = map_leaves(statement.attributes, attribute)
        op = make_operation(statement, as_values(rewriter, operands), attributes)
        rewriter.add_all(op)
        check_result_count(statement, op)
        made.update((name.text, result) for name, result in zip(statement.results, op.outputs, strict=True))
    return as_values(rewriter, [operand(name) for name in text.returned])


def _as_tuples(items: Any) -> Any:
    return tuple(map(_as_tuples, items)) if isinstance(items, list) else items
