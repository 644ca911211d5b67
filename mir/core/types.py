"""What is known about a value before it exists: dtype, shape and quantization."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mir.base.errors import MirError
from mir.base.limits import MAX_DIM, MAX_RANK
from mir.symbolic.dim import Dim, Size, symbol
from mir.symbolic.rounding import FloatFormula

if TYPE_CHECKING:
    from mir.core.quantization import Quantization

Array = NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[Size, ...]
ShapeLike = Iterable[Size | str]
Container = Literal["sequence", "optional"]

BOOL = np.dtype(np.bool_)
INT64 = np.dtype(np.int64)


def as_dtype(dtype: DTypeLike) -> DType:
    """A numeric numpy dtype; also takes the names of ml_dtypes (bfloat16, int4 ...)."""
    if isinstance(dtype, str) and dtype not in np.sctypeDict:
        import ml_dtypes  # noqa: F401  (registers its names with numpy)
    try:
        result: DType = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        raise MirError(f"{dtype!r} is not a dtype. Use a numpy name such as 'float32'.") from None
    if not is_numeric(result) or result.type is np.void:
        raise MirError(f"tensors of dtype {result} are not supported; mir holds numbers and booleans.")
    return result if result.isnative else result.newbyteorder("=")


def is_numeric(dtype: DType) -> bool:
    """Booleans count. Objects, text and times do not."""
    return dtype.kind not in "OSUTMm"


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or "float" in dtype.name


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu" or "int" in dtype.name


def finite_range(dtype: DType) -> tuple[Any, Any]:
    """The lowest and highest finite values, as Python numbers."""
    import ml_dtypes  # only here, to keep `import mir` quick

    if dtype.kind == "b":
        return False, True
    if is_float(dtype):
        floats = ml_dtypes.finfo(dtype)
        return float(floats.min), float(floats.max)
    integers = ml_dtypes.iinfo(dtype)
    return int(integers.min), int(integers.max)


def as_shape(dims: ShapeLike) -> Shape:
    """A shape from ints, Dims and symbol names."""
    if isinstance(dims, str) or not isinstance(dims, Iterable):
        raise MirError(f"{dims!r} is not a shape. Give a tuple, such as ('N', 3).")
    shape = tuple(_as_size(dim) for dim in dims)
    if len(shape) > MAX_RANK:
        raise MirError(f"a tensor has rank {len(shape)}; the limit is {MAX_RANK}.")
    return shape


def _as_size(dim: Size | str) -> Size:
    if isinstance(dim, Dim):
        return dim
    if isinstance(dim, str):
        return symbol(dim)
    if not isinstance(dim, int | np.integer) or not 0 <= dim <= MAX_DIM:
        raise MirError(f"{dim!r} is not a size. Use a whole number from 0 up, or a name such as 'N'.")
    return operator.index(dim)


@dataclass(frozen=True)
class Ratio:
    """A float that was computed from sizes, as exporters write `floor(H * 0.5)`."""

    numerator: Size
    denominator: Size = 1
    is_exact: bool = True
    """If not, the float is only sure to have the same floor and ceiling as the ratio."""
    formula: FloatFormula | None = field(default=None, compare=False, repr=False)
    """How a run computes the float. A size that is made from it assumes that the formula holds."""


@dataclass(frozen=True, eq=False)
class TensorType:
    """None for dtype or shape means unknown, which is a last resort."""

    dtype: DType | None
    shape: Shape | None
    quantization: Quantization | None = None
    containers: tuple[Container, ...] = ()
    """What wraps the tensors that dtype and shape describe, outermost first."""
    contents: tuple[Size | None, ...] | None = None
    """The elements of a small integer or boolean tensor in row-major order, as far as they are
    known. For a sequence, `()` says that it is empty."""
    reals: tuple[float | Ratio | None, ...] | None = None
    """Likewise for a small float tensor."""
    span: tuple[Size, Size] | None = None
    """The least and the greatest element of an integer tensor, unless it is empty."""

    def __eq__(self, other: object) -> bool:
        """What is known of the elements does not count."""
        return isinstance(other, TensorType) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[object, ...]:
        # To numpy, None is a way to spell float64.
        return self.dtype is None, self.dtype, self.shape, self.quantization, self.containers

    def same_knowledge(self, other: TensorType) -> bool:
        """Whether they are equal, and agree on what is known of the elements too."""
        mine, theirs = ((each.contents, each.reals, each.span) for each in (self, other))
        return self == other and mine == theirs

    def check_quantization(self) -> None:
        if (quantization := self.quantization) is None:
            return
        if self.dtype is None or quantization.dtype != self.dtype:
            raise MirError(f"a tensor of {self} cannot have a quantization of {quantization.dtype.name}.")
        if self.shape is not None and not quantization.fits(self.shape):
            counts, block_size = quantization.stored_scales.shape, quantization.block_size
            scales = (
                f"scales of shape {counts} for blocks of {block_size}"
                if block_size
                else f"{counts[0]} scales"
            )
            raise MirError(f"a tensor of {self} cannot have {scales} along axis {quantization.axis}.")

    def __str__(self) -> str:
        dims = "*" if self.shape is None else ", ".join(map(str, self.shape))
        text = f"{'?' if self.dtype is None else self.dtype.name}[{dims}]"
        for container in reversed(self.containers):
            text = f"{container}<{text}>"
        return text


UNKNOWN = TensorType(None, None)


def tensor_type(dtype: DTypeLike | None, shape: ShapeLike | None) -> TensorType:
    """A checked type from loose spellings, such as `("float32", ("N", 3))`."""
    return TensorType(None if dtype is None else as_dtype(dtype), None if shape is None else as_shape(shape))
