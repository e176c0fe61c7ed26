"""The worker's end of the process that writes to Milvus, and the messages between the two.

pymilvus and Milvus Lite do their work row by row in Python. In the worker's process that would compete with
the engine for the GIL, so vectors leave it as packed arrays.
"""

from __future__ import annotations

import threading
import time

from msgspec import Struct

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.children import Child
from freshrecall.streams.milvus.settings import MilvusSettings


class Connect(Struct, tag=True):
    """Starts Milvus Lite in `folder` unless the settings name a server, and creates missing collections."""

    settings: MilvusSettings
    folder: str
    last_port: int  # Milvus Lite keeps its address over a restart, if it can
    dimensions: dict[str, int]  # by collection


class Write(Struct, tag=True):
    collection: str
    items: list[str]
    vectors: bytes  # float32 rows
    removed: list[str]


class Sweep(Struct, tag=True):
    """Says that every item has been written since `Connect`, so that all other rows can go."""

    collection: str


class Audit(Struct, tag=True):
    """Fails unless the collection holds as many rows as were written, and no others."""

    collection: str


Order = Connect | Write | Sweep | Audit


class Reply(Struct, tag=True):
    error: str | None = None
    port: int = 0
    upserted: int = 0
    deleted: int = 0


class MilvusError(FreshrecallError):
    """Milvus, or the process that writes to it, failed or did not answer."""


class WriterProcess:
    """Gives the child one order at a time."""

    def __init__(self) -> None:
        self._child: Child[Reply] = Child("freshrecall.streams.milvus.process", Reply)
        self.pid = self._child.process.pid

    def ask(self, order: Order, timeout: float) -> Reply:
        watchdog = threading.Timer(timeout, self.kill)  # sending blocks too, if the child hangs
        watchdog.daemon = True
        began = time.monotonic()
        watchdog.start()
        try:
            self._child.send(order)
            reply = self._child.receive(None)
        except (EOFError, OSError):
            late = time.monotonic() - began >= timeout
            raise MilvusError(f"no answer within {timeout:g} s" if late else "its process ended") from None
        finally:
            watchdog.cancel()
        assert reply is not None
        if reply.error is not None:
            raise MilvusError(reply.error)
        return reply

    def check(self) -> None:
        if self._child.process.poll() is not None:
            raise MilvusError("its process ended")

    def kill(self) -> None:
        """May be called from any thread. Nothing is lost: the next process writes everything again."""
        self._child.process.kill()

    def close(self) -> None:
        self._child.close()
