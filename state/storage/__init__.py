"""A state on disk: checkpoints in RocksDB, snapshot files, backups, and the migrations between their formats.

May import: state.errors, state.jit, state.tables.
"""
