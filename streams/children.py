"""Child processes that exchange typed messages with the worker and never outlive it.

They do the per-record Python work, which in a thread would keep the engine waiting for the GIL.
"""

from __future__ import annotations

import contextlib
import logging
import os
import select
import signal
import subprocess
import sys
import threading
from multiprocessing.connection import Connection, Pipe
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct

T = TypeVar("T")

NICENESS = 10  # for children whose work can wait, so that lists go first


class Logged(Struct, tag=True):
    """A child's log record, which the worker writes in its own format."""

    name: str
    level: int
    text: str


class Link(Generic[T]):
    """One end of the connection. Raises EOFError or OSError once the other end is gone."""

    def __init__(self, connection: Connection, incoming: Any) -> None:
        self._connection = connection
        self._decoder = msgspec.msgpack.Decoder(incoming | Logged)
        self._sending = threading.Lock()

    def send(self, message: Struct) -> None:
        with self._sending:
            self._connection.send_bytes(msgspec.msgpack.encode(message))

    def receive(self, timeout: float | None = 0) -> T | None:
        while self._wait(select.POLLIN, timeout):
            message: T | Logged = self._decoder.decode(self._connection.recv_bytes())
            if not isinstance(message, Logged):
                return message
            logging.getLogger(message.name).log(message.level, "%s", message.text)
        return None

    def congested(self) -> bool:
        """Whether `send` would block, because the other end has stopped reading."""
        return not self._wait(select.POLLOUT, 0)

    def _wait(self, event: int, timeout: float | None) -> bool:
        poller = select.poll()
        poller.register(self._connection, event)
        return bool(poller.poll(None if timeout is None else timeout * 1000))


class Child(Link[T]):
    """Runs `module`, which calls `Parent`."""

    def __init__(self, module: str, incoming: Any) -> None:
        ours, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-P", "-m", module, str(theirs.fileno())]
            environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
            self.process = subprocess.Popen(
                command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL, env=environment
            )
        super().__init__(ours, incoming)

    def hang_up(self) -> None:
        """Tells the child to exit."""
        self._connection.close()

    def close(self, timeout: float = 0) -> None:
        """Hangs up, and kills the child if it has not exited after `timeout` seconds."""
        self.hang_up()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout)
        self.process.kill()
        self.process.wait()


class Parent(Link[T]):
    """The child's end. The child must exit when `receive` fails."""

    def __init__(self, incoming: Any) -> None:
        super().__init__(Connection(int(sys.argv[1])), incoming)
        # A terminal or a service manager signals the whole process group, and the worker decides the order of stopping.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[_Forwarder(self)])


class _Forwarder(logging.Handler):
    def __init__(self, link: Link[Any]) -> None:
        super().__init__()
        self._link = link

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):
            self._link.send(Logged(record.name, record.levelno, self.format(record)))
