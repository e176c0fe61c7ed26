"""Finds the items that pass a filter, from indexes of the catalogue's features. None of it is stored.

May import: state, models.records, models.order, models.filter_language, models.store.
"""
