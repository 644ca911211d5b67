"""Calling the command line as a user would, without the cost of a new process."""

from click.testing import CliRunner

from mir.cli import main


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), prog_name="mir")


def succeed(*arguments):
    """What a command that must succeed prints."""
    result = invoke("--traceback", *arguments)
    if result.exception and not isinstance(result.exception, SystemExit):
        raise result.exception
    assert result.exit_code == 0, result.output
    return result.stdout


def refuse(*arguments):
    """The one message of a command that must be refused."""
    result = invoke(*arguments)
    assert result.exit_code == 2, result.output
    assert result.stdout == ""
    assert result.stderr.startswith("error: ") and "\nerror: " not in result.stderr
    assert "mir itself failed" not in result.stderr
    return result.stderr
