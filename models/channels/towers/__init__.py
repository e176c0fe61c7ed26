"""The channels with a user tower, which are trained by sampled softmax.

May import: state, models.nn, models.store, models.training, models.ann, models.pool,
models.channels.base, models.channels.config, models.channels.replay, models.channels.search, models.channels.setup,
models.channels.softmax, models.channels.vector.
"""
