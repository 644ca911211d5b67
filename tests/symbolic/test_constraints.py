import random
from itertools import islice

import pytest

from mir.base.errors import MirError
from mir.symbolic.condition import any_of, at_least, divisible, equal
from mir.symbolic.constraints.constraint_set import ConstraintSet
from mir.symbolic.constraints.sizes import solve
from mir.symbolic.dim import evaluate, minimum, symbol
from mir.symbolic.parser import parse_condition
from tests.symbolic.expressions import (
    SYMBOLS,
    as_number,
    as_size,
    random_condition,
    random_tree,
    random_values,
)

N, H, W = map(symbol, "NHW")


def constraints_of(*conditions):
    constraints = ConstraintSet()
    for index, condition in enumerate(conditions):
        constraints.add(condition, f"op{index}")
    return constraints


@pytest.mark.parametrize("seed", range(3))
def test_conditions_agree_with_integer_arithmetic(seed):
    rng = random.Random(seed)
    for _ in range(200):
        condition, holds = random_condition(rng, 3)
        reread = parse_condition(str(condition), SYMBOLS)
        for values in (random_values(rng) for _ in range(12)):
            assert condition.holds(values) == reread.holds(values) == holds(values), (condition, values)


@pytest.mark.parametrize("seed", range(3))
def test_a_set_accepts_exactly_what_its_conditions_accept(seed):
    rng = random.Random(seed)
    for _ in range(100):
        names = rng.choice([("H",), ("H", "W"), ("H", "n")])
        conditions, tests = zip(*(random_condition(rng, 2, names) for _ in range(3)), strict=True)
        samples = [random_values(rng) for _ in range(30)]
        try:
            constraints = constraints_of(*conditions)
        except MirError:
            assert not any(all(test(values) for test in tests) for values in samples), conditions
            continue
        tree = random_tree(rng, 3, names)
        simplified = constraints.simplify(as_size(tree))
        for values in samples:
            valid = all(test(values) for test in tests)
            assert all(each.condition.holds(values) for each in constraints) == valid, conditions
            if valid:
                assert evaluate(simplified, values) == as_number(tree, values), (conditions, tree)


def test_broadcasting_against_a_sliced_table_is_a_bound():
    rows = minimum(H, 512)
    assert str(any_of(equal(H, rows), equal(H, 1), equal(rows, 1))) == "H <= 512"


def test_only_the_strongest_bound_is_kept():
    constraints = constraints_of(at_least(H, 3), at_least(H // 2, 3), at_least(H, 4))
    assert [str(each) for each in constraints] == ["op1 needs H >= 6"]


def test_constraints_simplify_later_sizes():
    constraints = constraints_of(divisible(H, 2), divisible(H // 2, 2), at_least(9, W), equal(N, W))
    assert constraints.simplify((H + 3) // 4 * 4) == H
    assert constraints.simplify(minimum(W, 9) - N) == 0
    assert constraints.prove(divisible(H, 4))


def test_a_contradiction_names_both_ops():
    with pytest.raises(MirError, match="op1 needs H <= 2, but op0 needs H >= 3"):
        constraints_of(at_least(H, 3), at_least(2, H))


def test_check_waits_for_every_symbol():
    constraints = constraints_of(equal(H, W))
    constraints.check({"H": 3})
    with pytest.raises(MirError, match="H = 3, W = 4"):
        constraints.check({"H": 3, "W": 4})


def test_the_valid_sizes_of_one_symbol_are_exact():
    rng = random.Random(0)
    solved = 0
    for _ in range(200):
        conditions, tests = zip(*(random_condition(rng, 2, ("H",)) for _ in "12"), strict=True)
        if (sizes := solve(conditions, 1)) is None:
            continue
        solved += 1
        valid = [size for size in range(1, 200) if all(test({"H": size}) for test in tests)]
        assert [size for size in range(200) if size in sizes] == valid, conditions
        runs = islice(sizes.runs(), 200)
        assert [x for first, last in runs for x in range(first, min(last, 199) + 1)] == valid
        size = rng.randint(1, 40)
        nearest = [x for x in valid if x < size][-1:] + [x for x in valid if x > size][:1]
        assert [x for x in sizes.nearest(size) if x < 200] == nearest
        assert "H" in sizes.describe("H")
    assert solved > 100


@pytest.mark.parametrize(
    ("conditions", "text"),
    [
        ([equal((H + 3) // 4, (H + 31) // 32 * 8)], "H in 29..32, 61..64, 93..96, ..."),
        ([divisible(H, 2), divisible(H // 2, 4)], "H in 8, 16, 24, ..."),
        ([divisible(H, 8), at_least(1001, H)], "H in 8, 16, 24, ... up to 1000"),
        ([at_least(H, 3), at_least(512, H)], "H in 3..512"),
        ([any_of(equal(H, 1), at_least(H, 9))], "H in 1, 9 or more"),
        ([equal(H, W)], "H == W"),
    ],
)
def test_summarize(conditions, text):
    assert [each.text for each in constraints_of(*conditions).summaries()] == [text]


def test_a_refusal_gives_the_nearest_sizes_that_meet_every_constraint():
    constraints = constraints_of(divisible(H, 2), divisible(H, 3))
    with pytest.raises(MirError) as violation_error:
        constraints.check({"H": 33}, {"H": "input 'x' has shape (33,)"})
    assert str(violation_error.value) == (
        "op0 needs H % 2 == 0, but input 'x' has shape (33,), so H = 33.\nNearest valid: H = 30 or 36."
    )


def test_halves_add_up():
    assert ConstraintSet().simplify(H // 2 + (H + 1) // 2) == H
