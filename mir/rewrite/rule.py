"""A rule: where it applies, and what it does there."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from mir import ops
from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.rewrite.rewriter import Rewriter

Root = type[Operation] | str
"""An op class, with all its subclasses, or the `op_type` of a Foreign op."""


class Rule:
    """Subclass it and write `match_and_rewrite`, or decorate a function with `rule`."""

    roots: tuple[Root, ...] = ()
    priority: int = 0
    """Of the rules for one op, higher priorities are tried first, and equal ones in the order given."""
    exact: bool = True
    """False if the replacement may round differently. `mir.optimize` then skips it where that matters."""
    name: str = ""
    """For reports and errors. By default, the name of the class."""

    def match_and_rewrite(self, op: Operation, rewriter: Rewriter) -> object:
        """The rule has fired if it replaced or erased something; what it returns is ignored."""
        raise NotImplementedError

    def __str__(self) -> str:
        return self.name or type(self).__name__

    def __repr__(self) -> str:
        return f"<Rule {self}>"


class _FunctionRule(Rule):
    def __init__(
        self, function: Callable[..., object], roots: tuple[Root, ...], priority: int, name: str, exact: bool
    ) -> None:
        self.exact = exact
        self._function = function
        self.roots = roots
        self.priority = priority
        self.name = name or function.__name__
        self.__doc__ = function.__doc__

    def match_and_rewrite(self, op: Operation, rewriter: Rewriter) -> object:
        return self._function(op, rewriter)


def rule(
    *roots: Root, priority: int = 0, name: str = "", exact: bool = True
) -> Callable[[Callable[..., object]], Rule]:
    """Make a Rule of a function `(op, rewriter)`."""
    _check_roots(name or "a rule", roots)
    return lambda function: _FunctionRule(function, roots, priority, name, exact)


class RuleIndex:
    """Finds the rules for an op in constant time."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        if isinstance(rules, Rule):
            raise MirError(f"give the rules as a list, even if '{rules}' is the only one.")
        self._rules = list(rules)
        for each in self._rules:
            if not isinstance(each, Rule):
                raise MirError(f"{each!r} is not a Rule. Make an instance of the class, or use `@rule`.")
            _check_roots(f"rule '{each}'", each.roots)
        self._rules.sort(key=lambda each: -each.priority)
        self._by_kind: dict[tuple[type[Operation], str | None], list[Rule]] = {}

    def rules_for(self, op: Operation) -> list[Rule]:
        op_type = op.op_type if isinstance(op, ops.Foreign) else None
        kind = type(op), op_type
        if kind not in self._by_kind:
            self._by_kind[kind] = [
                each
                for each in self._rules
                if any(
                    root == op_type if isinstance(root, str) else isinstance(op, root) for root in each.roots
                )
            ]
        return self._by_kind[kind]


def _check_roots(owner: str, roots: object) -> None:
    def is_root(root: object) -> bool:
        return isinstance(root, str) or (isinstance(root, type) and issubclass(root, Operation))

    if not isinstance(roots, tuple) or not roots or not all(map(is_root, roots)):
        raise MirError(f"{owner} needs roots: a tuple of op classes or Foreign op types, not {roots!r}.")
