"""The arrays that make up a state in memory: id tables, ragged rows and histories.

May import: state.errors, state.jit.
"""
