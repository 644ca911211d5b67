"""No node case is wrong. `python -m benchmarks.tflite nodes` also runs the expanded ones."""

import pytest

from .node_cases import converts, numeric_cases


@pytest.mark.frameworks
def test_each_case_is_right_or_refused(tmp_path):
    cases = [case for case in numeric_cases() if "_expanded" not in case.name]
    converted, wrong = 0, []
    for case in cases:
        try:
            converted += converts(case, tmp_path)
        except (AssertionError, RuntimeError) as error:
            wrong.append(f"{case.name}: {' '.join(str(error).split())[:200]}")
    assert not wrong, "\n".join(wrong)
    assert converted > 0.75 * len(cases)
