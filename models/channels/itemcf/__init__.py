"""Item-based collaborative filtering: `counts` learns, `neighbours` retrieves, and `channel` joins them.

May import: state, models.store, models.training, models.pool,
models.channels.base, models.channels.config, models.channels.search, models.channels.setup.
"""
