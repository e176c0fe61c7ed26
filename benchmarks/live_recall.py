"""Feeds a log to a worker as steady traffic, and gives the recall that it reports, to set beside `evaluate`'s.

python -m benchmarks.live_recall LOG_FOLDER
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from msgspec.json import encode

from benchmarks.workload import RATE
from freshrecall.ops.monitoring.live_recall import WINDOW
from tests.support.broker import Broker
from tests.support.workers import Deployment

STEP = RATE // 100  # events sent at once


def feed(deployment, worker, events):
    """Gives the recall in /status over the log's second half, read once for each window of trials."""
    producer, topic, began = deployment.producer(), deployment.topic("events"), time.monotonic()
    recalls, read_at = [], None
    for start in range(0, len(events), STEP):
        time.sleep(max(began + start / RATE - time.monotonic(), 0))
        for event in events.slice(start, STEP).to_pylist():
            producer.produce(topic, encode(event), str(event["user"]))
        producer.poll(0)
        if start >= len(events) // 2 and start % (RATE // 2) == 0:
            quality = worker.get("/status")["quality"]
            if read_at is None or quality["trials"] >= read_at + WINDOW:
                recalls += [] if read_at is None else [quality["recall"]["blend"]]
                read_at = quality["trials"]
    assert producer.flush(60) == 0
    worker.wait(events=len(events), lag=0)
    return recalls


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="it has an events.parquet in time order, and no features")
    events = pq.read_table(parser.parse_args().folder / "events.parquet", columns=["user", "item", "kind", "ts"])
    with (
        tempfile.TemporaryDirectory() as folder,
        Broker(Path(folder) / "kafka") as broker,
        Deployment(broker.address, folder) as deployment,
    ):
        recalls = feed(deployment, deployment.serve(), events)
    mean, trials = np.mean(recalls), len(recalls) * WINDOW
    print(f"Recall@20 {mean:.3f} ± {np.sqrt(mean * (1 - mean) / trials):.3f}, over {trials:,} trials")


if __name__ == "__main__":
    main()
