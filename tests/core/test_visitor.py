import itertools

from mir import Visitor
from mir.base import registry


def test_no_visitor_depends_on_the_order_of_its_bases():
    for group in ("executors", "writers"):
        for name in registry.names(group):
            registry.get(group, name)
    visitors = [Visitor]
    for visitor in visitors:
        visitors += [each for each in visitor.__subclasses__() if each.__module__.startswith("mir.")]
    assert {"Decomposer", "Interpreter", "OnnxWriter", "ShapeInference"} <= {v.__name__ for v in visitors}
    pairs = {pair for visitor in visitors for pair in itertools.combinations(visitor.__mro__, 2)}
    for first, second in pairs:
        if not (issubclass(first, second) or issubclass(second, first)):
            shared = {name for name in vars(first).keys() & vars(second).keys() if not name.startswith("__")}
            assert shared <= {"_methods"}, (first, second)
