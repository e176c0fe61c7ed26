"""All settings, and how they are read from a file, the environment and flags.

May import: state, models, streams, ops.console.
"""
