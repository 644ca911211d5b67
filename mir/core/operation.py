"""The base of the operation hierarchy. Everything generic derives from a class's declaration."""

from __future__ import annotations

import dataclasses
import typing
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn, Self

from mir.base.errors import MirError, shortened
from mir.core.attributes import Converter, converter_for, hashable, mentions_axis
from mir.core.operands import Operand, Operands, Role, Slot
from mir.core.quantization import Arithmetic, Quantization
from mir.core.region import Region
from mir.core.traits import Traits
from mir.core.types import Array
from mir.core.value import Value

if TYPE_CHECKING:
    from mir.core.visitor import Visitor
    from mir.graph.graph import Graph

OPERATION_CLASSES: dict[str, type[Operation]] = {}
"""mir's own operation classes by name, abstract ones included."""
USER_OPERATION_CLASSES: dict[str, type[Operation]] = {}
"""All others. They are kept apart, so that neither kind is ever taken for the other."""

REQUIRED: Any = dataclasses.MISSING


@dataclass(frozen=True)
class Origin:
    """Where an operation came from in its source file."""

    op_type: str
    name: str = ""
    scope: tuple[str, ...] = ()
    """The path of the module that holds it, outermost first."""
    source: object = dataclasses.field(default=None, compare=False, repr=False)
    """What a reader keeps so that its format's writer can write the op back. No file holds it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Origin, (self.op_type, self.name, self.scope)


class Attribute(NamedTuple):
    """One declared attribute of an operation class."""

    name: str
    annotation: Any
    default: Any
    convert: Converter
    is_axis: bool


class Operation(Traits):
    """Operands are positional, attributes are keywords: `Softmax(x, axis=-1)`.

    A subclass declares its operands with `Operand()` and its attributes as annotated fields.
    Operations compare by identity, and their attributes never change once they are in a graph.
    """

    slots: ClassVar[tuple[Slot, ...]] = ()
    is_abstract: ClassVar[bool] = True
    is_builtin: ClassVar[bool] = True

    def __init_subclass__(cls, *, abstract: bool = False) -> None:
        cls.is_abstract = abstract
        cls.__doc__ = cls.__doc__ or cls.__mro__[1].__doc__  # or dataclass would write one, slowly
        dataclass(init=False, repr=False, eq=False, match_args=False, kw_only=True)(cls)
        cls.is_builtin = cls.__module__.startswith("mir.ops.")
        (OPERATION_CLASSES if cls.is_builtin else USER_OPERATION_CLASSES)[cls.__name__] = cls

    def __init__(
        self,
        *inputs: Value,
        name: str = "",
        origin: Origin | None = None,
        quantization: Quantization | Sequence[Quantization | None] | None = None,
        **attributes: Any,
    ) -> None:
        self.graph: Graph | None = None
        self.name = name
        self.origin = origin
        self.quantizations = self._as_quantizations(quantization)  # of the results, which no rule could infer
        self.arithmetic: Arithmetic = "litert"
        if "arithmetic" in attributes and "arithmetic" not in declared_attributes(type(self)):
            self._set_arithmetic(attributes.pop("arithmetic"))
        self.outputs: tuple[Value, ...] = ()
        self.fresh_symbols: tuple[str, ...] = ()  # for the sizes that depend on this op's data
        self._inputs = list(inputs)
        self._previous: Operation | None = None
        self._next: Operation | None = None
        self._position = 0
        if self.is_abstract:
            self.reject("is a family of operations. Use one of its subclasses.")
        self._check_operands()
        self._set_attributes(attributes)
        self.validate()

    @classmethod
    def unchecked(cls, inputs: list[Value], keywords: Mapping[str, Any]) -> Self:
        """As the constructor, for keywords that an op of this class has accepted and completed already."""
        op = object.__new__(cls)
        fields = vars(op)
        fields.update(arithmetic="litert", graph=None, outputs=(), fresh_symbols=(), _inputs=inputs)
        fields.update(keywords, _previous=None, _next=None, _position=0)
        given = fields.pop("quantization", None)
        fields["quantizations"] = () if given is None else op._as_quantizations(given)
        return op

    def detached(self) -> Self:
        """Its attributes alone, with no operands and in no graph, for code that must not hold the model."""
        return self.unchecked([], {"name": self.name, "origin": self.origin, **self.attributes})

    def validate(self) -> None:
        """Check, and complete, what the annotations alone cannot."""

    def reject(self, problem: str) -> NoReturn:
        raise MirError(f"{self.label} {problem}")

    @property
    def type_name(self) -> str:
        return type(self).__name__

    @property
    def label(self) -> str:
        """How messages name this op: `PixelUnshuffle 'down1'`."""
        return f"{self.type_name} '{shortened(self.name)}'" if self.name else self.type_name

    @property
    def inputs(self) -> tuple[Value, ...]:
        return tuple(self._inputs)

    @property
    def output(self) -> Value:
        """The first result."""
        return self.outputs[0]

    @property
    def quantization(self) -> Quantization | None:
        """The one that this op gives its first result."""
        return self.quantizations[0] if self.quantizations else None

    @property
    def computes_in_floats(self) -> bool:
        """Whether its arithmetic is to dequantize its operands, and to quantize the results that it types."""
        return self.arithmetic in ("onnx", "pytorch") and self.is_builtin and not self.ignores_quantization

    @property
    def quantization_keywords(self) -> dict[str, Any]:
        """`quantization` and `arithmetic` as the constructor takes them, unless they are the defaults."""
        keywords: dict[str, Any] = {}
        if self.quantizations:
            keywords["quantization"] = self.quantizations if self.quantizations[1:] else self.quantization
        if self.arithmetic != "litert":
            keywords["arithmetic"] = self.arithmetic
        return keywords

    @property
    def is_used(self) -> bool:
        """Whether it has an effect, or an op or the graph's outputs read any of its results."""
        return self.has_effect or any(result.use_count for result in self.outputs)

    def role_of(self, slot: int) -> Role:
        return self.slots[min(slot, len(self.slots) - 1)].role

    def operands_in(self, role: Role) -> tuple[Value, ...]:
        return tuple(operand for slot, operand in enumerate(self._inputs) if self.role_of(slot) == role)

    @property
    def data_operands(self) -> tuple[Value, ...]:
        return self.operands_in("data")

    @property
    def attributes(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in declared_attributes(type(self))}

    @property
    def subgraphs(self) -> Mapping[str, Graph]:
        """The graphs that this op holds, by attribute name."""
        return {}

    def constant_result(self) -> Array | None:
        return None

    def accept(self, visitor: Visitor[Any], *arguments: Any) -> Any:
        """Call the visitor's method for the nearest class up the hierarchy."""
        return visitor.method_for(type(self))(visitor, self, *arguments)

    def copy_with_inputs(self, inputs: Iterable[Value], **changes: Any) -> Self:
        """The same op on other operands, in no graph yet. `changes` override attributes."""
        kept: dict[str, Any] = {"name": self.name, "origin": self.origin, **self.quantization_keywords}
        return type(self)(*inputs, **(kept | self.attributes | changes))

    def structural_key(self) -> tuple[object, ...]:
        """Equal for ops that compute the same function of their operands."""
        return type(self), hashable(self.attributes), self.quantizations, self.arithmetic

    def precedes(self, other: Operation) -> bool:
        """Whether this op runs before another of the same graph, in constant time."""
        return self._position < other._position

    def __setattr__(self, name: str, value: Any) -> None:
        if name in declared_attributes(type(self)) and self.graph is not None:
            self.reject(f"is in a graph, so its {name} is fixed. Replace it with a `copy_with_inputs`.")
        object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        return f"<{self.label}>"

    def _as_quantizations(self, given: object) -> tuple[Quantization | None, ...]:
        """One for each result, up to the last that has any."""
        items: list[Any] = list(given) if isinstance(given, tuple | list) else [given]
        if not all(isinstance(item, Quantization | None) for item in items):
            self.reject(
                f"needs a Quantization as its quantization, or one for each result, but it is {given!r}."
            )
        while items and items[-1] is None:
            items.pop()
        return tuple(items)

    def _set_arithmetic(self, given: Any) -> None:
        try:
            self.arithmetic = converter_for(Arithmetic)(given)
        except TypeError as expected:
            self.reject(f"needs arithmetic to be {expected}, but it is {shortened(repr(given))}.")

    def _check_operands(self) -> None:
        fewest = sum(isinstance(slot, Operand) for slot in self.slots)
        unlimited = any(isinstance(slot, Operands) for slot in self.slots)
        if len(self._inputs) < fewest or (len(self._inputs) > len(self.slots) and not unlimited):
            names = ", ".join(slot.name for slot in self.slots)
            self.reject(f"takes the operands ({names}), but was given {len(self._inputs)}.")
        for operand in self._inputs:
            if not isinstance(operand, Value):
                self.reject(
                    f"was given a {type(operand).__name__} as an operand. Operands are Values, "
                    "one an argument; `graph.constant` makes one from an array."
                )

    def _set_attributes(self, given: dict[str, Any]) -> None:
        declared = declared_attributes(type(self))
        for name in given.keys() - declared.keys():
            self.reject(f"has no attribute '{name}'. It has: {', '.join(declared) or 'none'}.")
        for name, attribute in declared.items():
            value = given.get(name, attribute.default)
            if value is REQUIRED:
                self.reject(f"needs the attribute '{name}'.")
            try:
                value = attribute.convert(value)
            except TypeError as expected:
                self.reject(f"needs {name} to be {expected}, but it is {shortened(repr(value))}.")
            if attribute.is_axis and value is not None:
                value = self._wrap_axes(value) if isinstance(value, tuple) else self._wrap_axes((value,))[0]
            setattr(self, name, value)

    def _wrap_axes(self, axes: tuple[int, ...], added_rank: int = 0) -> tuple[int, ...]:
        """Count axes from 0, in the first operand or in a result with `added_rank` more dims."""
        if self._inputs[0].shape is not None or min(axes, default=0) < 0:
            rank = self._inputs[0].rank + added_rank
            for axis in axes:
                if not -rank <= axis < rank:
                    self.reject(f"names axis {axis} of a tensor of rank {rank}.")
            axes = tuple(axis % rank for axis in axes)
        if len(set(axes)) < len(axes):
            self.reject(f"names an axis twice in {axes}.")
        return axes


_DECLARED: dict[type[Operation], dict[str, Attribute]] = {}


def declared_attributes(cls: type[Operation]) -> dict[str, Attribute]:
    """A class's attributes in declaration order, read from its annotations on first use."""
    if cls not in _DECLARED:
        _DECLARED[cls] = _read_annotations(cls)
    return _DECLARED[cls]


def _read_annotations(cls: type[Operation]) -> dict[str, Attribute]:
    if not dataclasses.is_dataclass(cls):
        return {}
    hints = typing.get_type_hints(cls, localns={"Graph": Region}, include_extras=True)
    return {
        field.name: Attribute(
            field.name,
            hints[field.name],
            field.default if field.default_factory is REQUIRED else field.default_factory(),
            converter_for(hints[field.name]),
            mentions_axis(hints[field.name]),
        )
        for field in dataclasses.fields(cls)
    }
