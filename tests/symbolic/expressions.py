"""Random integer expressions, to be computed both on dims and on Python's integers."""

import operator

from mir.symbolic.condition import any_of, at_least, divisible, equal
from mir.symbolic.dim import ceil_div, maximum, minimum, symbol

SYMBOLS = {"H": symbol("H"), "W": symbol("W"), "n": symbol("n", 0), "a b": symbol("a b", None)}
SYMBOLIC = {"min": minimum, "max": maximum, "ceil": ceil_div}
PLAIN = {"min": min, "max": max, "ceil": lambda a, b: -(-a // b)}
SHARED = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}


def random_tree(rng, depth, names=tuple(SYMBOLS)):
    if depth == 0 or rng.random() < 0.1:
        return rng.choice(names) if rng.random() < 0.7 else rng.randint(-4, 9)
    operation = rng.choice([*SHARED, *PLAIN, "+", "//"])
    left = random_tree(rng, depth - 1, names)
    if operation in ("//", "%", "ceil"):
        return operation, left, rng.choice([2, 2, 3, 4, 6, 8, -2, -3, names[0]])
    return operation, left, random_tree(rng, rng.randrange(depth), names)


def compute(tree, values, functions):
    if not isinstance(tree, tuple):
        return values.get(tree, tree)
    operation, *operands = tree
    return {**SHARED, **functions}[operation](*(compute(x, values, functions) for x in operands))


def as_size(tree):
    return compute(tree, SYMBOLS, SYMBOLIC)


def as_number(tree, values):
    return compute(tree, values, PLAIN)


def random_values(rng):
    top = rng.choice([2, 5, 12, 70])
    lows = {"H": 1, "W": 1, "n": 0, "a b": -top}
    return {name: rng.randint(low, top) for name, low in lows.items()}


def random_condition(rng, depth=2, names=tuple(SYMBOLS)):
    """A condition, and a function that decides it with plain integers."""
    a, b = random_tree(rng, depth, names), random_tree(rng, rng.randrange(depth), names)
    kind, modulus = rng.randrange(7) // 2, rng.choice([2, 2, 3, 4, 8])
    if kind == 0:
        return equal(as_size(a), as_size(b)), lambda v: as_number(a, v) == as_number(b, v)
    if kind == 1:
        return at_least(as_size(a), as_size(b)), lambda v: as_number(a, v) >= as_number(b, v)
    if kind == 2:
        return divisible(as_size(a), modulus), lambda v: as_number(a, v) % modulus == 0
    (first, holds), (second, other_holds) = (random_condition(rng, depth, names) for _ in "12")
    return any_of(first, second), lambda v: holds(v) or other_holds(v)
