"""narrows as a user without a checkout has it: built from a git URL, and installed elsewhere."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
_BUILT_FROM = ("pyproject.toml", "README.md", "shared", "services", "loadgen")


def install(folder):
    """Returns a virtual environment with the wheel and what that requires, but no extra.

    Nothing is downloaded: the dependencies are links to those that the tests have.
    """
    if not shutil.which("git") or not find_spec("hatchling"):
        pytest.skip("git or hatchling is absent")
    _commit_working_tree(folder / "repository")
    url = f"narrows @ git+file://localhost{folder / 'repository'}@main"
    pip = [sys.executable, "-m", "pip", "--isolated", "--no-cache-dir"]
    _run(*pip, "wheel", "--no-index", "--no-deps", "--no-build-isolation", url, cwd=folder)

    venv.create(home := folder / "venv", symlinks=True)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    _link(project["dependencies"], packages_of(home), set())
    (wheel,) = folder.glob("*.whl")
    _run(*pip, "--python", home / "bin/python", "install", "--no-index", wheel, cwd=folder)
    return home


def packages_of(home):
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))


def _commit_working_tree(repository):
    """So that what is tested is not the last commit, and needs none."""
    _run("git", "init", "--initial-branch=main", repository)
    git = ["git", f"--git-dir={repository / '.git'}", f"--work-tree={ROOT}"]
    _run(*git, "add", *_BUILT_FROM, cwd=ROOT)
    _run(*git, "-c", "user.name=tests", "-c", "user.email=", "commit", "-m", "Build", cwd=ROOT)


def _link(requirements, packages, seen, extras=()):
    for wanted in map(Requirement, requirements):
        applies = (not wanted.marker or wanted.marker.evaluate({"extra": e}) for e in ("", *extras))
        if not any(applies) or str(wanted) in seen:
            continue
        seen.add(str(wanted))
        found = distribution(wanted.name)
        for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(found.locate_file(top))
        _link(found.requires or (), packages, seen, wanted.extras)


def _run(*command, cwd=None):
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env["GIT_CONFIG_GLOBAL"] = os.devnull
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
