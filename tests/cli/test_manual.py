"""The manual's shell examples are valid, and its sessions print what it says that they do."""

import re
import shlex

import click
import pytest

from mir.cli import main
from tests.test_docs import CODE_BLOCK, PAGES, read

from .support import invoke

COMMAND = re.compile(r"^(?:\$ )?mir (.*)", re.MULTILINE)
FLAG = re.compile(r"`(--?[\w-]+)")


def blocks(page, *languages):
    return [block for block in CODE_BLOCK.finditer(read(page)) if block["language"] in languages]


@pytest.mark.parametrize("page", PAGES)
def test_commands_have_the_options_that_the_examples_use(page):
    for block in blocks(page, "sh", "console", ""):
        for line in COMMAND.findall(block["code"]):
            name, *arguments = shlex.split(line, comments=True)
            assert name in main.list_commands(None), line
            main.get_command(click.Context(main), name).make_context(name, arguments)


@pytest.mark.parametrize("name", main.list_commands(None))
def test_the_reference_lists_the_options_of_each_command(name):
    """Its own are in its row of the first table, and those that it shares come after that table."""
    commands, _, shared = read("docs/cli.md").partition("\n## ")
    row = re.search(rf"^\| `{name}` .*", commands, re.MULTILINE)[0]
    options = [each for each in main.get_command(None, name).params if isinstance(each, click.Option)]
    flags = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
    assert set(FLAG.findall(row)) - flags == set()
    assert flags - set(FLAG.findall(row + shared)) == set()


@pytest.mark.parametrize("page", ["docs/converting.md", "docs/debugging.md"])
def test_sessions_print_what_they_show(page):
    exec(blocks("docs/debugging.md", "python")[0]["code"], {})  # It plants the fault.
    sessions = blocks(page, "console")
    assert sessions
    for session in sessions:
        command, *shown = session["code"].splitlines()
        result = invoke(*shlex.split(command.removeprefix("$ mir ")))
        assert result.exit_code in (0, 1), result.output
        printed = without_noise(result.stdout)
        for line in shown:
            pattern = ".*".join(map(re.escape, without_noise(line).strip().split("...")))
            assert re.search(pattern, printed), f"{command} does not print {line!r}:\n{printed}"


def without_noise(text):
    """The errors of tensors that agree depend on the machine."""
    return re.sub(r"(?<=ok) +\S+e\S+ +\S+e\S+", "", text)
