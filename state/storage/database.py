"""Opening a checkpoint folder's RocksDB database, and what to say when that fails."""

from __future__ import annotations

import fcntl
from pathlib import Path
from typing import IO

from rocksdict import BlockBasedOptions, DBCompressionType, Options, Rdict

from freshrecall.state.errors import FreshrecallError
from freshrecall.state.storage.saved import DamagedError

REMEDY = (
    "Move that folder away, then start again: the worker rebuilds from the journal if that is complete, "
    "and otherwise needs `freshrecall restore` from a peer or a snapshot"
)


class CheckpointError(FreshrecallError):
    """A checkpoint could not be written. The earlier ones are intact, and a later try may succeed."""


def table_options() -> Options:
    options = Options(raw_mode=True)  # the default mode would unpickle values
    options.set_compression_type(DBCompressionType.none())  # most bytes are floats
    options.set_disable_auto_compactions(True)
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(1 << 20)
    options.set_max_manifest_file_size(1 << 20)
    options.set_manifest_preallocation_size(0)
    tables = BlockBasedOptions()
    tables.disable_cache()  # each page is read once
    options.set_block_based_table_factory(tables)
    return options


def claim(folder: Path) -> IO[bytes]:
    """The folder is ours until this file is closed or the process ends, even while RocksDB is being reopened."""
    file = (folder / "claim").open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise FreshrecallError(
            f"The data folder {folder.parent} is in use by another freshrecall process. "
            "Stop that one, or use another --data-dir"
        ) from None
    return file


def open_database(folder: Path) -> tuple[Rdict, dict[int, Rdict]]:
    options = table_options()
    exists = any(folder.glob("*.sst"))
    options.create_if_missing(not exists)  # a new database would delete the tables of a damaged one
    try:
        names = Rdict.list_cf(str(folder), options) if exists or (folder / "CURRENT").exists() else []
        db = Rdict(str(folder), options, {name: table_options() for name in names})
    except Exception as error:  # rocksdict raises nothing narrower
        if "No space left" in str(error):
            raise CheckpointError(f"Cannot open {folder}: the disk is full. Free some space") from error
        raise DamagedError(f"The checkpoint in {folder} cannot be opened: {error}. {REMEDY}") from error
    return db, {int(name): db.get_column_family(name) for name in names if name != "default"}
