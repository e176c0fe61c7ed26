"""The child process that takes records from the input topics, checks them and appends them to the journal.

May import: state, models, streams.children, streams.clock, streams.wire, streams.schemas, streams.kafka,
streams.journal.
"""
