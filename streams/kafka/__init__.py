"""Talking to Kafka: settings, topic names, the producer, the cluster's offsets, dead letters, and weak topics.

May import: state, streams.wire.
"""
