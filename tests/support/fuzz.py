"""Feeds wild records and damaged journal entries through to an engine.

NUMBA_BOUNDSCHECK=1 NUMBA_OPT=1 python -m tests.support.fuzz --rounds 100000 --seed 1
"""

import argparse
import json
import math
import random
import sys
import time
from collections import Counter

import msgspec
from confluent_kafka import Message

from freshrecall.models.filter_language import OPERATORS, REFERENCES
from freshrecall.models.records import MAX_FEATURES, MAX_ID_BYTES, MAX_VECTOR, Request, RequestError
from freshrecall.models.settings import DEFAULT_CHANNELS, ModelSettings, Profile
from freshrecall.state.errors import FreshrecallError
from freshrecall.state.jit.bounds import CHECKED
from freshrecall.streams.intake.formats import Formats
from freshrecall.streams.intake.merge import PartitionBuffer, release
from freshrecall.streams.intake.packing import MAX_BLOCK_BYTES, pack
from freshrecall.streams.intake.reading import BatchReader
from freshrecall.streams.journal import entries as journal
from freshrecall.streams.journal.header import StateHeader
from freshrecall.streams.journal.replica import BadEntry, Replica
from freshrecall.streams.kafka.settings import KafkaSettings
from freshrecall.streams.kafka.topics import topic_names
from freshrecall.streams.wire.decoder import Decoder
from tests.support.faults import costly_items, swelling_items

NOW = 1_800_000_000_000
MAX_RECORD_SECONDS = 0.1  # of CPU, in the engine. Checked kernels are several times slower than the usual ones
CAPS = {"max_users": 64, "max_items": 128, "max_features": 512, "max_history": 1024, "max_pairs": 2048}
PROFILES = [Profile(), Profile(repeat_after=0, rest_after=1, max_per_category=1, new_items=1)]
NUMBERS = [0, -1, 1, 255, 2**31, 2**32 + 1, 10**14, 2**63 - 1, -(2**63), 2**64 - 1, 0.5, -0.0, 5e-324, 1e39, 1e308]
TEXTS = ["", " ", "\0", "a\0b", "é靴𠀀", "7", "1e9", "nan", "x" * MAX_ID_BYTES, "𠀀" * MAX_ID_BYTES, "two words " * 500]
KINDS = ["click", "purchase", "impression", "dislike", "other", "refund", "seen", "ignore"]
NAMES = ["category", "price", "title", "embedding", "k" * 400, "", "a.b"]
HEADER_BYTES = len(journal.MAGIC) + 1


class Wild(random.Random):
    """Draws records that are mostly valid, and often at a limit."""

    def size(self, limit):
        return self.choice([limit, limit + 1, self.randrange(limit)]) if self.random() < 0.03 else self.randrange(10)

    def name(self, letter):
        return self.value() if self.random() < 0.02 else f"{letter}{int(self.paretovariate(0.4)) % 300}"

    def scalar(self):
        return self.choice(self.choice([NUMBERS, TEXTS, [True, False, None], [self.random()], [self.randrange(9)]]))

    def value(self, depth=0):
        shape = self.randrange(12) if depth < 2 else -1
        if shape == 0:
            scale = self.choice([1, 0.0, 1e-320, 1e307])
            return [scale * self.gauss() for _ in range(self.choice([8, 384, self.size(MAX_VECTOR)]))]
        if shape == 1:
            return [self.value(depth + 1) for _ in range(self.size(MAX_FEATURES))]
        return self.features(depth + 1) if shape == 2 else self.scalar()

    def features(self, depth=0):
        names = (self.choice([*NAMES, f"f{n}"]) if n < 4 else f"f{n}" for n in range(self.size(MAX_FEATURES)))
        return {name: self.value(depth) for name in names}

    def time(self):
        return self.choice([NOW, NOW - self.randrange(10**4), NOW - self.randrange(10**12), None, self.scalar()])

    def some(self, **makers):
        return {field: make() for field, make in makers.items() if self.random() < 0.3}

    def flag(self):
        return self.random() < 0.3

    def record(self):
        user, item = self.name("u"), self.name("i")
        if self.random() < 0.01:
            return {"type": "item", **self.choice([*swelling_items(1), *costly_items(2, self)])}
        match self.randrange(10):
            case 0 | 1:
                flags = self.some(hidden=self.flag, deleted=self.flag, expires=self.time)
                return {"type": "item", "item": item, self.choice(["features", "patch"]): self.features(), **flags}
            case 2:
                fields = {"from": self.name("u"), self.choice(["features", "patch"]): self.features()}
                return {"type": self.choice(["user", "merge", "forget"]), "user": user, **fields}
        more = self.some(id=lambda: self.name("e"), context=self.features, value=self.scalar)
        return {"user": user, "item": item, "kind": self.choice(KINDS), "ts": self.time(), **more}

    def filter(self):
        operand = self.choice([self.value(), {self.choice(REFERENCES): self.choice([*NAMES, self.scalar()])}])
        rule = {self.choice(NAMES): self.choice([operand, {self.choice(OPERATORS): operand}])}
        return {"$or": [rule, self.filter()]} if self.flag() else rule

    def request(self):
        def items():
            return [self.name("i") for _ in range(self.size(6000))]

        return {"user": self.name("u")} | self.some(
            items=items,
            history=items,
            exclude=items,
            ordered=self.flag,
            only_seen=self.flag,
            context=self.features,
            filter=self.filter,
            explain=self.flag,
            relation=lambda: self.choice([None, None, "alike", "together"]),
            k=lambda: self.choice([1, 1000, self.scalar()]),
            channels=lambda: self.sample(DEFAULT_CHANNELS, self.randrange(3)),
            ts=self.time,
        )

    def encoded(self, record):
        text = json.dumps(record).encode()
        return self.damaged(text) if self.random() < 0.1 else text

    def damaged(self, data):
        at = self.randrange(len(data))
        return data[:at] + self.randbytes(self.randrange(3)) + data[at + self.choice([0, 1, 1, 2, len(data)]) :]

    def altered(self, tree):
        """With one value somewhere changed, left out or doubled."""
        if not (tree and isinstance(tree, list | dict)):
            return self.randbytes(len(tree)) if isinstance(tree, bytes) else self.choice([*NUMBERS, *TEXTS, math.nan])
        tree, key = tree.copy(), self.choice(range(len(tree)) if isinstance(tree, list) else [*tree, *["records"] * 9])
        if isinstance(tree, dict) and key not in tree:
            return self.altered(tree)
        if self.random() < 0.9:
            tree[key] = self.altered(tree[key])
        elif isinstance(tree, list) and self.flag():
            tree.append(tree[key])
        else:
            del tree[key]
        return tree


class Fuzz:
    def __init__(self, seed):
        self.wild, self.decoder, self.outcomes = Wild(seed), Decoder(), Counter()
        self.reader = BatchReader(Formats(), topic_names(KafkaSettings(topics={"events": "events"})))
        self.replica = Replica(StateHeader(settings=ModelSettings(**CAPS, retry_window=16)))
        self.replica.engine.warm_up()
        self.largest_block, self.slowest = 0, (0.0, "")

    def blocks(self, values):
        """As the intake packs them."""
        first = self.replica.offsets.get("events:0", 0)
        buffer = PartitionBuffer("events", 0, "events:0", is_catalog=False, next=first)
        place = {"topic": "events", "partition": 0, "timestamp": (1, NOW)}
        buffer.add([Message(value=value, offset=first + n, **place) for n, value in enumerate(values)])
        batches = list(release([buffer]))
        while batches:
            packed = pack(batches.pop(0), self.reader, NOW, "w", 1, self.wild.flag())
            batches = packed.rest + batches
            self.outcomes["refused records"] += len(packed.refused)
            self.largest_block = max(self.largest_block, len(packed.value))
            assert len(packed.value) <= MAX_BLOCK_BYTES
            yield packed.value

    def timed(self, action, what):
        began = time.thread_time()
        result = action()
        self.slowest = max(self.slowest, (time.thread_time() - began, f"{what!r:.300}"))
        return result

    def apply(self, entry):
        self.replica.apply([journal.Read(self.replica.position, entry)])

    def one_record(self):
        for block in map(journal.decode, self.blocks([value := self.wild.encoded(self.wild.record())])):
            self.timed(lambda block=block: self.apply(block), value)
            self.outcomes["learned records"] += block.record_count

    def a_batch(self):
        values = [self.wild.encoded(self.wild.record()) for _ in range(self.wild.randrange(1, 60))]
        values += [self.wild.encoded({"type": "item", **item}) for item in swelling_items(self.wild.randrange(-99, 30))]
        for block in map(journal.decode, self.blocks(values)):
            self.apply(block)
            self.outcomes["learned records"] += block.record_count

    def a_request(self):
        value, engine = self.wild.encoded(self.wild.request()), self.replica.engine
        for request in self.decoder.decode([value], NOW, untyped="request").records:
            if isinstance(request, Request):
                try:
                    (answer,) = self.timed(lambda r=request: engine.answer([r], self.wild.choice(PROFILES)), value)
                except RequestError:
                    return
                assert len(set(answer.items) - {None}) == len(answer.items), value
                assert all(map(math.isfinite, answer.scores)), value
                self.outcomes["lists"] += 1

    def a_damaged_entry(self):
        """It is refused before the engine has any of it, or else it is learned."""
        whole = next(self.blocks([json.dumps(self.wild.record()).encode() for _ in range(4)]))
        body = msgspec.msgpack.encode(self.wild.altered(msgspec.msgpack.decode(whole[HEADER_BYTES:])))
        try:
            entry = journal.decode(self.wild.damaged(whole) if self.wild.flag() else whole[:HEADER_BYTES] + body)
        except FreshrecallError:  # the damage spells a later format
            return
        offsets = dict(self.replica.offsets)
        try:
            self.apply(entry)
            self.outcomes["damaged entries applied"] += 1
        except BadEntry:
            if not isinstance(entry, journal.Unreadable):
                raise
            self.outcomes["damaged entries refused"] += 1
        self.replica.offsets = offsets  # damage may have moved them beyond any that Kafka gives

    def run(self, rounds):
        steps = [self.one_record, self.a_request, self.a_damaged_entry, self.a_batch]
        for step in self.wild.choices(steps, [10, 4, 5, 1], k=rounds):
            step()
        return self


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    fuzz = Fuzz(args.seed).run(args.rounds)
    seconds, record = fuzz.slowest
    print(f"With bounds checks {'on' if CHECKED else 'OFF'}: {dict(fuzz.outcomes)}")
    print(f"The largest block had {fuzz.largest_block:,} bytes. The slowest record took {seconds:.3f} s: {record}")
    if seconds > MAX_RECORD_SECONDS:
        sys.exit(f"That is over {MAX_RECORD_SECONDS} s")


if __name__ == "__main__":
    main()
