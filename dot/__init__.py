"""Pictures of graphs."""

from .dumper import DotDumper
from .writer import write

__all__ = ["DotDumper", "write"]
