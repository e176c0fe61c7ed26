"""An evaluation as `freshrecall evaluate` and the notebook run it: its settings, its warnings, and what it writes.

May import: state, models, streams, ops.console, ops.config.
"""
