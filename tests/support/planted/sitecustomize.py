"""Plants faults in a worker and its intake, when this folder is on their PYTHONPATH.

A fault fires once, when the folder in FRESHRECALL_TEST_FAULTS holds a file of its name. It removes the file.
One that is named `hold ...` lasts for as long as its file is there.
"""

import os
import signal
import sys
import time
from pathlib import Path

FOLDER = Path(os.environ["FRESHRECALL_TEST_FAULTS"])


def armed(name):
    try:
        (FOLDER / name).unlink()
    except FileNotFoundError:
        return False
    return True


def crash_at(owner, method, *, before=None, after=None, when=lambda *_, **__: True, first=lambda self: None):
    """Kills the whole worker before or after a call. `first` lets what is in flight reach the broker."""
    original = getattr(owner, method)

    def crash(name, self):
        if name and armed(name):
            first(self)
            os.killpg(0, signal.SIGKILL)

    def wrapped(self, *args, **options):
        fitting = when(self, *args, **options)
        crash(fitting and before, self)
        result = original(self, *args, **options)
        crash(fitting and after, self)
        return result

    setattr(owner, method, wrapped)


def held(name):
    return (FOLDER / f"hold {name}").exists()


def hold_calls(name, owner, method):
    original = getattr(owner, method)

    def wrapped(*args):
        while held(name):
            time.sleep(0.05)
        return original(*args)

    setattr(owner, method, wrapped)


def hold_writes(name, role):
    """Keeps a topic's messages back in their order, unacknowledged, as a broker that takes no writes would."""
    from freshrecall.streams.kafka import producer

    class Holding(producer.confluent_kafka.Producer):
        def __init__(self, config):
            super().__init__(config)
            self.kept = []

        def produce(self, topic, *args, **options):
            if topic.endswith(role) and (self.kept or held(name)):
                self.kept.append((topic, args, options))
            else:
                super().produce(topic, *args, **options)

        def poll(self, timeout):
            if self.kept and not held(name):
                for topic, args, options in self.kept:
                    super().produce(topic, *args, **options)
                self.kept.clear()
            return super().poll(timeout)

    producer.confluent_kafka.Producer = Holding


def plant_in_intake():
    from freshrecall.streams.intake.inputs import Inputs
    from freshrecall.streams.kafka.producer import Producer

    def to_journal(_, topic, *args, **options):
        return topic.endswith(".journal")

    def send_or_lose(self, *args, send=Producer.send, **options):
        if not (to_journal(self, *args) and armed("lose a block")):
            send(self, *args, **options)

    Producer.send = send_or_lose
    if (FOLDER / "may stall").exists():
        hold_writes("intake", ".journal")
        Inputs.commit = lambda self, commit=Inputs.commit: held("commit") or commit(self)
    crash_at(Producer, "flush", after="crash after dead letters")
    crash_at(Producer, "send", after="crash after appending", when=to_journal, first=lambda self: self._client.flush(5))
    crash_at(Inputs, "finish", before="crash before committing")
    crash_at(Inputs, "commit", after="crash after committing", first=lambda _: time.sleep(0.05))


def plant_in_worker():
    import numpy as np

    from freshrecall.models.engine import Engine
    from freshrecall.state.storage.checkpoints import Checkpoints
    from freshrecall.streams.journal import replica
    from freshrecall.streams.worker import agreement, starting, waiting
    from freshrecall.streams.worker.emitter import Emitter

    crash_at(Engine, "learn", after="crash while applying")
    crash_at(
        Emitter,
        "send",
        before="crash before lists",
        after="crash after lists",
        first=lambda self: self._producer.flush(5),
    )
    crash_at(Checkpoints, "_commit", before="crash in a checkpoint")
    crash_at(Checkpoints, "_drop_unused", before="crash after a checkpoint")

    def learn_and_drift(self, events, learn=Engine.learn):
        """Moves every weight by its last bit, as other arithmetic would."""
        learned = learn(self, events)
        if armed("drift") or (FOLDER / "always drift").exists():
            for array in self.arrays().values():
                if array.dtype == np.float32:
                    np.nextafter(array, 2 * array, out=array)
        return learned

    def change_or_fail(self, records, change=Engine.change):
        for record in records:
            if getattr(record, "item", None) == "poison":
                raise ZeroDivisionError("a planted fault")
            change(self, [record])

    Engine.learn = learn_and_drift
    if (FOLDER / "may stall").exists():
        hold_calls("start", starting.Joining, "join")
        hold_calls("learning", Engine, "learn")
        hold_writes("lists", ".candidates")
        waiting.STALL_SECONDS = 3.0
    if (FOLDER / "fail on poison").exists():
        Engine.change = change_or_fail
    if (FOLDER / "another CPU").exists():
        agreement.platform = lambda: "another"

    def take_all(block, applied, take_new=replica.take_new):
        take_new(block, applied)
        return block.records

    if (FOLDER / "keep repeats").exists():
        replica.take_new = take_all
    if (FOLDER / "never give up on Kafka").exists():
        starting.CONNECT_SECONDS = float("inf")


if "freshrecall.streams.intake.process" in sys.orig_argv:
    plant_in_intake()
elif "serve" in sys.orig_argv:
    plant_in_worker()
