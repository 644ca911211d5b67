"""What a user installs: the wheel is whole, and works away from the checkout."""

import configparser
import os
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import EntryPoint

import pytest

from tests.support.sources import FOLDERS, PROJECT, installed_files


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy, so that building leaves nothing in the checkout and finds nothing stale there."""
    copy = tmp_path_factory.mktemp("source")
    for folder in FOLDERS:
        shutil.copytree(PROJECT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("setup.cfg", "pyproject.toml", ".gitignore", "LICENSE", "README.md"):
        shutil.copy(PROJECT / file, copy)
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    """Built by way of the source distribution, which must therefore be whole too."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, cwd=source)
    return next(folder.glob("*.whl"))


def run(*command, cwd):
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_"))
    }
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def declared_entry_points():
    config = configparser.ConfigParser()
    config.read(PROJECT / "setup.cfg", encoding="utf-8")
    return [
        EntryPoint(*line.split(" = "), group)
        for group, lines in config["options.entry_points"].items()
        for line in lines.strip().splitlines()
    ]


def test_the_wheel_holds_every_module_and_data_file_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == set(installed_files())


@pytest.mark.parametrize(
    "entry_point", declared_entry_points(), ids=lambda entry: f"{entry.group}:{entry.name}"
)
def test_entry_points_lead_somewhere(entry_point):
    assert callable(entry_point.load())


@pytest.mark.frameworks
def test_the_demo_runs_from_a_wheel_and_from_a_git_url(wheel, source, tmp_path):
    """One environment serves both, since installing the dependencies is what takes the time."""
    run("git", "init", "--quiet", cwd=source)
    run("git", "add", ".", cwd=source)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    run("git", *identity, "commit", "--quiet", "--message=Sources", cwd=source)

    run(sys.executable, "-m", "venv", "environment", cwd=tmp_path)
    pip, python, mir = (tmp_path / "environment" / "bin" / name for name in ("pip", "python", "mir"))
    for name, requirement in {"wheel": wheel, "git": f"git+{source.as_uri()}"}.items():
        folder = tmp_path / name
        folder.mkdir()
        run(pip, "install", "--no-compile", requirement, cwd=folder)

        assert "digits.svg" in run(mir, "demo", cwd=folder)
        assert "AvgPool2D" in (folder / "digits.svg").read_text(encoding="utf-8")
        # Only the required dependencies are here, so this shows that no reader needs its framework.
        modules = sorted({entry.module for entry in declared_entry_points()})
        run(python, "-c", f"import {', '.join(modules)}", cwd=folder)

        run(pip, "uninstall", "--yes", "mir-nn", cwd=folder)
