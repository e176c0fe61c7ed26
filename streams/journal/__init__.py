"""The journal's entries, and the replica of the model that follows them: joining, applying, upgrading, going back.

May import: state, models, streams.wire, streams.kafka.
"""
