"""The in-process index beside faiss and USearch, on one thread, under updates.

Each runs in a process of its own, with a time limit. A peer that is not installed is reported as such.
"""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks.peers.vector_indexes import INDEXES
from freshrecall.models.engine import Engine

ROOT = Path(__file__).parents[1]
SECONDS_PER_MILLION = 140  # for each index
MIN_SECONDS, MAX_SECONDS = 30, 400


def measure(bench, name, vectors):
    """What the index's process had printed when it ended, or when its time did."""
    seconds = min(max(SECONDS_PER_MILLION * vectors / 1e6, MIN_SECONDS), MAX_SECONDS)
    command = [sys.executable, "-m", "benchmarks.peers.vector_trial", name, str(vectors)]
    environment = bench.environment(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, cwd=ROOT, env=environment, timeout=seconds, check=True)
        printed, cells = done.stdout, {}
    except subprocess.TimeoutExpired as late:
        printed, cells = late.stdout or b"", {"Outcome": f"stopped after {seconds:.0f} s"}
    figures = {key: value for line in printed.splitlines() for key, value in json.loads(line).items()}
    return {"Outcome": "finished"} | figures | cells


def run(bench):
    Engine().warm_up()  # or the compilation would count against the time
    (bench.results.folder / "indexes.json").unlink(missing_ok=True)  # or a stopped run would show older figures
    for vectors in bench.vectors:
        for name in INDEXES:
            bench.results.add("indexes", f"{name}, {vectors:,} vectors", measure(bench, name, vectors))
