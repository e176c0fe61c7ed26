"""Test-then-train evaluation on a log in time order: the walk, the baselines, and the figures with their intervals.

May import: state, models.engine, models.records, models.settings, models.kinds, models.order, models.channel_names,
models.views, models.store.
"""
