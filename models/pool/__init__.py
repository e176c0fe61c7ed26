"""The candidates of one query, and the one rule that says which items may be among them. All of it is scratch.

May import: state, models.records, models.nn, models.store, models.training.
"""
