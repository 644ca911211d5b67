"""What mir refuses, so that a small file cannot take endless time or memory. docs/limits.md lists them."""

from mir.base.errors import MirError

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

MAX_COPIED_BYTES = 1 << 30
"""A loaded model has a copy of its own of each file up to this size. A larger one is only watched."""
MAX_ALL_COPIED_BYTES = 1 << 32

MAX_BRACKET_DEPTH = 2 * MAX_NESTING
MAX_PATTERN_OPERATIONS = 200

MAX_FILL_BYTES = 1 << 28
"""Arrays that a file describes without storing their elements: filled constants, and padding."""

MAX_PADDING_RATIO = 1024
"""Beyond MAX_FILL_BYTES, how many times its input the padding around a window op may be."""

MAX_SPARSE_ELEMENTS = 2**31
"""What one sparse weight stands for. It is expanded only when it is used."""

MAX_RANDOM_ELEMENTS = 2**28
"""All the inputs that are made up for one run."""

MAX_SOUND_SAMPLES = 2**28
"""Of one sound file, in all channels, and again once it is resampled. That is 1 GiB as float32."""

MAX_TENSOR_BYTES = 1 << 37
"""Of one result in the interpreter. A broadcast takes no memory, so no allocation would refuse it."""

MAX_ITERATIONS = 10_000_000
"""Of all loops together, in one run of the interpreter."""

MAX_WINDOW_EXCESS = 1 << 16
"""How much longer than its input a pooling window may be. It costs time, but no room in a file."""


def check_operation_count(count: int) -> None:
    """A reader calls this before it lowers anything, which makes the refusal quick."""
    if count > MAX_OPERATIONS:
        raise MirError(f"the model has more than {MAX_OPERATIONS:,} ops, which is the limit.")
