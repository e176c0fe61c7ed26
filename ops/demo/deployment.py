"""A throwaway deployment: librdkafka's in-memory broker, and `freshrecall serve` in a process of its own."""

from __future__ import annotations

import contextlib
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from freshrecall.ops.demo.broker import embedded_broker
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.kafka.settings import KafkaSettings
from freshrecall.streams.kafka.topics import topic_names

TOPICS = topic_names(KafkaSettings())
PARTITIONS = 4
STATUS_TIMEOUT_SECONDS = 5
LOG_TAIL_CHARACTERS = 2000


class DemoDeployment:
    def __init__(self, brokers: str, url: str, worker: subprocess.Popen[bytes], log: Path) -> None:
        self.kafka = KafkaSettings(brokers=brokers)
        self.url = url
        self._worker, self._log = worker, log
        self._http = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def status(self) -> dict[str, Any]:
        """The worker's /status, which is empty until it listens."""
        if self._worker.poll() is not None:
            cause = self._log.read_text(errors="replace")[-LOG_TAIL_CHARACTERS:].rpartition("freshrecall: ")[2].strip()
            raise FreshrecallError(f"the demo's worker stopped with status {self._worker.returncode}: {cause}")
        try:
            with self._http.open(f"{self.url}/status", timeout=STATUS_TIMEOUT_SECONDS) as response:
                return dict(json.load(response))
        except OSError:
            return {}


@contextlib.contextmanager
def throwaway_deployment(arguments: Sequence[str], port: int) -> Iterator[DemoDeployment]:
    """`arguments` go to `serve`. No setting comes from the environment, which may name a real deployment's."""
    try:
        with socket.create_server(("127.0.0.1", port)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
    except (OSError, OverflowError):
        raise FreshrecallError(f"cannot listen on port {port}; choose another --port") from None
    environment = {name: value for name, value in os.environ.items() if not name.startswith("FRESHRECALL_")}
    with (
        embedded_broker(dict.fromkeys(TOPICS.names(), PARTITIONS) | {TOPICS.journal: 1}) as brokers,
        tempfile.TemporaryDirectory(prefix="freshrecall-demo-", ignore_cleanup_errors=True) as folder,
    ):
        log = Path(folder) / "worker.log"
        serve = ["serve", "--brokers", brokers, "--data-dir", folder, "--http", address, *arguments]
        with log.open("wb") as output:
            worker = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *serve],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=environment,
                process_group=0,
            )
        try:
            yield DemoDeployment(brokers, f"http://{address}", worker, log)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)  # there is nothing to save
            worker.communicate()


def _serve_while_the_demo_lives() -> None:
    """Runs the `freshrecall` command. Its standard input closes when the demo ends, however that happens."""

    def watch() -> None:
        os.read(0, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    runpy.run_module("freshrecall.ops.cli", run_name="__main__")


if __name__ == "__main__":
    _serve_while_the_demo_lives()
