"""One small model for each operator and variant. A case builds into a subgraph and gives the outputs."""

import itertools

from .models import Model

CASES = {}


def case(**choices):
    """Register a builder once for each combination of its keyword arguments."""

    def register(build):
        for values in itertools.product(*choices.values()):
            name = "-".join([build.__name__, *(str(value).replace(" ", "") for value in values)])
            assert name not in CASES
            CASES[name] = (build, dict(zip(choices, values)))
        return build

    return register


def build_case(name, seed=""):
    build, arguments = CASES[name]
    model = Model(name + seed)
    model.main.output(build(model.main, **arguments))
    return model
