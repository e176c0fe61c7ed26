"""Turns events into the examples that channels learn from, with their negatives and frequencies.

May import: state, models.records, models.nn, models.store.
"""
