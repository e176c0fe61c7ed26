"""Reads the model for a request."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from freshrecall.ops.web.answers import HttpError

if TYPE_CHECKING:
    from freshrecall.models.engine import Engine
    from freshrecall.streams.worker.worker import Worker

T = TypeVar("T")


class Reader:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._caught_up = False

    async def read(self, function: Callable[[Engine], T], *, begun: bool = False) -> T:
        # A model that is still loading would give wrong lists. One that has lost Kafka is only getting older,
        # and rankers are better off with it than with errors.
        if not self._caught_up:
            if self._worker.unready:
                raise HttpError(503, "not_ready", "the worker is still catching up; /status says how far it is")
            self._caught_up = True
        return await self._worker.read(function, begun=begun)
