"""What a reader is given. A reader is `read(source, options) -> Graph`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from mir.base.errors import MirError, located
from mir.core.types import Shape, ShapeLike, as_shape
from mir.graph.graph import Graph
from mir.symbolic.dim import bounds


class ReadOptions:
    """The user's choices. One that no reader asked for is an error, never ignored."""

    def __init__(
        self,
        shapes: Mapping[str, ShapeLike],
        weights: Path | None = None,
        signature: str | None = None,
        peer: Graph | None = None,
    ) -> None:
        self.peer_shapes: Sequence[Shape | None] = [x.shape for x in peer.inputs] if peer else []
        """The inputs of a model that this one is to be compared with: a hint where a file gives no ranks."""
        self._shapes: dict[str, Shape] = {}
        for name, shape in shapes.items():
            with located(f"the shape given for '{name}'"):
                self._shapes[name] = as_shape(shape)
        self._weights = weights
        self._signature = signature
        self._unused = {name for name, given in (("weights", weights), ("signature", signature)) if given}

    @property
    def has_shapes(self) -> bool:
        return bool(self._shapes)

    @property
    def identity(self) -> str:
        """Equal only for equal choices."""
        shapes = {
            name: [repr((size, bounds(size))) for size in shape] for name, shape in self._shapes.items()
        }
        return repr((shapes, self._weights, self._signature))

    def input_shape(self, name: str, declared: ShapeLike | None) -> Shape | None:
        """The shape that the user gave for an input, else the one in the file."""
        with located(f"input '{name}'"):
            stored = None if declared is None else as_shape(declared)
        shape = self._shapes.get(name, stored)
        if stored is not None and shape is not None and len(shape) != len(stored):
            raise MirError(f"input '{name}' has {len(stored)} dims, {stored}, but was given {shape}.")
        return shape

    def weights_file(self, beside_graph: Path, *, may_be_empty: bool = False) -> Path:
        """The file that the user named, which must exist, else `beside_graph`, which may not."""
        self._unused.discard("weights")
        path = self._weights or beside_graph
        if self._weights or path.exists():
            with located(path):
                check_model_file(path, may_be_empty=may_be_empty)
        return path

    def signature(self) -> str | None:
        self._unused.discard("signature")
        return self._signature

    def check_all_used(self, graph: Graph) -> None:
        inputs = [value.name for value in graph.inputs]
        for name in self._shapes:
            if name not in inputs:
                raise MirError(f"a shape was given for '{name}', but the inputs are: {', '.join(inputs)}.")
        for option in sorted(self._unused):
            raise MirError(f"'{option}' means nothing for this format. Leave it out.")


def check_model_file(path: Path, *, may_be_empty: bool = False) -> None:
    """Refuse what people often have in place of a model."""
    try:
        with path.open("rb") as stream:
            start = stream.read(256)
    except FileNotFoundError:
        raise MirError("there is no such file. Check the path.") from None
    except OSError as error:
        raise MirError(f"cannot read it: {error.strerror}.") from error
    if not start and not may_be_empty:
        raise MirError("the file is empty. Export or download it again.")
    text = start.decode("utf-8-sig", errors="replace").lstrip().lower()
    if text.startswith("version https://git-lfs"):
        raise MirError("this is a Git LFS pointer, not the model. Run `git lfs pull`.")
    if text.startswith(("<!doctype html", "<html")):
        raise MirError("this is a web page, not a model. Download the raw file.")
