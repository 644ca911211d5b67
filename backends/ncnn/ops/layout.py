"""Layers that give a blob another shape, or its axes another order."""

from __future__ import annotations

from mir import MirError, Value, ops
from mir.graph.builder import Builder, Integer
from mir.importing import diagonals
from mir.importing.node import wrap_axis
from mir.symbolic.condition import equal

from ..file.codes import AXIS_LETTERS, MAX_BLOB_RANK, PIXEL_ORDERS, SIZE_IDS, permutations
from ..file.param import UNSET
from .expressions import blob_size, evaluate
from .node import NcnnNode, lowers

_NO_BATCH_AXIS = 233


@lowers("Split", keeps_rank=True)
def split(b: Builder, node: NcnnNode) -> list[Value]:
    return [node.stored(0)] * len(node.outputs)


@lowers("Noop", "DeepCopy", "Packing", keeps_rank=True)
def noop(b: Builder, node: NcnnNode) -> list[Value]:
    """How ncnn packs a blob in memory does not show in its elements."""
    node.attributes.ignore(*(("0", "2", "3", "4", "5") if node.op_type == "Packing" else ()))
    return [node.stored(index) for index in range(len(node.inputs))]


@lowers("Cast", keeps_rank=True)
def cast(b: Builder, node: NcnnNode) -> Value:
    dtypes = {1: "float32", 2: "float16", 4: "bfloat16"}
    return b.cast(b.cast(node.x, node.choice(0, dtypes)), node.choice(1, dtypes))


@lowers("MemoryData")
def memory_data(b: Builder, node: NcnnNode) -> Value:
    sizes = {letter: node.integer(id) for letter, id in SIZE_IDS.items()}
    rank = next((rank for letter, rank in zip("dch", (4, 3, 2), strict=True) if sizes[letter]), 1)
    shape = (1, *(sizes[letter] for letter in AXIS_LETTERS[rank]))
    if node.choice(21, (True, False), default=1):
        return node.weight(b, *shape)
    return b.constant(node.weights.take(shape, tagged=False))


def _target(b: Builder, node: NcnnNode) -> list[Integer]:
    """A Reshape's sizes, outermost first."""
    sizes = {letter: node.integer(id, UNSET) for letter, id in SIZE_IDS.items()}
    if expression := node.text(6):
        return evaluate(b, node, expression)[::-1]
    rank = next((rank for rank, letter in enumerate("whcd") if sizes[letter] == UNSET), MAX_BLOB_RANK)
    return [sizes[letter] for letter in AXIS_LETTERS.get(rank, "")]


@lowers("Reshape")
def reshape(b: Builder, node: NcnnNode) -> Value:
    """pnnx's may put the batch among the blob's axes first, and may take a new batch out of the result."""
    sizes = _target(b, node)
    source, target = (node.integer(id, _NO_BATCH_AXIS) for id in (12, 13))
    node.attributes.expect("3", 0)  # a permutation, which ncnn once made
    x = node.x
    if not 1 <= len(sizes) - (target != _NO_BATCH_AXIS) <= MAX_BLOB_RANK:
        raise MirError(f"a blob cannot have {len(sizes)} dims.")
    if source == target == _NO_BATCH_AXIS:
        pairs = zip(sizes, AXIS_LETTERS[len(sizes)], strict=True)
        return b.reshape(
            x, [b.size(x, 0), *(blob_size(b, x, letter) if n == 0 else n for n, letter in pairs)]
        )
    x = b.squeeze(x, [0]) if source == _NO_BATCH_AXIS else b.move_axis(x, 0, wrap_axis(source, x.rank))
    y = b.add(ops.Reshape(x, b.ints(sizes), zero_copies=True))
    return b.unsqueeze(y, [0]) if target == _NO_BATCH_AXIS else b.move_axis(y, wrap_axis(target, y.rank), 0)


@lowers("Flatten")
def flatten(b: Builder, node: NcnnNode) -> Value:
    return b.add(ops.Flatten(node.stored(0), first=1))


@lowers("Squeeze")
def squeeze(b: Builder, node: NcnnNode) -> Value:
    """It passes over an axis that is not 1, and leaves a single element as a vector."""
    x, flags = node.x, {letter: node.integer(id) for letter, id in SIZE_IDS.items()}
    flagged = [axis for axis, letter in enumerate(AXIS_LETTERS[x.rank - 1], 1) if flags[letter]]
    listed = sorted(set(map(node.axis, node.integers(3))))
    axes = [axis for axis in listed or flagged if node.are_equal(b, x.dims[axis], 1, guess=bool(listed))]
    return b.squeeze(x, axes[: x.rank - 2])


@lowers("ExpandDims")
def expand_dims(b: Builder, node: NcnnNode) -> Value:
    axes = node.integers(3)
    if (rank := node.x.rank - 1 + len(axes)) > MAX_BLOB_RANK:
        raise MirError(f"a blob cannot have {rank} dims.")
    return b.unsqueeze(node.x, [wrap_axis(axis, rank) + 1 for axis in axes])


@lowers("Permute", keeps_rank=True)
def permute(b: Builder, node: NcnnNode) -> Value:
    orders, code = permutations(node.x.rank - 1), node.integer(0)
    if len(orders) > 1 and not 0 <= code < len(orders):
        raise MirError(f"its order {code} is not one for a blob of {node.x.rank - 1} dims.")
    return b.transpose(node.x, [0, *(axis + 1 for axis in orders[code % len(orders)])])


@lowers("Concat", keeps_rank=True)
def concat(b: Builder, node: NcnnNode) -> Value:
    axis = node.integer(0)
    return b.concat(node.operands(), 1 if node.x.rank == 2 else node.axis(axis))


@lowers("Tile")
def tile(b: Builder, node: NcnnNode) -> Value:
    x, axis, count, repeats = node.x, node.integer(0), node.integer(1, 1), node.integers(2)
    if not repeats:
        repeats = [count if x.rank == 2 or each == axis else 1 for each in range(x.rank - 1)]
    if len(repeats) > MAX_BLOB_RANK:
        raise MirError(f"a blob cannot have {len(repeats)} dims.")
    if (x.rank, len(repeats)) == (4, 4):  # The new axis is d, which lies behind c.
        x = b.unsqueeze(x, [2])
    x = b.unsqueeze(x, range(1, 2 + len(repeats) - x.rank))
    return b.add(ops.Tile(x, b.ints([*[1] * (x.rank - len(repeats)), *repeats])))


@lowers("Flip", keeps_rank=True)
def flip(b: Builder, node: NcnnNode) -> Value:
    x = node.x
    for axis in sorted(set(map(node.axis, node.integers(0)))):
        x = b.reverse(x, axis)
    return x


@lowers("ShuffleChannel", rank=3)
def shuffle_channel(b: Builder, node: NcnnNode) -> Value:
    x, groups = node.blob(0, 3, 4), node.integer(0, 1)
    batch, channels, *plane = b.sizes(x)
    if groups < 1:
        raise MirError("it needs 1 or more groups.")
    split = [groups, b.calculate(ops.FloorDiv, channels, groups)]
    grouped = b.reshape(x, [batch, *(split[::-1] if node.integer(1) else split), *plane])
    return b.add(ops.Flatten(b.move_axis(grouped, 1, 2), first=1, last=2))


@lowers("PixelShuffle", rank=3)
def pixel_shuffle(b: Builder, node: NcnnNode) -> ops.PixelShuffle:
    return ops.PixelShuffle(node.blob(0, 3), factor=node.integer(0, 1), order=node.choice(1, PIXEL_ORDERS))


@lowers("Reorg", rank=3)
def reorg(b: Builder, node: NcnnNode) -> ops.PixelUnshuffle:
    """Rows and columns that fill no block are dropped."""
    x, factor = node.blob(0, 3), node.integer(0, 1)
    for axis in (2, 3):
        if not b.graph.constraint_set.prove(equal(x.dims[axis] % factor, 0)):
            blocks = b.calculate(ops.FloorDiv, b.size(x, axis), factor)
            x = b.slice(x, axis, 0, b.calculate(ops.Mul, blocks, factor))
    return ops.PixelUnshuffle(x, factor=factor, order=node.choice(1, PIXEL_ORDERS))


@lowers("Diag")
def diag(b: Builder, node: NcnnNode) -> Value:
    x, offset = node.blob(0, 1, 2), node.integer(0)
    if x.rank == 2:
        return diagonals.diagonal_matrix(b, x, offset, 1, 2)
    return diagonals.diagonal(b, x, offset, 1, 2)
