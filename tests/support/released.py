"""Earlier releases, each installed from this repository's history into a virtual environment of its own."""

import fcntl
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support import broker

RELEASES = {
    "0.1.0": "a4749fa3b27614de941c276ff4973a9522e071a9",
}
CACHE = broker.CACHE.parent
ROOT = Path(__file__).parents[2]


class Release(NamedTuple):
    version: str
    folder: Path

    @property
    def source(self):
        """The files of its commit."""
        return self.folder / "source"

    @property
    def python(self):
        return self.folder / "venv" / "bin" / "python"


def succeed(*command, **options):
    """Runs a command, however long it takes, and gives its output."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{command} exited with {result.returncode}:\n{result.stderr[-4000:]}"
    return result.stdout


def freshrecall(*arguments, python=sys.executable):
    """Runs the `freshrecall` command of this build, or of the install that `python` belongs to."""
    return succeed(python, "-m", "freshrecall.ops.cli", *arguments)


def made_once(folder, make):
    """Has `make(folder)` fill a folder, unless an earlier run finished that. Runs side by side wait for each other."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "finished").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)  # in place, as a virtual environment cannot be moved
            (folder / "finished").touch()
    return folder


def installed(version):
    """A release, installed on first use. Skips the test if that is needed and git does not have the commit."""
    commit = RELEASES[version]

    def install(folder):
        lookup = ["git", "cat-file", "-e", f"{commit}^{{commit}}"]
        if not shutil.which("git") or subprocess.run(lookup, cwd=ROOT, capture_output=True).returncode:
            pytest.skip(f"release {version} is installed from commit {commit[:7]}, which git does not have here")
        release, archive = Release(version, folder), folder / "source.tar"
        succeed("git", "archive", "--prefix=source/", "--output", archive, commit, cwd=ROOT)
        succeed("tar", "-xf", archive, cwd=folder)
        succeed(sys.executable, "-m", "venv", folder / "venv")
        succeed(release.python, "-m", "pip", "install", "--no-compile", release.source)

    return Release(version, made_once(CACHE / f"release-{commit[:7]}-{sys.implementation.cache_tag}", install))
