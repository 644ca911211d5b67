"""No compiler or flag changes a result."""

import shutil

import numpy as np
import pytest

import mir

from ..support import Cases, assert_agrees


@pytest.mark.frameworks  # each case builds the runtime anew
@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("cc", "-Ofast"),
        ("g++", "-ffast-math"),
        (
            "cc",
            "-fassociative-math -freciprocal-math -fno-signed-zeros -fno-trapping-math -ffinite-math-only",
        ),
        ("clang", "-funsafe-math-optimizations -fno-honor-nans"),
    ],
)
def test_fast_math_is_undone(monkeypatch, compiler, flags):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setenv("MIR_CFLAGS", flags)
    c = Cases()
    c.check(c.Exp(c.data(np.arange(8) * 0.3)), c.Cast(c.IsNaN(c.data([np.nan, 1])), dtype="float32"))
    assert_agrees(mir.compile(c.graph), c.feeds())
    assert np.float32(1e-38) / np.float32(100) > 0, "the library made this process flush subnormals"
