"""The vector index: approximate nearest neighbours by inner product, updated one vector at a time.

May import: state, models.nn, models.store.
"""
