"""Kernels for quantized tensors, which give the same bits as LiteRT's reference kernels."""

from .kernels import IntegerKernels, takes

__all__ = ["IntegerKernels", "takes"]
