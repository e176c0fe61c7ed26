"""Reads CSV and its kin, JSON and Parquet into one checked log, in time order. Start at `log.Log`.

1. `folders` lists a folder's files, and `opening` tells a file's compression and format.
2. `delimited`, `arrow` and `json_rows` have a library parse it (`csv`, pyarrow and msgspec) into `tables.Chunk`s.
3. `columns` finds the user, item, kind and time. `times` and `cells` give text its type.
4. `rows` makes records, which `streams.wire` checks, and `summary` reports what was read and refused.
5. `spool` holds the records on disk, and has DuckDB sort them.

May import: state, models, streams.clock, streams.wire.
"""
