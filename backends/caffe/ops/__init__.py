"""What Caffe's layers compute, in mir's ops."""

from . import detection, elementwise, layout, learned, normalization, recurrent, window  # noqa: F401
from .node import RULES

__all__ = ["RULES"]
