"""Packages with channels of their own: the one in docs/channels.md, and variations on it."""

import re
import sys
from pathlib import Path

from tests.support.programs import run

GUIDE = (Path(__file__).parents[2] / "docs" / "channels.md").read_text()
GUIDE_FILES = dict(re.findall(r"^`([\w.]+)`[^\n]*:\n\n```\w+\n(.*?)```", GUIDE, re.DOTALL | re.MULTILINE))


def write_guide(folder):
    folder.mkdir(exist_ok=True)
    for name, text in GUIDE_FILES.items():
        (folder / name).write_text(text)
    return folder


def register(folder, channels, source=""):
    """Leaves in the folder what pip would, for the guide's module with `source` added. `channels` names its classes."""
    write_guide(folder)
    (folder / "next_up.py").write_text(GUIDE_FILES["next_up.py"] + source)
    (metadata := folder / "next_up-1.0.dist-info").mkdir(exist_ok=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: next-up\nVersion: 1.0\n")
    points = "".join(f"{name} = next_up:{kind}\n" for name, kind in channels.items())
    (metadata / "entry_points.txt").write_text(f"[freshrecall.channels]\n{points}")


def python_with(folder, *arguments):
    """Installed channels are found once in a process, so each case needs a process of its own."""
    env = {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}
    return run(sys.executable, *arguments, env=env, cwd=folder, timeout=None)
