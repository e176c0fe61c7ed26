"""The learned merge of all channels: its inputs, its scorer and its training.

May import: state, models.channel_names, models.nn, models.store, models.training, models.pool,
models.channels.base.
"""
