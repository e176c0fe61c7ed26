"""Reads CSV and its kin, workbooks, JSON and Parquet into one checked log, in time order. Start at `log.Log`.

1. `folders` lists a folder's files, and `opening` tells a file's compression and format.
2. `delimited`, `workbooks`, `arrow` and `json_rows` have a library parse it into `tables.Chunk`s.
3. `columns` finds the fields, helped by `trackers`, and `products` gives each product of an order a row.
   `times`, `cells` and `ratings` give text its meaning.
4. `rows` and `features` make records, which `streams.wire` checks, and `summary` reports what was read and refused.
5. `spool` holds the records on disk, and has DuckDB sort them.

May import: state, models, streams.clock, streams.wire.
"""
