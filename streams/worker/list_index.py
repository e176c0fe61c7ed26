"""What a sweep remembers of one partition of a candidates topic, so that the next reads only what is new.

It is a log of segments, in which a user's list hides their lists in older ones. Segments of like size are merged.
"""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
from confluent_kafka import Message
from msgspec import Struct

from freshrecall.state.storage.snapshots import replacing
from freshrecall.state.tables.arrays import Array
from freshrecall.streams.kafka.new_topics import COMPACTION_LAG_MS
from freshrecall.streams.worker.list_segments import TOMBSTONE, Segment, item_hashes, joined, user_keys

_MANIFEST = "manifest"
_GROWTH = 3  # a segment is merged into the one before, unless that is this many times its size


class _Listed(Struct, gc=False):
    """The fields of a list that a sweep reads."""

    user: str
    seq: int
    items: list[str]


class _Manifest(Struct):
    topic_id: str
    next: int = 0  # the offset to read
    segments: list[str] = []  # oldest first
    tombstone: tuple[str, int] | None = None  # the user and time of the last, while Kafka's segment may be open


_decode_list = msgspec.json.Decoder(_Listed).decode


class ListIndex:
    def __init__(self, folder: Path, topic_id: str, low: int, high: int) -> None:
        """It starts empty unless the files are whole, and are of this partition."""
        self._folder, self._manifest, self._segments = folder, _Manifest(topic_id, low), dict[str, Segment]()
        self._new: dict[bytes, tuple[int, bytes]] = {}
        with suppress(OSError, ValueError, EOFError):
            stored = msgspec.msgpack.decode((folder / _MANIFEST).read_bytes(), type=_Manifest)
            if stored.topic_id == topic_id and low <= stored.next <= high:
                self._segments = {name: Segment.load(folder / name) for name in stored.segments}
                self._manifest = stored

    @property
    def next(self) -> int:
        return self._manifest.next

    def add(self, message: Message) -> None:
        """Call `seal` after the last."""
        manifest, written, user = self._manifest, message.timestamp()[1], message.key() or b""
        manifest.next = (message.offset() or 0) + 1
        if manifest.tombstone and written > manifest.tombstone[1] + COMPACTION_LAG_MS:
            manifest.tombstone = None
        if value := message.value():
            with suppress(ValueError):  # no worker wrote it
                listed = _decode_list(value)
                self._new[listed.user.encode()] = listed.seq, item_hashes(listed.items)
        elif self._seq_of(user) != TOMBSTONE:
            self._new[user], manifest.tombstone = (TOMBSTONE, b""), (user.decode(errors="replace"), written)

    def seal(self, whole: bool = False) -> None:
        """Makes a segment of what was added. With `whole`, one segment is left, with no trace of earlier lists."""
        names, segments = list(self._segments), list(self._segments.values())
        if self._new:
            names, segments, self._new = [*names, ""], [*segments, Segment.of(self._new)], {}
        elif not (whole and len(segments) > 1):
            return
        first = len(segments) - 1
        while first and (whole or len(segments[first - 1].keys) < _GROWTH * sum(len(s.keys) for s in segments[first:])):
            first -= 1
        kept = [_newest(one.keys, segments[n + 1 :]) for n, one in enumerate(segments) if n >= first]
        if not first:
            kept = [flags & (one.seqs != TOMBSTONE) for flags, one in zip(kept, segments, strict=True)]
        self._segments = dict(zip(names[:first], segments, strict=False))
        self._segments[f"{first}-{self.next}"] = joined(segments[first:], kept)

    def save(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        for name, segment in self._segments.items():
            if name not in self._manifest.segments:
                segment.save(self._folder / name)
        self._manifest.segments = list(self._segments)
        with replacing(self._folder / _MANIFEST) as partial:
            partial.write_bytes(msgspec.msgpack.encode(self._manifest))
        for path in self._folder.iterdir():
            if path.is_dir() and path.name not in self._segments:
                shutil.rmtree(path)

    def outdated(self, items: Mapping[str, int], below_seq: int = 0) -> set[str]:
        """The users whose list holds one of the items and is older than its `seq`, or is older than `below_seq`."""
        hashes, seqs = np.frombuffer(item_hashes(items), "I"), np.fromiter(items.values(), np.int64)
        order, segments, users = hashes.argsort(), list(self._segments.values()), set[str]()
        for n, segment in enumerate(segments):
            numbers = segment.lists_of(hashes[order], seqs[order])
            if below_seq:
                numbers = np.union1d(numbers, np.flatnonzero((segment.seqs < below_seq) & (segment.seqs != TOMBSTONE)))
            users.update(map(bytes.decode, segment.users[numbers[_newest(segment.keys[numbers], segments[n + 1 :])]]))
        return users

    def users(self) -> list[str]:
        """All who have a list."""
        return list(self.outdated({}, np.iinfo(np.int64).max))

    def segment_closer(self, now_ms: int) -> set[str]:
        """A user to write for, if a forgotten user's lists wait for that: only a write makes Kafka close a segment."""
        if (tombstone := self._manifest.tombstone) and now_ms > tombstone[1] + COMPACTION_LAG_MS:
            return {next(iter(self.users()), tombstone[0])}
        return set()

    def _seq_of(self, user: bytes) -> int:
        if user in self._new:
            return self._new[user][0]
        for segment in reversed(self._segments.values()):
            if segment.holds(key := user_keys([user]))[0]:
                return int(segment.seqs[segment.keys.searchsorted(key)[0]])
        return TOMBSTONE


def _newest(keys: Array, later: list[Segment]) -> Array:
    flags = np.ones(len(keys), np.bool_)
    for segment in later:
        flags &= ~segment.holds(keys)
    return flags
