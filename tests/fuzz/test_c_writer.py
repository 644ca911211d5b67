"""A short run of the C writer's targets. Each trial builds a program, so they are not quick tests."""

import pytest

from tests.backends.cpu.embedded.test_kernels import needs_qemu

from .trials import trial


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("target", "seeds"),
    [
        ("c-integers", range(2)),
        pytest.param("c-integers-arm", [0, 1, 2, 156], marks=needs_qemu),  # 156 leaves GCC short of registers
        pytest.param("c-floats-arm", range(1), marks=needs_qemu),
        ("c-control", range(2)),
        ("c-quantized", range(1)),
        ("c-litert", range(2)),
        ("c-damaged", range(12)),
    ],
)
def test_exported_c_is_right(target, seeds, tmp_path):
    accepted = 0
    for seed in seeds:
        (folder := tmp_path / f"seed-{seed}").mkdir()
        accepted += trial(target, seed, folder)
    assert accepted
