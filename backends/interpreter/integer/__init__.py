"""Kernels for quantized tensors, in the arithmetic of LiteRT's reference kernels or in that of ONNX."""

from .in_floats import run_in_floats
from .kernels import IntegerKernels, takes

__all__ = ["IntegerKernels", "run_in_floats", "takes"]
