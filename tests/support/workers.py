"""Real `freshrecall serve` processes, and ordinary Kafka clients to talk to them."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition

from tests.support.broker import free_port
from tests.support.programs import run

START_SECONDS = 240  # a first start compiles the kernels


def wait_for(condition, what="a condition", timeout=60, every=0.05):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(every)
    return value


class ServeProcess:
    """One worker. `start()` after it has ended is a restart with the same data folder and address."""

    def __init__(self, folder, arguments, env, drained=lambda: True):
        folder.mkdir(parents=True, exist_ok=True)
        self.data_dir, self.log_file = folder / "data", folder / "log"
        self.url = f"http://127.0.0.1:{free_port()}"
        self.arguments, self.env = list(map(str, arguments)), env
        self.process = None
        self._drained = drained
        self.python = sys.executable  # another install's Python starts another release

    def start(self):
        place = ["--data-dir", self.data_dir, "--http", self.url.removeprefix("http://")]
        command = [self.python, "-m", "freshrecall.ops.cli", "serve", *place, *self.arguments]
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | self.env, process_group=0)
        return self

    def get(self, path):
        token = self.env.get("FRESHRECALL_HTTP_TOKEN")
        request = urllib.request.Request(self.url + path, headers={"Authorization": f"Bearer {token}"} if token else {})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as response:
            return json.load(response)

    def status(self):
        """/status, or None while it does not answer."""
        assert self.process.poll() is None, f"the worker exited with {self.process.returncode}:\n{self.log()[-4000:]}"
        with contextlib.suppress(OSError):
            return self.get("/status")
        return None

    def wait(self, timeout=60, **expected):
        """Waits until the worker is ready and /status has these values.

        A lag of 0 is confirmed with Kafka: on a busy machine, /status can answer with an earlier measurement.
        """
        expected, seen = {"ready": True} | expected, {}

        def shown():
            seen.update(self.status() or {})
            return all(seen.get(key) == value for key, value in expected.items())

        def reached():
            return shown() and (expected.get("lag") != 0 or (self._drained() and shown()))

        try:
            wait_for(reached, expected, timeout)
        except AssertionError as error:
            raise AssertionError(f"{error}\nlast status: {seen}\n{self.log()[-4000:]}") from None
        return seen

    def log(self):
        return self.log_file.read_text(errors="replace")

    def stop(self, how=signal.SIGTERM):
        """Signals the worker alone, not its children, and gives its exit status."""
        self.process.send_signal(how)
        return self.process.wait(30)

    def signal_all(self, how):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, how)

    def refusal(self):
        """Waits for the worker to stop with an error, and gives its last words."""
        assert self.process.wait(START_SECONDS) == 1, self.log()[-4000:]
        return self.log().rpartition("freshrecall: ")[2]


class Deployment:
    """Workers and topics under one new prefix. Milvus is off unless `env` turns it on."""

    def __init__(self, brokers, folder):
        self.brokers, self.folder = brokers, Path(folder)
        self.prefix = f"t{uuid.uuid4().hex[:10]}"
        self.workers = []
        self._config = {
            "bootstrap.servers": brokers,
            "log_level": 0,
            "reconnect.backoff.max.ms": 500,
            "socket.timeout.ms": 10_000,
        }

    def topic(self, role):
        return f"{self.prefix}.{role}"

    def worker(self, *arguments, env=None):
        """A worker that is not started yet."""
        arguments = ["--brokers", self.brokers, "--prefix", self.prefix, *arguments]
        env = {"FRESHRECALL_MILVUS_ENABLED": "false"} | (env or {})
        self.workers.append(ServeProcess(self.folder / f"worker-{len(self.workers)}", arguments, env, self._drained))
        return self.workers[-1]

    def serve(self, *arguments, env=None):
        """A worker that is ready."""
        worker = self.worker(*arguments, env=env).start()
        worker.wait(START_SECONDS)
        return worker

    def command(self, name, *arguments, env=None):
        """Runs one of freshrecall's commands on this deployment."""
        place = ["--brokers", self.brokers, "--prefix", self.prefix]
        return run(
            sys.executable, "-m", "freshrecall.ops.cli", name, *place, *map(str, arguments), env=env, timeout=600
        )

    def consumer(self, group):
        return contextlib.closing(Consumer(self._config | {"group.id": group}))

    def producer(self, **config):
        ordered = {"enable.idempotence": True, "partitioner": "murmur2_random"}
        return Producer(self._config | ordered | {key.replace("_", "."): value for key, value in config.items()})

    def send(self, records, role="events", key="user", producer=None, **options):
        """Sends dicts as JSON keyed by their `key` field, and bytes or None as they are."""
        producer = self.producer() if producer is None else producer
        failures = []
        for record in records:
            name = record.get(key) if isinstance(record, dict) else None
            value = json.dumps(record).encode() if isinstance(record, dict) else record
            while len(producer) >= 50_000:
                producer.poll(0.01)
            producer.produce(
                self.topic(role),
                value,
                name and str(name),
                on_delivery=lambda e, _: e and failures.append(e),
                **options,
            )
        assert producer.flush(120) == 0
        assert not failures

    def read(self, role):
        """Every message now on a topic."""
        consumer = Consumer(self._config | {"group.id": "tests", "enable.partition.eof": True, "fetch.wait.max.ms": 10})
        with contextlib.closing(consumer):
            unfinished = set(consumer.list_topics(self.topic(role), 30).topics[self.topic(role)].partitions)
            consumer.assign([TopicPartition(self.topic(role), p, OFFSET_BEGINNING) for p in unfinished])
            messages = []
            while unfinished:
                message = consumer.poll(60)
                assert message is not None, f"{self.topic(role)} cannot be read"
                if not message.error():
                    messages.append(message)
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    unfinished.discard(message.partition())
            return messages

    def group_lag(self, group, *roles):
        """The records on these topics that the group has not committed, by Kafka's own account."""
        with self.consumer(group) as consumer:
            topics = (consumer.list_topics(name, 30).topics[name] for name in map(self.topic, roles))
            partitions = [TopicPartition(topic.topic, n) for topic in topics for n in topic.partitions]
            ends = [(consumer.get_watermark_offsets(c, 30), c.offset) for c in consumer.committed(partitions, 30)]
        return sum(max(0, high - max(low, committed)) for (low, high), committed in ends)

    def _drained(self):
        with contextlib.suppress(KafkaException):
            return self.group_lag(self.prefix, "events", "catalog") == 0
        return False

    def lists(self, role="candidates"):
        """What compaction would leave: each user's last list, or None for a tombstone."""
        last = {message.key().decode(): message.value() for message in self.read(role)}
        return {user: value and json.loads(value) for user, value in last.items()}

    def close(self):
        for worker in self.workers:
            if worker.process:
                worker.signal_all(signal.SIGKILL)
                worker.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
