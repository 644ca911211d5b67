"""From ops to steps. One file holds each family of ops; plan.py drives them over a graph."""

from .convolution import ConvolutionLowering
from .elementwise import ElementwiseLowering
from .image import ImageLowering
from .reduction import ReductionLowering


class Lowering(ConvolutionLowering, ElementwiseLowering, ImageLowering, ReductionLowering):
    """Every op that has a C form."""
