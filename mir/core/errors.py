"""The errors that mir raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager


class MirError(Exception):
    """Bad input or usage. The message says what is wrong, where, and what to do."""


class LimitError(MirError):
    """Refuses the whole model, wherever it arises: nothing may try another way round it."""


class UnknownTypeError(MirError):
    """A dtype or rank was needed that is only known once the graph runs."""


def shortened(name: str) -> str:
    """A name for a message. Converters join the names of all the ops that they fused into one."""
    return name if len(name) <= 100 else f"{name[:60]}...{name[-30:]}"


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put `place` (a file, an op) in front of any MirError that does not name it yet."""
    try:
        yield
    except MirError as error:
        if str(place) not in str(error):
            error.args = (f"{place}: {error}",)
        raise
