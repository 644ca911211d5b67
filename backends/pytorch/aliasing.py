"""In-place ops. Values never change, so a write makes a new value for each tensor that it reaches."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from mir.core.value import Value
from mir.importing.attributes import UnsupportedError

from .file.program import Json, hints
from .ops import Complex, TorchBuilder
from .ops.complexes import view_as_complex, view_as_real
from .ops.indexing import scatter_through, select_scatter, slice_scatter
from .ops.table import words

Content = Value | Complex

_SAME_ORDER = words(
    """_unsafe_view alias alpha_dropout contiguous detach dropout feature_alpha_dropout feature_dropout
    flatten lift_fresh positive ravel reshape reshape_as squeeze to type_as unflatten unsqueeze view
    view_as"""
)
_REARRANGING = words(
    """adjoint broadcast_to chunk diagonal dsplit expand expand_as hsplit mH mT matrix_H moveaxis movedim
    narrow numpy_T permute select slice split split_with_sizes swapaxes swapdims t tensor_split
    transpose unbind unfold unsafe_chunk unsafe_split unsafe_split_with_sizes vsplit"""
)
_OF_COMPLEX = words("imag real view_as_complex view_as_real")
_OPAQUE = words(
    """_conj _neg_view _reshape_alias as_strided atleast_1d atleast_2d atleast_3d broadcast_tensors
    cartesian_prod conj conj_physical einsum linalg_diagonal meshgrid resize resolve_conj resolve_neg
    sum_to_size"""
)
VIEWS = _SAME_ORDER | _REARRANGING | _OF_COMPLEX | _OPAQUE
"""The functions whose result may share its operand's memory."""


@dataclass
class Storage:
    version: int = 0
    untracked: str | None = None
    """Why a write to it could not be followed to everything that it changes."""
    overwritten: Callable[[Value], Value] | None = None
    """Set by such a write. It gives a Foreign op's result in place of what a tensor held before."""

    def invalidate(self, overwritten: Callable[[Value], Value]) -> None:
        self.version, self.overwritten = self.version + 1, overwritten


@dataclass(frozen=True)
class Derivation:
    """How a tensor derives from its parent."""

    function: str
    options: dict[str, Any]
    apply: Callable[[Any], Any]

    def write_back(self, b: TorchBuilder, parent: Any, written: Any) -> Content:
        """The parent, once the view holds `written`."""
        if self.function == "view_as_real":
            return view_as_complex(b, written)
        if self.function == "view_as_complex":
            return view_as_real(b, written)
        if self.function in ("real", "imag"):
            return replace(parent, **{self.function: written}) if isinstance(parent, Complex) else written
        return on_parts(functools.partial(self._write_elements, b), parent, written)

    def _write_elements(self, b: TorchBuilder, parent: Value, written: Value) -> Value:
        if self.function in _SAME_ORDER:
            return b.reshape_like(written, parent)
        if self.function == "slice":
            return slice_scatter(b, parent, written, **self.options)
        if self.function == "select":
            return select_scatter(b, parent, written, **self.options)
        return scatter_through(b, parent, self.apply, written)


@dataclass
class Tensor:
    """One of PyTorch's tensors: its latest value, and the memory that it shares."""

    content: Content | Callable[[], Content]
    """A weight is made when it is first read."""
    storage: Storage = field(default_factory=Storage)
    source: tuple[Tensor, Derivation] | None = None
    version: int = 0

    def read(self) -> Content:
        stale, tensor = [], self
        while tensor.source is not None and tensor.version != self.storage.version:
            stale.append((tensor, tensor.source[1]))
            tensor = tensor.source[0]
        if callable(tensor.content):
            tensor.content = tensor.content()
        content = tensor.content
        if self.storage.overwritten is not None and tensor.version != self.storage.version:
            content = on_parts(self.storage.overwritten, content)
            tensor.content, tensor.version = content, self.storage.version
        for tensor, view in reversed(stale):
            content = view.apply(content)
            tensor.content, tensor.version = content, self.storage.version
        return content

    def share(self, parent: Tensor, view: Derivation | None) -> None:
        """Lie in the parent's memory: as `view` says, or else in some way that is not known."""
        self.storage, self.version = parent.storage, parent.storage.version
        self.source = None if view is None else (parent, view)

    def written(self, b: TorchBuilder, content: Content) -> list[tuple[Tensor, Content]]:
        """What a write would make of this tensor and of those that it is a view of. See `commit`."""
        if self.storage.untracked is not None:
            raise UnsupportedError(
                f"it writes to memory that {self.storage.untracked}. "
                "Call `run_decompositions()` on the program first"
            )
        changes, tensor = [(self, content)], self
        while tensor.source is not None:
            tensor, view = tensor.source
            content = view.write_back(b, tensor.read(), content)
            changes.append((tensor, content))
        return changes

    def commit(self, changes: Sequence[tuple[Tensor, Content]]) -> None:
        self.storage.version += 1
        for tensor, content in changes:
            tensor.content, tensor.version = content, self.storage.version


def on_parts(function: Callable[..., Value], *tensors: Any) -> Content:
    """The function of real tensors, or of the real and of the imaginary parts of complex ones."""
    if isinstance(tensors[0], Complex):
        return Complex(function(*(z.real for z in tensors)), function(*(z.imag for z in tensors)))
    return function(*tensors)


def relation(
    function: str, overload: str, options: dict[str, Any], operand: Json, result: Json
) -> Literal["view", "copy", "unknown"]:
    """Whether a result shares its operand's memory. For some functions, the traced strides decide."""
    if function not in VIEWS:
        return "copy"
    if function in _OPAQUE or (function, overload) == ("view", "dtype"):
        return "unknown"
    if function not in ("contiguous", "to", "type_as", "reshape", "reshape_as", "flatten", "ravel"):
        return "view"
    if options.get("copy") or (operand["dtype"], operand["device"]) != (result["dtype"], result["device"]):
        return "copy"
    sizes, strides, new_sizes, new_strides = (
        hints(meta[part]) for meta in (operand, result) for part in ("sizes", "strides")
    )
    if sizes is None or strides is None or new_sizes is None:
        return "unknown"
    if function in ("contiguous", "to", "type_as"):
        return "view" if strides == new_strides else "copy"
    if function == "ravel" and new_strides == [1] and dense_order(operand) != list(range(len(sizes))):
        return "unknown"
    return "view" if _can_view(sizes, strides, new_sizes) else "copy"


def _can_view(sizes: list[int], strides: list[int], new_sizes: list[int]) -> bool:
    """A reshape is a view unless one of its axes spans a gap in the operand's strides."""
    axes = [(size, stride) for size, stride in zip(sizes, strides) if size != 1]
    cuts = {math.prod(new_sizes[axis:]) for axis in range(len(new_sizes))}
    return all(
        axes[axis - 1][1] == size * stride or math.prod(later for later, _ in axes[axis:]) in cuts
        for axis, (size, stride) in enumerate(axes)
        if axis
    )


def dense_order(meta: Json) -> list[int] | None:
    """A tensor's axes, outermost in memory first, if it lies without gaps from its storage's start."""
    sizes, strides = hints(meta["sizes"]), hints(meta["strides"])
    if sizes is None or strides is None or meta["storage_offset"] != {"as_int": 0}:
        return None
    order = sorted(range(len(sizes)), key=lambda axis: -strides[axis])
    extent = 1
    for axis in reversed(order):
        if sizes[axis] != 1 and strides[axis] != extent:
            return None
        extent *= sizes[axis]
    return order
