"""What both kinds of graph file are read into: ops in PIR's vocabulary, over variables named by keys."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

from mir.base.errors import MirError
from mir.base.limits import MAX_NESTING
from mir.core.types import DType


class Variable(NamedTuple):
    """A tensor as the file declares it. A dim of -1 is dynamic."""

    key: str
    dtype: DType | None = None
    dims: tuple[int, ...] | None = None


class Immediate(NamedTuple):
    """An operand that a legacy file holds as an attribute."""

    value: Any


Operand = str | list[str] | Immediate | None
Result = Variable | list[Variable] | None


@dataclass
class OpDesc:
    """One op of the file. It may write a variable that has a value already."""

    op_type: str
    """PIR's name for it."""
    source_type: str
    operands: list[Operand]
    results: list[Result]
    attributes: dict[str, Any] = field(default_factory=dict)
    blocks: list[Block] = field(default_factory=list)
    scope: tuple[str, ...] = ()
    problem: str = ""
    """Why it cannot be lowered, where the file's reader can tell."""

    @property
    def captured(self) -> list[str]:
        return list(dict.fromkeys(key for block in self.blocks for key in block.captured))

    @property
    def reads(self) -> list[str]:
        return [key for key in flattened(self.operands) if isinstance(key, str)] + self.captured

    @property
    def writes(self) -> list[Variable]:
        return list(flattened(self.results))


@dataclass
class Block:
    arguments: list[Variable] = field(default_factory=list)
    ops: list[OpDesc] = field(default_factory=list)
    yields: list[str] = field(default_factory=list)

    @cached_property
    def captured(self) -> list[str]:
        """The keys that it reads from the blocks around it."""
        own = {argument.key for argument in self.arguments}
        outer: list[str] = []
        for desc in self.ops:
            outer += (key for key in desc.reads if key not in own)
            own.update(variable.key for variable in desc.writes)
        outer += (key for key in self.yields if key not in own)
        return list(dict.fromkeys(outer))


@dataclass
class Program:
    """The main block's arguments and yields are the model's inputs and outputs."""

    version: tuple[int, int]
    """Of the Paddle that wrote it, as far as the file tells. Some kernels have changed their results."""
    main: Block = field(default_factory=Block)
    output_names: list[str] = field(default_factory=list)
    parameters: dict[str, Variable] = field(default_factory=dict)
    """By the name that orders the weights file."""
    names: dict[str, str] = field(default_factory=dict)
    """The name of each key that has one."""


def flattened(items: list[Any]) -> Iterator[Any]:
    for item in items:
        if isinstance(item, list):
            yield from item
        elif item is not None:
            yield item


def scope_of(path: str) -> tuple[str, ...]:
    return tuple(part for part in path.split("/") if part)


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise MirError(f"its blocks nest more than {MAX_NESTING} deep, which is the limit.")


def damaged(fault: str) -> NoReturn:
    raise MirError(f"{fault}. Export or download the model again.") from None
