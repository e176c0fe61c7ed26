"""Records as producers and rankers write them: their types, the one checker, and the way back to JSON.

May import: state, models.
"""
