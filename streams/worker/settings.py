"""Settings of the worker."""

from __future__ import annotations

from typing import Annotated, Protocol

from msgspec import Meta, Struct

from freshrecall.models.settings import ModelSettings, Profile
from freshrecall.state.jit.threads import MAX_THREADS
from freshrecall.state.storage.backup_settings import BackupSettings
from freshrecall.streams.intake.formats import Formats
from freshrecall.streams.kafka.settings import KafkaSettings
from freshrecall.streams.milvus.settings import MilvusSettings
from freshrecall.streams.wire.types import WireSettings


class WorkerSettings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    data_dir: Annotated[str, Meta(min_length=1, description="The folder for this worker's checkpoints")] = (
        "freshrecall-data"
    )
    peers: Annotated[
        tuple[str, ...],
        Meta(description="URLs of other workers, asked for a snapshot when the journal alone is not enough"),
    ] = ()
    threads: Annotated[
        Annotated[int, Meta(ge=1, le=MAX_THREADS)] | None,
        Meta(description="Threads that learn and make lists. Unset is one a core, within a container's limit, up to 8"),
    ] = None
    checkpoint_seconds: Annotated[float, Meta(gt=0, le=600, description="Seconds between checkpoints")] = 60.0
    checkpoint_records: Annotated[
        int, Meta(ge=1, description="Checkpoint sooner after this many records, which keeps a restart short")
    ] = 1_000_000
    compare_seconds: Annotated[
        float, Meta(gt=0, le=86_400, description="Seconds between comparisons of the workers' models, while they learn")
    ] = 10.0
    max_owed_lists: Annotated[
        int, Meta(ge=1, description="In a backlog, learning waits once this many users are waiting for a list")
    ] = 1_000_000


class Configuration(Protocol):
    """The settings that a worker reads."""

    @property
    def model(self) -> ModelSettings: ...
    @property
    def fields(self) -> WireSettings: ...
    @property
    def formats(self) -> Formats: ...
    @property
    def kafka(self) -> KafkaSettings: ...
    @property
    def worker(self) -> WorkerSettings: ...
    @property
    def backup(self) -> BackupSettings: ...
    @property
    def milvus(self) -> MilvusSettings: ...

    def all_profiles(self) -> dict[str, Profile]:
        """The default one is first."""

    def profile(self, name: str | None = None) -> Profile: ...
