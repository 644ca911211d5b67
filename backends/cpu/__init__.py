"""The compiled CPU back end, and export to plain C.

A graph is lowered to steps (lowering/, plan.py), which are fused (fusion.py), written as C around
the kernels in kernels/ (emission.py), built and cached (toolchain.py, cache.py), and run in one
arena (arena.py, runtime.py).
"""

from .executor import CpuExecutor

__all__ = ["CpuExecutor"]
