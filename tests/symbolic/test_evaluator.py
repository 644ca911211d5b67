import itertools

from mir.symbolic.dim import ceil_div, maximum, minimum, symbol
from mir.symbolic.evaluator import evaluator_of


def test_it_gives_what_pythons_integers_do_whatever_the_symbols_are_called():
    a, b = symbol("a\n]; raise", minimum=None), symbol("values")
    evaluate = evaluator_of([0, -7, 3 - a * b, ceil_div(a, b) % 4, maximum(minimum(a, 2) // 3, b - 5) * a])
    for x, y in itertools.product(range(-9, 10), range(1, 9)):
        expected = [0, -7, 3 - x * y, -(-x // y) % 4, max(min(x, 2) // 3, y - 5) * x]
        assert evaluate({a.name: x, b.name: y}) == expected
