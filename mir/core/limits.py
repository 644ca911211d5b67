"""What mir refuses, so that a small file cannot take endless time or memory. docs/limits.md lists them."""

from mir.core.errors import MirError

MAX_OPERATIONS = 1_000_000
"""In a model, counting those that its functions expand to."""

MAX_NESTING = 32
"""Of subgraphs, and of functions."""

MAX_WIDENED_LOOPS = 6
"""Nested loops whose variables change shape. Each doubles the time that inference takes."""

MAX_RESULTS = 1 << 16
"""Of one op, where a mere number in the file says how many there are."""

MAX_RANK = 32
MAX_DIM = 2**62

MAX_EXPRESSION_WEIGHT = 2000
"""The terms and factors of a symbolic size."""

MAX_EXPRESSION_DEPTH = 40

MAX_TEXT_BYTES = 100_000_000
"""The text form in a .mir file. This is the limit of safetensors."""

MAX_BRACKET_DEPTH = 2 * MAX_NESTING
MAX_PATTERN_OPERATIONS = 200

MAX_FILL_BYTES = 1 << 28
"""Arrays that a file describes without storing their elements, and that are made while it is read."""

MAX_SPARSE_ELEMENTS = 2**31
"""What one sparse weight stands for. It is expanded only when it is used."""

MAX_RANDOM_ELEMENTS = 2**28
"""All the inputs that are made up for one run."""

MAX_ITERATIONS = 10_000_000
"""Of one Loop or Scan in the interpreter."""

MAX_WINDOW_CELLS = 1 << 22
"""Of one window, and of the padding around it, which cost time but take no room in a file."""


def check_operation_count(count: int) -> None:
    """A reader calls this before it lowers anything, which makes the refusal quick."""
    if count > MAX_OPERATIONS:
        raise MirError(f"the model has more than {MAX_OPERATIONS:,} ops, which is the limit.")
