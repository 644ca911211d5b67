"""int8 layers that are large enough for AMX: on this CPU if it has that, and emulated on any."""

import shlex
from pathlib import Path

import numpy as np
import pytest

import mir
from mir.backends.cpu.runtime import toolchain

from .cases import integer_layer
from .support import Cases

pytestmark = pytest.mark.frameworks
EMULATOR = shlex.quote(str(Path(__file__).with_name("emulated_amx.h")))


def large_layers():
    """Few of the sizes are whole tiles or chunks."""
    c, last = Cases(), {"data_format": "NHWC", "padding": "same_upper"}
    image, unsigned = c.quantized("N", 19, 17, 24), c.quantized(1, 7, 7, 70, dtype="uint8", zero_point=131)
    c.check(
        integer_layer(c, "Conv2D", image, (37, 24, 3, 3), per_channel=True, **last),
        integer_layer(c, "Conv2D", image, (34, 12, 3, 2), per_channel=True, groups=2, strides=(2, 1), **last),
        integer_layer(c, "Conv2D", image, (16, 24, 2, 2), per_channel=True, dilations=(2, 3), **last),
        integer_layer(c, "Conv2D", c.quantized(1, 20, 21, 3), (32, 3, 7, 7), per_channel=True, **last),
        integer_layer(c, "Conv2D", unsigned, (600, 70, 1, 1), per_channel=False, zero_point=125, **last),
    )
    stored, _, zero_point = c.DynamicQuantize(c.input("L", 1100))
    weights = c.rng.integers(-128, 128, (1100, 300), np.int8)
    c.check(c.IntegerMatMul(stored, weights, zero_point, np.int8(0)))
    return c


def assert_exact_on_amx():
    c = large_layers()
    model = mir.compile(c.graph, threads=2)
    for sizes in ({"N": 1, "L": 1}, {"N": 3, "L": 290}):
        feeds = c.feeds(**sizes)
        results = model(feeds)
        for name, expected in mir.run(c.graph, feeds).items():
            np.testing.assert_array_equal(results[name], expected, name, strict=True)
    assert sum(step.kernel == "amx_product" for step in model.profile(feeds)) == len(c.graph.outputs)


def test_on_this_cpu():
    if not toolchain.find_toolchain().target.amx:
        pytest.skip("this CPU has no AMX")
    assert_exact_on_amx()


def test_under_emulation(monkeypatch):
    monkeypatch.setenv("MIR_CFLAGS", f"-O1 -include {EMULATOR}")
    monkeypatch.setattr(toolchain, "_request_amx", lambda: True)
    assert_exact_on_amx()


def test_without_the_systems_permission_it_is_not_used(monkeypatch):
    monkeypatch.setenv("MIR_CFLAGS", f"-O2 -include {EMULATOR}")
    monkeypatch.setattr(toolchain, "_request_amx", lambda: False)
    assert not toolchain.find_toolchain().target.amx
