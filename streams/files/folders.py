"""Which files a folder stands for."""

from __future__ import annotations

from pathlib import Path

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.files.columns import Role

SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xls", ".ods"}
RECBOLE_TABLES: dict[str, Role] = {".item": "items", ".user": "users"}  # beside a log named `.inter`
SHOWN_FILES = 8  # in an error


def files_in(folder: Path) -> list[tuple[Path, Role | None]]:
    """A folder stands for its `events`, `items` and `users` files, for RecBole's, or for a data set's parts."""
    if logs := _named(folder, "events"):
        return [*feature_files(folder), *((path, None) for path in logs)]
    if len(logs := list(folder.glob("*.inter"))) == 1:
        tables = [(logs[0].with_suffix(suffix), role) for suffix, role in RECBOLE_TABLES.items()]
        return [*((path, role) for path, role in tables if path.is_file()), (logs[0], None)]
    hidden = (".", "_")  # as Spark and Hadoop name what is not data
    parts = sorted(
        path
        for path in folder.rglob("*")
        if _is_data(path) and not any(part.startswith(hidden) for part in path.relative_to(folder).parts)
    )
    # Parts of one data set differ only in digits, or after a dash: `part-0-ab.parquet`, `day1.csv`.
    if len({"".join(filter(str.isalpha, path.name.partition("-")[0])) for path in parts}) != 1:
        found = ", ".join(path.name for path in parts[:SHOWN_FILES]) or "no data file"
        raise FreshrecallError(f"{folder} holds no `events` file, nor parts of one log ({found}); name the files")
    return [(path, None) for path in parts]


def feature_files(folder: Path) -> list[tuple[Path, Role | None]]:
    roles: tuple[Role, ...] = ("items", "users")
    return [(path, role) for role in roles for path in _named(folder, role)]


def _named(folder: Path, stem: str) -> list[Path]:
    found = sorted(path for path in folder.iterdir() if path.name.lower().split(".")[0] == stem and _is_data(path))
    if len(found) > 1:
        raise FreshrecallError(f"{folder} holds both {found[0].name} and {found[1].name}; name the files to read")
    return found


def _is_data(path: Path) -> bool:
    return path.is_file() and not SUFFIXES.isdisjoint(map(str.lower, path.suffixes[-2:]))  # as in .csv.gz
