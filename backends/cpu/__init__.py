"""The compiled CPU back end, and export to plain C.

lowering/ turns a graph into the steps of ir/. codegen/ writes them as C around the kernels in
kernels/, and runtime/ builds and runs that. executor.py and export.py are the two entry points.
"""

from .executor import CpuExecutor

__all__ = ["CpuExecutor"]
