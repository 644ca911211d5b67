"""The targets of every `*_trials.py` in this folder.

Such a module has `TARGETS`, a dict of name to `trial(folder, rng)`. A trial makes one input in the folder,
returns whether mir accepted it, and raises if it found a fault. The module's `QUICK_TRIALS`, if it has any,
says how many seeds of a target the test suite tries; those must include an accepted and a refused input.
"""

import importlib
import random
from pathlib import Path

from .cap import capped

TARGETS, QUICK_TRIALS = {}, {}
for _path in sorted(Path(__file__).parent.glob("*_trials.py")):
    _module = importlib.import_module(f".{_path.stem}", __package__)
    TARGETS |= _module.TARGETS
    QUICK_TRIALS |= getattr(_module, "QUICK_TRIALS", {})


def trial(target, seed, folder):
    """The same target and seed give the same input, which is left in `folder`."""
    with capped():
        return TARGETS[target](folder, random.Random(f"{target} {seed}"))
