"""A short run of every target. `python -m tests.fuzz TARGET --seed N --seconds 0` repeats a trial."""

import pytest

from .trials import QUICK_TRIALS, trial


@pytest.mark.parametrize("target", QUICK_TRIALS)
@pytest.mark.frameworks
def test_any_input_works_or_gets_a_message(target, tmp_path):
    outcomes = set()
    for seed in range(QUICK_TRIALS[target]):
        (folder := tmp_path / f"seed-{seed}").mkdir()
        outcomes.add(trial(target, seed, folder))
    assert outcomes == {True, False}
