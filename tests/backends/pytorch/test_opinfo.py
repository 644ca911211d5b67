"""PyTorch's OpInfo samples through `torch.export`: mir gives PyTorch's result, or refuses.

`python -m tests.backends.pytorch.opinfo` prints the totals.
"""

import pytest

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]
pytest.importorskip("torch")

PARTS = 4
LEAST_RIGHT = 0.72


@pytest.mark.parametrize("part", range(PARTS))
def test_none_is_wrong_and_most_are_right(part):
    from . import opinfo  # the database takes seconds to import

    verdicts = opinfo.verdicts(sorted(opinfo.OPS)[part::PARTS])
    assert verdicts["wrong"] == []
    assert len(verdicts["right"]) > 300
    assert len(verdicts["right"]) >= LEAST_RIGHT * sum(map(len, verdicts.values()))
