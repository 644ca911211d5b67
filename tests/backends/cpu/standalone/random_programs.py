"""Seeded random graphs of nested branches, loops and states, in which overwritten memory shows."""

import numpy as np

import mir

from ..support import Cases

_TILE = ("int32", (3, 3))


def random_program(rng):
    """All its tensors are square and int32, so that any can stand for any other, and sums wrap exactly."""
    c = Cases()
    states = [f"state{at}" for at in range(rng.randrange(4))]
    values = [c.input(3, 3, dtype="int32") for _ in range(2)]
    values += [c.ReadState(_numbers(rng), state=name) for name in states]
    _extend(c, rng, values, steps=10, depth=0)
    for name in states:
        c.WriteState(rng.choice(values), state=name)
    c.check(*(c.Identity(value) for value in [*rng.sample(values, 2), *values[-2:]]))
    return c.graph


def _numbers(rng):
    return np.int32([rng.randrange(-99, 99) for _ in range(9)]).reshape(3, 3)


def _extend(c, rng, values, steps, depth):
    def pick():
        return rng.choice(rng.choice([values, values[-2:]]))

    def subgraph(leading, captured, results, has_condition=False):
        inner = Cases()
        inner.graph = c.graph.subgraph()
        given = [inner.input(*shape, dtype=dtype) for dtype, shape in [*leading, *[_TILE] * len(captured)]]
        tiles = [value for value in given if value.shape == (3, 3)]
        _extend(inner, rng, tiles, rng.randrange(4), depth + 1)
        if has_condition:
            inner.graph.output(inner.Identity(given[1]) if rng.random() < 0.5 else _test(inner, tiles[-1]))
        for _ in range(results):
            inner.graph.output(inner.Identity(rng.choice(tiles)))
        return inner.graph

    for _ in range(steps):
        kind = rng.choice(["binary", "binary", "view", *["if", "loop", "scan"] * (depth < 2)])
        captured, carried = ([pick() for _ in range(rng.randint(1, 2))] for _ in range(2))
        if kind == "binary":
            other = pick() if rng.random() < 0.8 else _numbers(rng)
            made = rng.choice([c.Add, c.Sub, c.Mul, c.Max])(pick(), other)
        elif kind == "view" and rng.random() < 0.5:
            made = c.Transpose(pick(), permutation=(1, 0))
        elif kind == "view":
            made = c.Slice(
                c.Concat(pick(), pick(), axis=0), [start := rng.randrange(4)], [start + 3], [1], axes=(0,)
            )
        elif kind == "if":
            branches = {name: subgraph([], captured, len(carried)) for name in ("then_branch", "else_branch")}
            made = c.If(_test(c, pick()), *captured, **branches)
        elif kind == "loop":
            leading = [("int64", ()), ("bool", ()), *[_TILE] * len(carried)]
            body = subgraph(leading, captured, len(carried), has_condition=True)
            trips, going = np.int64(rng.randrange(4)), np.True_ if rng.random() < 0.7 else _test(c, pick())
            made = c.Loop(trips, going, *carried, *captured, body=body, carried_count=len(carried))
        else:
            stack = c.Reshape(c.Concat(pick(), pick(), axis=0), np.array([2, 3, 3]))
            body = subgraph([_TILE] * (len(carried) + 1), captured, len(carried) + 1)
            *made, stack = c.Scan(
                *carried, stack, *captured, body=body, carried_count=len(carried), scanned_count=1
            )
            made.append(c.Sub(c.Gather(stack, np.array(0)), c.Gather(stack, np.array(1))))
        values += [made] if isinstance(made, mir.Value) else made


def _test(c, tile):
    """A scalar that is true about half the time."""
    return c.Greater(c.Gather(c.Reshape(tile, np.array([9])), np.array(4)), np.int32(0))
