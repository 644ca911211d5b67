"""The manual's examples run, and its links lead somewhere."""

import re
import shutil
import subprocess
import sys
import textwrap

import pytest

from mir.demo import MODEL
from tests.support.sources import PROJECT

PAGES = ["README.md", *(f"docs/{page.name}" for page in sorted(PROJECT.glob("docs/*.md")))]
CODE_BLOCK = re.compile(r"^( *)```(?P<language>\w*)\n(?P<code>.*?)^\1```$", re.MULTILINE | re.DOTALL)


def read(page):
    return (PROJECT / page).read_text(encoding="utf-8")


def script_of(text):
    """The ```python blocks of a page as one script, each line on the line that it has in the page."""
    script = ""
    for block in CODE_BLOCK.finditer(text):
        if block["language"] == "python":
            script += "\n" * (text.count("\n", 0, block.start("code")) - script.count("\n"))
            script += textwrap.dedent(block["code"])
    return script


def test_blocks_keep_their_line_numbers():
    page = "Title\n```python\na = 1\n```\n```py\nskipped\n```\n- item\n  ```python\n  b = 2\n  ```\n"
    assert dict(enumerate(script_of(page).splitlines(), 1)) == dict.fromkeys(range(1, 11), "") | {
        3: "a = 1",
        10: "b = 2",
    }


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(read(page))])
def test_examples_run(page, tmp_path):
    """Each page has a process of its own, as its examples may register ops and rules."""
    script = tmp_path / "example.py"
    script.write_text(script_of(read(page)), encoding="utf-8")
    folder = tmp_path / "folder"
    folder.mkdir()
    shutil.copy(MODEL, folder)
    done = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, f"the line numbers are those of {page}:\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES)
def test_links_to_files_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", CODE_BLOCK.sub("", read(page)))
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)[^)]*\)", prose)
    assert [target for target in targets if not ((PROJECT / page).parent / target).exists()] == []
