"""What a worker and its intake process tell each other."""

from __future__ import annotations

from msgspec import Struct, field

from freshrecall.streams.intake.formats import Formats
from freshrecall.streams.journal.entries import Offsets
from freshrecall.streams.kafka.refused import NewDeadLetters
from freshrecall.streams.kafka.settings import KafkaSettings
from freshrecall.streams.kafka.topics import Topics


class Setup(Struct, tag=True):
    kafka: KafkaSettings
    formats: Formats
    topics: Topics
    writer: str  # names this run of the intake in its blocks


class Progress(Struct, tag=True):
    """How far the worker is with the intake's blocks. It is also the worker's heartbeat."""

    applied: int = 0  # the number of the intake's last block that the engine has applied
    settled: int = 0  # and of the last whose lists are delivered
    offsets: Offsets = field(default_factory=dict)
    full: bool = False  # too many lists are owed to take more records
    stopping: bool = False


class Owned(Struct, tag=True):
    """The input partitions that the group has given this intake."""

    partitions: list[tuple[str, int]]
    rebalances: int


class Drained(Struct, tag=True):
    """The intake was told to stop, and this is the number of its last block."""

    blocks: int


class Failed(Struct, tag=True):
    cause: str


ToIntake = Setup | Progress
FromIntake = Owned | NewDeadLetters | Drained | Failed
