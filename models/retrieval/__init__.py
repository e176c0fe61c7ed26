"""From a request to a list: the plan, the workspace in which it runs, and the choice of the best k.

May import: state, models.records, models.settings, models.channel_names, models.nn, models.store, models.training,
models.kinds, models.filter_language, models.filters, models.pool, models.channels, models.blend.
"""
