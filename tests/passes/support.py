"""Small graphs from one line of text."""

import re

import numpy as np

import mir


def build(inputs, body):
    """As an operand, `float32[2, 3]` stands for seeded weights, and `float32[]{2}` for a constant."""
    rng, constants = np.random.default_rng(0), []

    def hoist(match):
        dtype, dims, elements = match.groups()
        shape = [int(size) for size in re.findall(r"\d+", dims)]
        elements = elements or "{" + ", ".join(f"{n:.3f}" for n in rng.uniform(0.5, 2, shape).flat) + "}"
        constants.append(f"%c{len(constants)} = Constant(data={dtype}[{dims}]{elements})")
        return f"%c{len(constants) - 1}"

    body = re.sub(r"(float\d+|int\d+|bool)\[([\d, ]*)\](\{.*?\})?", hoist, body).replace(";", "\n")
    return mir.parse(f"graph ({inputs}) {{\n" + "\n".join([*constants, body]) + "\nreturn %y\n}")


def op_types(graph):
    return " ".join(re.findall(r"= (?!Constant)(\w+)\(", str(graph)))
