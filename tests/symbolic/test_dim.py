import pickle
import random

import numpy as np
import pytest

from mir.base.errors import MirError
from mir.symbolic.dim import bounds, evaluate, exact_div, maximum, minimum, substitute, symbol
from mir.symbolic.parser import parse_size
from tests.symbolic.expressions import SYMBOLS, as_number, as_size, random_tree, random_values

N, H, W = map(symbol, "NHW")


@pytest.mark.parametrize("seed", range(4))
def test_expressions_agree_with_integer_arithmetic(seed):
    rng = random.Random(seed)
    for _ in range(200):
        tree = random_tree(rng, 4)
        size = as_size(tree)
        low, high = bounds(size)
        assert parse_size(str(size), SYMBOLS) == size, tree
        for values in (random_values(rng) for _ in range(8)):
            expected = as_number(tree, values)
            assert evaluate(size, values) == expected, (tree, values)
            assert low <= expected <= high, (tree, values)
        assert substitute(size, values) == expected


def test_five_strided_layers_are_one_division():
    size = H
    for _ in range(5):
        size = (size + 2 - 3) // 2 + 1
    assert str(size) == "(H + 31) // 32"


@pytest.mark.parametrize(
    ("size", "text"),
    [
        (H // 2 // 2, "H // 4"),
        (H // 2 % 2, "(H // 2) % 2"),
        (H + -H % 32, "32 * ((H + 31) // 32)"),
        (6 * N * H // (4 * N), "H + H // 2"),
        (5 - H, "5 - H"),
        (minimum(H, H // 2), "H // 2"),
        (maximum(N * H, H), "H * N"),
        (maximum(H, minimum(H, 512)), "H"),
        (symbol("past + 1") * 2, '2 * "past + 1"'),
    ],
)
def test_text(size, text):
    assert str(size) == text


def test_a_constant_result_is_an_int():
    assert type(H + 3 - H) is int
    assert (2 * H + 1) % 2 == 1


def test_numpy_integers_mix_with_dims():
    assert np.int64(2) * H + np.int32(1) == 2 * H + 1


def test_exact_division():
    assert exact_div((H + 1) * (W // 2) * 12, 3 * H + 3) == 4 * (W // 2)
    assert exact_div(H * W + 1, H) is None
    assert exact_div(H, 0) is None


@pytest.mark.parametrize("name", ["min", "", 'a"b\\', "高さ", "p2o.Dim.0", "\x1b[0m", "1st", "a\n"])
def test_any_name_survives_text_and_pickling(name):
    size = (symbol(name) + 1) // 2
    assert parse_size(str(size)) == size
    assert str(size).isprintable()
    assert pickle.loads(pickle.dumps(size)) == size


@pytest.mark.parametrize(
    "text", ["", "H +", "H / 2", "H // 0", "(H", "H W", '"H', "(" * 999, "9" * 999, "f(H)"]
)
def test_bad_text_is_refused(text):
    with pytest.raises(MirError, match="Cannot read"):
        parse_size(text)


def test_runaway_growth_is_refused():
    size = N + H + W
    with pytest.raises(MirError, match="too large"):
        for _ in range(20):
            size = size * size


@pytest.mark.parametrize(
    "text",
    ["(H - 2) * (W - 2)", "3 * N * (H // 8 + 1)", "N * (H + W)", "(H - 1) // 2", "H * W + 1", "H // 2 - 1"],
)
def test_the_shortest_spelling_is_chosen(text):
    assert str(parse_size(text)) == text
