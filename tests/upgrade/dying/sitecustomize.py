"""Kills a worker once it has written 2 MB to Kafka, when this folder is on its PYTHONPATH.

A worker that is upgrading writes nothing of that size but its state. Only the Kafka client is touched, not the product.
"""

import os
import signal
import sys

import confluent_kafka


class DyingProducer(confluent_kafka.Producer):
    written = 0

    def produce(self, topic, value=None, *args, **options):
        super().produce(topic, value, *args, **options)
        DyingProducer.written += len(value or b"")
        if DyingProducer.written > 2_000_000:
            self.flush(60)
            os.killpg(0, signal.SIGKILL)


if "serve" in sys.orig_argv:
    confluent_kafka.Producer = DyingProducer
