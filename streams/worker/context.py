"""What a worker's parts know of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from freshrecall.models.settings import Profile
from freshrecall.streams.kafka.topics import Topics
from freshrecall.streams.worker.settings import Configuration


@dataclass
class WorkerContext:
    name: str
    settings: Configuration
    topics: Topics
    profiles: dict[str, Profile]  # by topic
    download: Callable[[str, Path], None]
    change_settings: bool
    preload: Callable[[], None]
    activity: str = "starting"
    stopping: bool = False

    def tell(self, activity: str) -> None:
        if not self.stopping:
            self.activity = activity
