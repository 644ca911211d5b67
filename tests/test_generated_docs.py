import pytest

from tools.generate_docs import DOCS, PAGES


@pytest.mark.parametrize("page", PAGES)
def test_the_page_is_current(page):
    assert (DOCS / page).read_text(encoding="utf-8") == PAGES[page](), "run python -m tools.generate_docs"
