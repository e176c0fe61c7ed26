"""The worker's end of the process that writes to Milvus.

pymilvus and Milvus Lite do their work row by row in Python. In the worker's process that would compete with
the engine for the GIL, so vectors leave it as packed arrays.
"""

from __future__ import annotations

import threading
import time

from freshrecall.streams.children import Child
from freshrecall.streams.milvus.messages import MilvusCommand, MilvusError, MilvusResult


class WriterProcess:
    """Gives the child one command at a time."""

    def __init__(self) -> None:
        self._child: Child[MilvusResult] = Child("freshrecall.streams.milvus.process", MilvusResult)
        self.pid = self._child.process.pid

    def call(self, command: MilvusCommand, timeout: float) -> MilvusResult:
        watchdog = threading.Timer(timeout, self.kill)  # sending blocks too, if the child hangs
        watchdog.daemon = True
        began = time.monotonic()
        watchdog.start()
        try:
            self._child.send(command)
            result = self._child.receive(None)
        except (EOFError, OSError):
            late = time.monotonic() - began >= timeout
            raise MilvusError(f"no answer within {timeout:g} s" if late else "its process ended") from None
        finally:
            watchdog.cancel()
        assert result is not None
        if result.error is not None:
            raise MilvusError(result.error)
        return result

    def check(self) -> None:
        if self._child.process.poll() is not None:
            raise MilvusError("its process ended")

    def kill(self) -> None:
        """May be called from any thread. Nothing is lost: the next process is given everything again."""
        self._child.process.kill()

    def close(self) -> None:
        self._child.close()
