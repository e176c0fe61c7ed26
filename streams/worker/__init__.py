"""The worker: applies the journal, sends lists, writes checkpoints and backups, and starts and stops its parts.

May import: state, models, streams.children, streams.clock, streams.wire, streams.kafka, streams.journal,
streams.intake, streams.milvus.
"""
