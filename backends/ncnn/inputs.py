"""The types of a model's inputs. An Input layer need not give its sizes, nor even how many it has."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from mir import MirError
from mir.base.errors import located
from mir.core.types import Shape
from mir.graph.read_options import ReadOptions
from mir.symbolic.dim import Size, symbol

from .file.codes import AXIS_LETTERS, MAX_BLOB_RANK, SHAPE_HINT_ID, SIZE_IDS
from .file.param import Layer
from .ops.node import BLOB_RANKS, INTEGER_READERS, RANK_KEEPERS

_RANKS_TO_TRY = (3, 4, 2, 1)
_RESHAPERS = ("Reshape", "Flatten", "Squeeze", "ExpandDims")


class Inputs:
    """Guesses what the Input layers leave out: from their readers, and from a model to compare with."""

    def __init__(self, layers: Sequence[Layer], options: ReadOptions) -> None:
        self._readers: dict[str, list[Layer]] = defaultdict(list)
        for layer in layers:
            for bottom in layer.bottoms:
                self._readers[bottom].append(layer)
        self._peers = options.peer_shapes
        # pnnx takes the first axis for a batch only if some layer does, and older converters always.
        self._expects_batch = "in0" not in self._readers or any(
            layer.type in BLOB_RANKS or layer.type.endswith(("Norm", "PReLU")) for layer in layers
        )
        self._sizes: dict[str, Sequence[Size | None] | None] = {}
        """With the batch in front. None for an open size, or for an open rank."""
        for layer in (layer for layer in layers if layer.type == "Input"):
            with located(f"Input '{layer.name}'"):
                for top in layer.tops:
                    given = options.input_shape(top, None)
                    self._sizes[top] = _declared(layer) if given is None else _checked(top, given)
        self._ranks = {name: self._implied_rank(name) for name, sizes in self._sizes.items() if sizes is None}
        """Of the blobs whose rank the file does not give."""

    def dtype(self, name: str) -> str:
        """int32 if a layer reads the input as such, else float32. A blob itself has no dtype."""
        readers = self._first_readers(name, {*RANK_KEEPERS, *_RESHAPERS} - {"BinaryOp", "UnaryOp"})
        return "int32" if any(layer.type in INTEGER_READERS for layer, _ in readers) else "float32"

    def candidates(self) -> Iterator[tuple[dict[str, Shape], bool]]:
        """Yields input shapes to try in turn, each with whether its error is the one to report."""
        tried = []
        if len(self._peers) == len(self._sizes):
            for has_batch in (self._expects_batch, not self._expects_batch):
                like = {
                    name: sizes or _like(peer, self._ranks[name], has_batch=has_batch)
                    for (name, sizes), peer in zip(self._sizes.items(), self._peers, strict=True)
                }
                if self._ranks and all(like.values()) and like not in tried:
                    tried.append(like)
                    yield self._with_symbols({name: sizes or () for name, sizes in like.items()}), False
        for rank in _RANKS_TO_TRY if None in self._ranks.values() else _RANKS_TO_TRY[:1]:
            open_sizes = {
                name: sizes or (1, *[None] * (self._ranks[name] or rank))
                for name, sizes in self._sizes.items()
            }
            yield self._with_symbols(open_sizes), rank == _RANKS_TO_TRY[0]

    def explained(self, error: MirError, shapes: dict[str, Shape]) -> MirError:
        for name in list(self._ranks)[:1]:
            sizes = ",".join(map(str, shapes[name]))
            error.args = (
                f"{error}\nThe file gives no sizes for '{name}'. If it is not {sizes}, use --shape.",
            )
        return error

    def _with_symbols(self, sizes: dict[str, Sequence[Size | None]]) -> dict[str, Shape]:
        shapes = {}
        for index, (name, dims) in enumerate(sizes.items()):
            letters, suffix = "n" + AXIS_LETTERS[len(dims) - 1], str(index) if len(sizes) > 1 else ""
            shapes[name] = tuple(
                symbol(letter.upper() + suffix) if size is None else size
                for letter, size in zip(letters, dims, strict=True)
            )
        return shapes

    def _implied_rank(self, name: str) -> int | None:
        for layer, blob in self._first_readers(name, RANK_KEEPERS):
            if ranks := BLOB_RANKS.get(layer.type):
                return ranks[min(layer.bottoms.index(blob), len(ranks) - 1)]
        return None

    def _first_readers(self, name: str, passed: set[str]) -> Iterator[tuple[Layer, str]]:
        """The layers that read a blob, directly or through layers of the `passed` types, nearest first."""
        waiting, seen = deque([name]), set()
        while waiting:
            for layer in self._readers[blob := waiting.popleft()]:
                if layer not in seen:
                    seen.add(layer)
                    yield layer, blob
                    waiting.extend(layer.tops if layer.type in passed else ())


def _declared(layer: Layer) -> Sequence[int | None] | None:
    """An Input's sizes with the batch in front, or None if it gives none."""
    sizes = {letter: layer.parameters.get(id, 0) for letter, id in SIZE_IDS.items()}
    hint = layer.parameters.get(SHAPE_HINT_ID)
    if (
        not any(sizes.values())
        and isinstance(hint, tuple)
        and len(hint) in (4, 5)
        and hint[0] in AXIS_LETTERS
    ):
        hinted = dict(zip("whdc" if len(hint) == 5 else "whc", hint[1:], strict=True))
        sizes = {letter: hinted.get(letter, 0) * (letter in AXIS_LETTERS[hint[0]]) for letter in sizes}
    numbers = {letter: size for letter, size in sizes.items() if isinstance(size, int)}
    if len(numbers) < len(sizes):
        raise MirError("its sizes must be whole numbers.")
    rank = next((rank for letter, rank in zip("dchw", (4, 3, 2, 1), strict=True) if numbers[letter]), None)
    if rank is None:
        return None
    return (1, *(size if (size := numbers[letter]) > 0 else None for letter in AXIS_LETTERS[rank]))


def _checked(name: str, shape: Shape) -> Shape:
    if not 1 <= len(shape) - 1 <= MAX_BLOB_RANK:
        raise MirError(
            f"'{name}' needs a batch and 1 to 4 more dims, as in 1,3,224,224, but was given {shape}."
        )
    return shape


def _like(peer: Shape | None, rank: int | None, *, has_batch: bool) -> Shape | None:
    """What a converter would have made of another model's input, as a blob of `rank` if that is known."""
    dims = list(peer or ())
    if rank is None:
        rank = min(len(dims) - (has_batch and len(dims) > 1), MAX_BLOB_RANK)
    if len(dims) <= max(rank, 1) or len(dims) > MAX_BLOB_RANK + 1:
        return (1, *dims) if 1 <= len(dims) <= MAX_BLOB_RANK else None
    # A sequence may have its batch second.
    batch = dims.pop(1 if dims[0] != 1 and dims[1] == 1 and rank == 2 == len(dims) - 1 else 0)
    return (batch, *dims)
