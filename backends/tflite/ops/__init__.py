"""TFLite's operators as mir's, one file a family. Importing a family registers it."""

from . import (  # noqa: F401
    control,
    detection,
    elementwise,
    image,
    indexing,
    layout,
    linear,
    recurrent,
    reduction,
    signal,
    window,
)
from .node import RULES

__all__ = ["RULES"]
