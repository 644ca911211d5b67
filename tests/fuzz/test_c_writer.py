"""A short run of the C writer's targets. Each trial builds a program, so they are not quick tests."""

import pytest

from tests.backends.cpu.embedded.test_kernels import needs_qemu

from .trials import trial


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("target", "count"),
    [
        ("c-integers", 2),
        pytest.param("c-integers-arm", 4, marks=needs_qemu),
        pytest.param("c-floats-arm", 1, marks=needs_qemu),
        ("c-control", 2),
        ("c-quantized", 1),
        ("c-litert", 2),
        ("c-damaged", 12),
    ],
)
def test_exported_c_is_right(target, count, tmp_path):
    accepted = 0
    for seed in range(count):
        (folder := tmp_path / f"seed-{seed}").mkdir()
        accepted += trial(target, seed, folder)
    assert accepted
