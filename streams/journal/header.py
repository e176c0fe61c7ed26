"""What a checkpoint or a snapshot says about itself, beside the engine's arrays."""

from __future__ import annotations

import msgspec
from msgspec import Struct, field

from freshrecall.models.settings import ModelSettings
from freshrecall.models.version import MODEL_VERSION
from freshrecall.state.errors import FreshrecallError
from freshrecall.state.storage.migrations import migrated_state
from freshrecall.state.storage.saved import Saved
from freshrecall.state.tables.arrays import Arrays

SAME_BUILD = "Run the release that wrote it, with the same channel packages installed"


class Corrections(Struct):
    """The skips and rewinds that a state has followed."""

    skipped: set[int] = field(default_factory=set)  # journal offsets, which may lie ahead
    rewinds: list[str] = field(default_factory=list)  # their writers
    left_out: int = 0  # records that they kept from the engine
    outdated_below: int = 0  # lists with a lower `seq` were made before the last rewind

    def in_a_new_journal(self) -> Corrections:
        return msgspec.structs.replace(self, skipped=set())


class StateHeader(Struct, kw_only=True):
    """With no `journal`, the state came from a file or a notebook, and can seed a new deployment."""

    model: int = MODEL_VERSION  # the version in force at `position`
    settings: ModelSettings
    journal: str | None = None  # the journal topic's id
    position: int = 0  # the journal offset to apply next
    offsets: dict[str, int] = field(default_factory=dict)  # by source partition, the offset to apply next
    last_entry: int | None = None  # the checksum of the entry before `position`, which ties it to the journal's content
    corrections: Corrections = field(default_factory=Corrections)
    worker: str | None = None  # that wrote it

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)


def open_state(saved: Saved) -> tuple[StateHeader, Arrays]:
    """The header and arrays of a state of any format, as this build takes them."""
    try:
        header, arrays = migrated_state(saved)
        return msgspec.convert(header, StateHeader), arrays
    except (msgspec.DecodeError, KeyError) as error:
        raise FreshrecallError(
            f"The saved state has a header that this build cannot read ({error}). {SAME_BUILD}"
        ) from error
