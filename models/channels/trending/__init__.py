"""What is popular now: `popularity` counts and mixes, and `channel` proposes and describes.

May import: state, models.nn, models.store, models.training, models.pool,
models.channels.base, models.channels.config, models.channels.search, models.channels.setup.
"""
