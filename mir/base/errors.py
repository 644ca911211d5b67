"""The errors that mir raises on purpose, and how names from a file appear in them."""

import json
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


def printable(text: str) -> str:
    """The text with escapes for whatever a terminal would not show as itself."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put `place` (a file, an op) in front of any MirError that does not name it yet."""
    try:
        yield
    except MirError as error:
        if str(place) not in str(error):
            error.args = (f"{place}: {error}",)
        raise


@contextmanager
def reading(path: object, problem: str) -> Iterator[None]:
    """Around a library's decoder, where damage can surface as any exception. Each error names the file."""
    with located(path):
        try:
            yield
        except MirError:
            raise
        except Exception as error:
            cause = getattr(error, "strerror", None)
            raise MirError(f"cannot read {path}: {cause}." if cause else problem) from error
