"""A batch of lists on disk, sorted by user and by item, so that a search reads only the pages that it needs."""

from __future__ import annotations

import os
from array import array
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import numpy as np
from xxhash import xxh3_64_intdigest

from freshrecall.state.tables.arrays import Array

TOMBSTONE = -1  # in place of a list's `seq`
_NUMBER_BITS, _NUMBER_MASK = np.uint64(32), np.uint64(0xFFFFFFFF)


def item_hashes(items: Iterable[str]) -> bytes:
    """Two items that share a hash only cost a list that need not have been sent."""
    return array("I", map(crc32, map(str.encode, items))).tobytes()


def user_keys(users: Iterable[bytes]) -> Array:
    return np.fromiter(map(xxh3_64_intdigest, users), np.uint64)


class Segment(NamedTuple):
    """It has at most one list for a user. A list's number is its place in the first three arrays."""

    keys: Array  # ascending
    users: Array
    seqs: Array
    postings: Array  # an item's hash above the number of a list that holds it, ascending

    @staticmethod
    def of(lists: Mapping[bytes, tuple[int, bytes]]) -> Segment:
        """From each user's `seq` and `item_hashes`."""
        seqs, hashes = zip(*lists.values(), strict=True)
        numbers = np.repeat(np.arange(len(lists), dtype=np.uint64), [len(items) // 4 for items in hashes])
        postings = np.frombuffer(b"".join(hashes), "I").astype(np.uint64) << _NUMBER_BITS | numbers
        unsorted = Segment(user_keys(lists), np.array(list(lists), "S"), np.array(seqs), postings)
        return joined([unsorted], [np.ones(len(lists), np.bool_)])

    @staticmethod
    def load(folder: Path) -> Segment:
        return Segment(*(np.load(folder / f"{name}.npy", mmap_mode="r") for name in Segment._fields))

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for name, values in self._asdict().items():
            with (folder / f"{name}.npy").open("wb") as file:
                np.save(file, values)
                file.flush()
                os.fsync(file.fileno())

    def holds(self, keys: Array) -> Array:
        found: Array = self.keys.searchsorted(keys, "right") > self.keys.searchsorted(keys)
        return found

    def lists_of(self, hashes: Array, below_seqs: Array) -> Array:
        """The numbers of the lists that hold one of these items, and are older than its `seq`."""
        firsts = hashes.astype(np.uint64) << _NUMBER_BITS
        starts = self.postings.searchsorted(firsts)
        counts = self.postings.searchsorted(firsts | _NUMBER_MASK, "right") - starts
        places = np.repeat(starts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
        numbers = (self.postings[places] & _NUMBER_MASK).astype(np.intp)
        return np.unique(numbers[self.seqs[numbers] < np.repeat(below_seqs, counts)])


def joined(segments: Sequence[Segment], kept: Sequence[Array]) -> Segment:
    """One segment of the lists that are flagged in `kept`, which must be of distinct users."""
    keys, users, seqs = (
        np.concatenate([segment[field][flags] for segment, flags in zip(segments, kept, strict=True)])
        for field in range(3)
    )
    order, postings, first = keys.argsort(), [], 0
    places = order.argsort().astype(np.uint64)
    for segment, flags in zip(segments, kept, strict=True):
        held = segment.postings[flags[segment.postings & _NUMBER_MASK]]
        postings.append(held & ~_NUMBER_MASK | places[(first + flags.cumsum() - 1)[held & _NUMBER_MASK]])
        first += int(flags.sum())
    return Segment(keys[order], users[order], seqs[order], np.sort(np.concatenate(postings)))
