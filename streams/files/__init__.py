"""The one reader of files: CSV and its kin, JSON Lines and Parquet. `log.Log` is its face.

May import: state, models, streams.clock, streams.wire.
"""
