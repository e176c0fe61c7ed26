"""The recall channels: `base` says what one is, and each has a file, or a family's folder.

May import: state, models.records, models.settings, models.channel_names, models.nn, models.store, models.training,
models.ann, models.pool.
"""
