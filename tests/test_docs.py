"""The manual's examples run, and its links lead somewhere."""

import inspect
import re
import shutil
import subprocess
import sys
import textwrap

import pytest

import mir
import mir.backends.onnx
import mir.quantizer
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
@pytest.mark.frameworks
def test_examples_run(page, tmp_path):
    """Each page has a process of its own, as its examples may register ops and rules."""
    script = tmp_path / "example.py"
    script.write_text(script_of(read(page)), encoding="utf-8")
    folder = tmp_path / "folder"
    folder.mkdir()
    shutil.copy(MODEL, folder)
    done = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, f"the line numbers are those of {page}:\n{done.stderr}"


def anchors_of(text):
    """As GitHub names a page's headings."""
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links_of(page):
    """Each link into the project, as a path and an anchor."""
    prose = re.sub(r"`[^`\n]*`", "", CODE_BLOCK.sub("", read(page)))
    for file, anchor in re.findall(r'(?:\]\(|src=")(?!\w+:)([^)#"]*)#?([^)"]*)', prose):
        yield ((PROJECT / page).parent / file if file else PROJECT / page).resolve(), anchor


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_resolve(page):
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in links_of(page)
        if not path.exists() or (anchor and anchor not in anchors_of(read(path)))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    linked = {path for path, _ in links_of("README.md")}
    assert [page for page in PAGES[1:] if (PROJECT / page).resolve() not in linked] == []


@pytest.mark.parametrize("module", [mir, mir.edit, mir.quantizer, mir.rewrite, mir.backends.onnx])
def test_the_api_page_has_every_public_name(module):
    code = " ".join(re.findall(r"`[^`\n]+`", read("docs/api.md")))
    assert set(module.__all__) - set(re.findall(r"\w+", code)) == set()


@pytest.mark.parametrize("name", [name for name in mir.__all__ if inspect.isfunction(getattr(mir, name))])
def test_the_api_page_has_each_function_s_parameters(name):
    shown = re.search(rf"^\| `{name}\((.*?)\)`", read("docs/api.md"), re.MULTILINE)[1]
    assert re.findall(r"(?:^| )\**(\w+)", shown) == list(inspect.signature(getattr(mir, name)).parameters)


def test_no_page_holds_a_merge_conflict():
    assert [page for page in [*PAGES, "CHANGELOG.md"] if re.search(r"(?m)^[<>]{7} ", read(page))] == []
