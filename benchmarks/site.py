"""A deployment on Apache Kafka for one measurement, and what its processes use."""

import contextlib
import shutil
import tempfile
import time
from pathlib import Path

import psutil
from confluent_kafka.admin import AdminClient

from freshrecall.ops.commands.transfer import restore
from freshrecall.streams.kafka.cluster import Cluster
from freshrecall.streams.kafka.settings import KafkaSettings
from freshrecall.streams.kafka.topics import topic_names
from tests.support.workers import Deployment

TIMEOUT_SECONDS = 900


@contextlib.contextmanager
def deployed(bench):
    folder = Path(tempfile.mkdtemp(dir=bench.work))
    with Deployment(bench.brokers(), folder) as deployment:
        kafka = KafkaSettings(brokers=deployment.brokers, prefix=deployment.prefix)
        cluster = Cluster(kafka)
        cluster.connect()
        cluster.create_missing(topic_names(kafka))
        yield deployment
    admin = AdminClient({"bootstrap.servers": deployment.brokers, "log_level": 0})
    ours = [name for name in admin.list_topics(timeout=30).topics if name.startswith(deployment.prefix)]
    for deletion in admin.delete_topics(ours).values():
        deletion.result()
    shutil.rmtree(folder)


def seeded_worker(deployment, source):
    """A worker with default settings, Milvus Lite included, that will start from a snapshot or a peer."""
    worker = deployment.worker(env={"FRESHRECALL_MILVUS_ENABLED": "true"})
    restore(str(source), worker.data_dir)
    return worker


def start(worker):
    """Gives the seconds from launch to ready."""
    began = time.perf_counter()
    worker.start().wait(TIMEOUT_SECONDS)
    return time.perf_counter() - began


def settle(worker):
    """Waits until no input and no vector is waiting."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not ((status := worker.status()) and status["lag"] == 0 and status["milvus"]["complete"]):
        assert time.monotonic() < deadline, status
        time.sleep(0.25)
    return status


def usage(worker, status):
    """Resident MB and CPU seconds: of the worker with its helpers, and apart from them, of Milvus Lite."""
    totals = {"worker": [0, 0], "milvus": [0, 0]}
    main = psutil.Process(worker.process.pid)
    for process in [main, *main.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            total = totals["milvus" if process.pid == (status["milvus"] or {}).get("pid") else "worker"]
            is_fork = process != main and process.cmdline() == main.cmdline()  # a checkpoint's, which shares its memory
            total[0] += (process.memory_full_info().uss if is_fork else process.memory_info().rss) / 1e6
            total[1] += sum(process.cpu_times()[:2])
    return totals


def megabytes(used):
    """Of all the processes that `usage` counted."""
    return sum(memory for memory, _ in used.values())
