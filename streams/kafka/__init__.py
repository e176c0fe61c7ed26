"""Talking to Kafka: settings, topic names, the producer, the cluster's offsets, and dead letters.

May import: state, streams.wire.
"""
