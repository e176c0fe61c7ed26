"""Outside programs that tests drive. A test that lacks one skips and says which."""

import os
import shutil
import subprocess
import sys

import pytest


def program(*names):
    """The path of the first of these that is installed."""
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"{names[0]} is not installed")


def run(*command, env=None, **options):
    """Runs a command with this Python's scripts, `freshrecall` among them, first on the PATH."""
    path = {"PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"], "no_proxy": "127.0.0.1"}
    env = os.environ | path | (env or {})
    return subprocess.run(command, env=env, capture_output=True, text=True, **{"timeout": 120} | options)
