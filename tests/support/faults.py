"""Ways to harm a worker, and inputs that are valid but hard to take."""

import contextlib
import os
import subprocess
from pathlib import Path

from freshrecall.state.storage.saved import FORMAT_VERSION

UNREADABLE_ENTRY = b"FRJ" + bytes([FORMAT_VERSION]) + b"\xc1 is never MessagePack"


def processes_of(worker):
    """The command line of each live process in the worker's process group, by process id."""
    table = subprocess.run(["ps", "-Aww", "-o", "pid=,pgid=,stat=,args="], capture_output=True, text=True, check=True)
    rows = (line.split(None, 3) for line in table.stdout.splitlines())
    return {int(row[0]): row[3] for row in rows if int(row[1]) == worker.process.pid and row[2][0] != "Z"}


def damage_checkpoints(data_dir):
    """Overwrites stored pages. Damage to a table's index would stop RocksDB from opening, and the worker with it."""
    for table in data_dir.glob("checkpoints/*.sst"):
        if table.stat().st_size > 100_000:
            with table.open("r+b") as file:
                file.seek(table.stat().st_size // 3)
                file.write(b"\xa5" * 64)


def plantable(deployment, *arguments, env=None):
    """A worker whose `faults` folder arms the faults in planted/sitecustomize.py."""
    worker = deployment.worker(*arguments, env=env)
    worker.faults = worker.data_dir.parent / "faults"
    worker.faults.mkdir()
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent / "planted"), os.environ.get("PYTHONPATH")]))
    worker.env |= {"PYTHONPATH": path, "FRESHRECALL_TEST_FAULTS": str(worker.faults)}
    return worker


def stallable(deployment, *arguments, env=None):
    """A worker that `holding` can stall, and that calls 3 s without progress a stall."""
    worker = plantable(deployment, *arguments, env=env)
    (worker.faults / "may stall").touch()
    return worker


@contextlib.contextmanager
def holding(worker, stage):
    """Stops the records at `intake`, `learning`, `lists` or `commit`, or the worker at its `start`."""
    (mark := worker.faults / f"hold {stage}").touch()
    try:
        yield
    finally:
        mark.unlink()


def intake_of(worker):
    """Its process id, or None between two."""
    return next((pid for pid, command in processes_of(worker).items() if "streams.intake" in command), None)


def swelling_items(count):
    """Each has 3 kB, and 100 kB once its features are flattened."""
    features = {"k" * 400: {f"c{child}": "x" for child in range(250)}}
    return [{"item": f"swelling{n}", "features": features} for n in range(count)]


def costly_items(count, draw):
    """Half have many vectors, and half a list of numbers whose length varies."""
    vectors = {f"v{n}": [draw.random() for _ in range(16)] for n in range(256)}
    prices = ({"price_history": [draw.random() for _ in range(8 + n)]} for n in range(count // 2))
    return [{"item": f"costly{n}", "features": f} for n, f in enumerate([*[vectors] * (count // 2), *prices])]
