"""What a user installs: the wheel is whole, and works away from the checkout."""

import configparser
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import EntryPoint

import numpy as np
import pytest
from PIL import Image

import mir
from mir import demo
from tests.quantizer.test_weight_only import language_model
from tests.support.sources import FOLDERS, PROJECT, installed_files
from tests.test_docs import CODE_BLOCK, read, script_of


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


def save_readme_files(folder):
    """Small stand-ins for the files that the README's examples name."""
    torch = pytest.importorskip("torch")

    class Classifier(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.head = torch.nn.Conv2d(3, 8, 3), torch.nn.Linear(8, 4)

        def forward(self, x):
            return self.head(self.conv(x).relu().mean((2, 3)))

    torch.manual_seed(0)
    program = torch.export.export(Classifier().eval(), (torch.zeros(1, 3, 8, 8),))
    torch.export.save(program, folder / "model.pt2")
    for name in ("model.onnx", "model.tflite"):
        mir.save(mir.load(program), folder / name)
    mir.save(language_model(), folder / "llm.onnx")
    shutil.copy(demo.MODEL, folder)
    (folder / "photos").mkdir()
    for index, image in enumerate(np.load(demo.SAMPLES)["images"]):
        Image.fromarray(np.uint8(255 * image[0])).save(folder / "photos" / f"{index}.png")


def run_readme(programs, folder):
    """Runs its `mir` commands and its Python, each on a fresh copy of the files."""
    originals = folder / "originals"
    originals.mkdir()
    save_readme_files(originals)
    lines = [line for block in CODE_BLOCK.finditer(read("README.md")) for line in block["code"].splitlines()]
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("mir ")]
    assert commands
    for index, (program, *arguments) in enumerate(
        [*commands, ["python", "-c", script_of(read("README.md"))]]
    ):
        copy = shutil.copytree(originals, folder / str(index))
        output = copy / arguments[arguments.index("-o") + 1] if "-o" in arguments else None
        if output:
            output.unlink(missing_ok=True)
        printed = run(programs / program, *arguments, cwd=copy)
        assert printed
        assert "not verified" not in printed
        assert output is None or output.exists()


@pytest.mark.frameworks
def test_the_readme_works_from_a_wheel_and_the_demo_from_a_git_url(wheel, source, tmp_path):
    """One environment serves both, since installing the dependencies is what takes the time."""
    run("git", "init", "--quiet", cwd=source)
    run("git", "add", ".", cwd=source)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    run("git", *identity, "commit", "--quiet", "--message=Sources", cwd=source)
    run(sys.executable, "-m", "venv", "environment", cwd=tmp_path)
    programs = tmp_path / "environment" / "bin"

    run(programs / "pip", "install", "--no-compile", wheel, cwd=tmp_path)
    # Only the required dependencies are here, so this shows that no reader needs its framework.
    modules = sorted({entry.module for entry in declared_entry_points()})
    run(programs / "python", "-c", f"import {', '.join(modules)}", cwd=tmp_path)
    run_readme(programs, tmp_path)
    run(programs / "pip", "uninstall", "--yes", "mir-nn", cwd=tmp_path)

    run(programs / "pip", "install", "--no-compile", f"git+{source.as_uri()}", cwd=tmp_path)
    assert "digits.svg" in run(programs / "mir", "demo", cwd=tmp_path)
    assert "AvgPool2D" in (tmp_path / "digits.svg").read_text(encoding="utf-8")
