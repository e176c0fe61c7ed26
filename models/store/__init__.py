"""The state that all channels share: the clock, id tables, histories, the catalogue, and their eviction.

May import: state, models.records, models.settings, models.kinds, models.order.
"""
