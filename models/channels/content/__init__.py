"""Items like the user's: `tokens` and `supplied` say how alike two are, and `channel` finds and proposes them.

May import: state, models.records, models.nn, models.store, models.training, models.ann, models.pool,
models.channels.base, models.channels.config, models.channels.search, models.channels.setup, models.channels.vector.
"""
