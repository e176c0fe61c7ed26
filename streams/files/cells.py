"""Ids and features from cells of text, as databases, pandas and spreadsheets write them.

DuckDB's and Arrow's type inference would not do: one `-` turns a column of prices into text, and neither reads
`$1,234.50` or `Drama|Comedy`.
"""

from __future__ import annotations

import ast
import math
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.files.times import date_parser
from freshrecall.streams.wire.types import BadRecord
from freshrecall.streams.wire.values import EXACT_FLOATS_BELOW, Faults

SPREADSHEET_ERRORS = {"#N/A", "#VALUE!", "#REF!", "#DIV/0!", "#NAME?"}
NULLS = {"", "\\N", "NULL", "null", "NaN", "nan", "N/A", "n/a", "<NA>", "NaT", *SPREADSHEET_ERRORS}  # NA is Namibia
NOT_NUMBERS = {"na", "none", "-", "?", "inf", "-inf", "infinity", "-infinity"}  # nulls in a column of numbers
BOOLEANS = {"true": True, "false": False}
FLAGS = BOOLEANS | {"1": True, "0": False, "yes": True, "no": False, "y": True, "n": False, "t": True, "f": False}
FLOAT_ID = re.compile(r"-?(0|[1-9]\d*)\.0+|-?\d(\.\d+)?[eE]\+\d\d?")
POINT_NUMBER = re.compile(r"[-+]?((0|[1-9]\d*|[1-9]\d{0,2}([, ']\d{3})+)(\.\d*)?|\.\d+)([eE][-+]?\d{1,3})?")
COMMA_NUMBER = re.compile(r"[-+]?(0|[1-9]\d*|[1-9]\d{0,2}([. ']\d{3})+)(,\d+)?([eE][-+]?\d{1,3})?")
ZERO_PADDED = re.compile(r"0\d+")
CURRENCIES = "$€£¥₹ "
BAR_LIST = re.compile(r"\S\|\S")
SAMPLE_CELLS = 2000  # a column's type is judged by these
CLEAR_MAJORITY = 0.8  # the share of them that must be of that type
MIN_BAR_LISTS = 0.05  # a small share is enough, since a list of one member has no bar
MAX_NUMBER_LENGTH = 100
SPREADSHEET_ROUNDS_FROM = 10**11  # it saves a number of 12 digits or more as 1.23457E+11
WHOLE_FLOATS_BELOW = 1e15


def with_nulls(column: list[str]) -> list[Any]:
    return column if NULLS.isdisjoint(column) else [None if cell in NULLS else cell for cell in column]


def written_as_floats(sample: list[Any]) -> bool:
    """Whether a column of whole-number ids went through floating point, as in `42.0` or `1.2E+3`."""
    given = [cell for cell in sample[:SAMPLE_CELLS] if cell]
    floats = list(filter(FLOAT_ID.fullmatch, given))
    # pandas writes every id with a point. A spreadsheet gives only the long ones an exponent.
    integers = sum(map(str.isdigit, given)) if any("+" in cell for cell in floats) else 0
    return bool(floats) and len(floats) + integers >= CLEAR_MAJORITY * len(given)


def whole_ids(column: list[Any], faults: Faults) -> list[Any]:
    """Turns `42.0` back into `42`, and notes a fault where an id was rounded."""
    ids = list(column)
    for n, cell in enumerate(column):
        if cell and FLOAT_ID.fullmatch(cell) and (number := Decimal(cell)) == int(number):
            ids[n] = str(int(number))
            last_digits_missing = int(number.as_tuple().exponent) > 0
            if abs(number) >= (SPREADSHEET_ROUNDS_FROM if last_digits_missing else EXACT_FLOATS_BELOW):
                faults.setdefault(n, BadRecord("bad_id", f"the id {cell} has lost digits; export ids as text"))
    return ids


def infer_type(name: str, sample: list[Any], separator: str, decimal: str | None) -> tuple[str, Callable[[str], Any]]:
    """The name of a feature's type, judged by its first values, and the function that parses one of its cells."""
    given = [cell for cell in sample[:SAMPLE_CELLS] if cell]
    if given and all(cell.lower() in BOOLEANS for cell in given):
        return "boolean", lambda cell: BOOLEANS.get(cell.lower(), cell)
    if given and sum(cell[0] + cell[-1] in ("[]", "{}") for cell in given) >= CLEAR_MAJORITY * len(given):
        return "list", _literal
    if given and sum(bool(BAR_LIST.search(cell)) for cell in given) >= MIN_BAR_LISTS * len(given):
        return "list", lambda cell: [part.strip() for part in cell.split("|") if part.strip()]
    if parse_date := date_parser(given):
        return "date", parse_date
    numerals = [numeral for numeral in map(_numeral, given) if numeral.lower() not in NOT_NUMBERS]
    points = sum(bool(POINT_NUMBER.fullmatch(numeral)) for numeral in numerals)
    commas = sum(bool(COMMA_NUMBER.fullmatch(numeral)) for numeral in numerals)
    if decimal is None and separator != ",":
        # 1,250 fits both marks. So does 1.250 between semicolons, which go with decimal commas.
        unclear = next((n for n in numerals if "," in n or ("." in n and separator == ";")), None)
        if points == commas >= CLEAR_MAJORITY * len(numerals) and unclear and COMMA_NUMBER.fullmatch(unclear):
            raise FreshrecallError(f"`{name}` has numbers such as {unclear}; give --decimal , or --decimal .")
        decimal = "," if commas > points else "."
    numbers = commas if decimal == "," else points
    if not numbers or numbers < CLEAR_MAJORITY * len(numerals) or any(map(ZERO_PADDED.fullmatch, numerals)):
        return "text", str
    return "number", lambda cell: _number(cell, decimal == ",")


def _numeral(cell: str) -> str:
    """The cell without its currency sign, and with wide digits and no-break spaces as ASCII."""
    return cell.strip(CURRENCIES) if cell.isascii() else unicodedata.normalize("NFKC", cell).strip(CURRENCIES)


def _number(cell: str, decimal_comma: bool) -> float | str | None:
    numeral = _numeral(cell)
    if not (COMMA_NUMBER if decimal_comma else POINT_NUMBER).fullmatch(numeral) or len(numeral) > MAX_NUMBER_LENGTH:
        return None if numeral.lower() in NOT_NUMBERS else cell
    numeral = numeral.replace("." if decimal_comma else ",", "").replace(" ", "").replace("'", "").replace(",", ".")
    if numeral.isdigit():
        return int(numeral)
    number = float(numeral)
    if number.is_integer() and abs(number) < WHOLE_FLOATS_BELOW:
        return int(number)
    return number if math.isfinite(number) else None


def _literal(cell: str) -> Any:
    """A list or an object, in JSON or as Python prints it."""
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(cell)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(re.sub(r"'\s+'", "', '", cell))  # numpy prints no commas
    return [part for part in re.split(r"\s*,\s*" if "," in cell else r"\s+", cell[1:-1].strip()) if part]
