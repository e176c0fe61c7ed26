"""Turns events into the examples that channels learn from, with their negatives and frequencies.

May import: state, models.records, models.kinds, models.nn, models.store.
"""
