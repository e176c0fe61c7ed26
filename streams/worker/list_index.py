"""What a sweep remembers of one partition of a candidates topic, so that the next reads only what is new."""

from __future__ import annotations

from array import array
from collections.abc import Collection, Iterable
from pathlib import Path
from zlib import crc32

import msgspec
import numpy as np
from confluent_kafka import Message
from msgspec import Struct, field

from freshrecall.state.storage.snapshots import replacing
from freshrecall.streams.kafka.new_topics import COMPACTION_LAG_MS


class _Listed(Struct, gc=False):
    """The fields of a list that a sweep reads."""

    user: str
    seq: int
    items: list[str]


_decode_list = msgspec.json.Decoder(_Listed).decode


def _hashes(items: Iterable[str]) -> bytes:
    """Two items that share a hash only cost a list that need not have been sent."""
    return array("I", map(crc32, map(str.encode, items))).tobytes()


class ListIndex(Struct):
    topic_id: str
    next: int = 0  # the offset to read
    lists: dict[str, tuple[int, bytes]] = field(default_factory=dict)  # by user: the last list's `seq` and items
    tombstone: tuple[str, int] | None = None  # the user and time of the last, while its segment may be open

    @staticmethod
    def load(path: Path, topic_id: str, low: int, high: int) -> ListIndex:
        """An empty one unless the file is whole, and is of this partition."""
        try:
            index = msgspec.msgpack.decode(path.read_bytes(), type=ListIndex)
            if index.topic_id == topic_id and low <= index.next <= high:
                return index
        except (OSError, ValueError):
            pass
        return ListIndex(topic_id, low)

    def save(self, path: Path) -> None:
        with replacing(path) as partial:
            partial.write_bytes(msgspec.msgpack.encode(self))

    def add(self, message: Message) -> None:
        self.next, written = (message.offset() or 0) + 1, message.timestamp()[1]
        if self.tombstone and written > self.tombstone[1] + COMPACTION_LAG_MS:
            self.tombstone = None
        if value := message.value():
            try:
                listed = _decode_list(value)
            except ValueError:
                return  # no worker wrote it
            self.lists[listed.user] = listed.seq, _hashes(listed.items)
        elif self.lists.pop(user := (message.key() or b"").decode(errors="replace"), None):
            self.tombstone = user, written

    def outdated(self, withdrawn: Collection[str], below_seq: int) -> set[str]:
        """The users whose list holds one of the items, or has a lower `seq`."""
        stale = {user for user, (seq, _) in self.lists.items() if seq < below_seq}
        if withdrawn and self.lists:
            users, hashes = list(self.lists), [items for _, items in self.lists.values()]
            listed, wanted = np.frombuffer(b"".join(hashes), "I"), np.sort(np.frombuffer(_hashes(withdrawn), "I"))
            hits = np.flatnonzero(wanted.take(wanted.searchsorted(listed), mode="clip") == listed)
            ends = np.cumsum(list(map(len, hashes))) // listed.itemsize
            stale.update(users[number] for number in np.unique(ends.searchsorted(hits, "right")).tolist())
        return stale

    def segment_closer(self, now_ms: int) -> set[str]:
        """A user to write for, if a forgotten user's lists wait for that: only a write makes Kafka close a segment."""
        if self.tombstone and now_ms > self.tombstone[1] + COMPACTION_LAG_MS:
            return {next(iter(self.lists), self.tombstone[0])}
        return set()
