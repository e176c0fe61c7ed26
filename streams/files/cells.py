"""Ids and features from cells of text, as databases, pandas and spreadsheets write them."""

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
from freshrecall.streams.files.times import date_reader
from freshrecall.streams.wire.types import BadRecord
from freshrecall.streams.wire.values import Faults

NULLS = frozenset(
    [
        "",
        "\\N",
        "NULL",
        "null",
        "NaN",
        "nan",
        "N/A",
        "n/a",
        "<NA>",
        "NaT",
        "#N/A",
        "#VALUE!",
        "#REF!",
        "#DIV/0!",
        "#NAME?",
    ]
)
NOT_NUMBERS = {"na", "none", "-", "?", "inf", "-inf", "infinity", "-infinity"}  # nulls in a column of numbers
BOOLEANS = {"true": True, "false": False}
SWITCHES = BOOLEANS | {"1": True, "0": False, "yes": True, "no": False, "y": True, "n": False, "t": True, "f": False}
FLOAT_ID = re.compile(r"-?(0|[1-9]\d*)\.0+|-?\d(\.\d+)?[eE]\+\d\d?")
POINT_NUMBER = re.compile(r"[-+]?((0|[1-9]\d*|[1-9]\d{0,2}([, ']\d{3})+)(\.\d*)?|\.\d+)([eE][-+]?\d{1,3})?")
COMMA_NUMBER = re.compile(r"[-+]?(0|[1-9]\d*|[1-9]\d{0,2}([. ']\d{3})+)(,\d+)?([eE][-+]?\d{1,3})?")
ZERO_PADDED = re.compile(r"0\d+")
CURRENCIES = "$€£¥₹ "
BARS = re.compile(r"\S\|\S")
CLEAR_MAJORITY = 0.8  # of a column's values, for it to count as numbers

Convert = Callable[[str], Any]


def without_nulls(column: list[str]) -> list[Any]:
    return column if NULLS.isdisjoint(column) else [None if cell in NULLS else cell for cell in column]


def written_as_floats(sample: list[Any]) -> bool:
    """Whether a column of whole-number ids went through floating point, as in `42.0` or `1.2E+3`."""
    given = [cell for cell in sample[:2000] if cell]
    floats = list(filter(FLOAT_ID.fullmatch, given))
    # pandas writes every id with a point. A spreadsheet gives only the long ones an exponent.
    plain = sum(map(str.isdigit, given)) if any("+" in cell for cell in floats) else 0
    return bool(floats) and len(floats) + plain >= CLEAR_MAJORITY * len(given)


def whole_ids(column: list[Any], faults: Faults) -> list[Any]:
    ids = list(column)
    for n, cell in enumerate(column):
        if cell and FLOAT_ID.fullmatch(cell) and (number := Decimal(cell)) == int(number):
            ids[n] = str(int(number))
            # Spreadsheets round from 12 digits on, and floats from 17.
            if abs(number) >= 2**53 or (abs(number) >= 10**11 and int(number.as_tuple().exponent) > 0):
                faults.setdefault(n, BadRecord("bad_id", f"the id {cell} has lost digits; export ids as text"))
    return ids


def feature_reader(name: str, sample: list[Any], separator: str, decimal: str | None) -> tuple[str, Convert]:
    """What a column holds, judged by its first values, and the function that reads one of its cells."""
    given = [cell for cell in sample[:2000] if cell]
    if given and all(cell.lower() in BOOLEANS for cell in given):
        return "boolean", lambda cell: BOOLEANS.get(cell.lower(), cell)
    if given and sum(cell[0] + cell[-1] in ("[]", "{}") for cell in given) >= CLEAR_MAJORITY * len(given):
        return "list", _literal
    if given and sum(bool(BARS.search(cell)) for cell in given) >= 0.05 * len(given):
        return "list", lambda cell: [part.strip() for part in cell.split("|") if part.strip()]
    if read_date := date_reader(given):
        return "date", read_date
    numerals = [numeral for numeral in map(_numeral, given) if numeral.lower() not in NOT_NUMBERS]
    points = sum(bool(POINT_NUMBER.fullmatch(numeral)) for numeral in numerals)
    commas = sum(bool(COMMA_NUMBER.fullmatch(numeral)) for numeral in numerals)
    if decimal is None and separator != ",":
        unclear = next((n for n in numerals if "," in n or ("." in n and separator == ";")), None)
        if points == commas >= CLEAR_MAJORITY * len(numerals) and unclear and COMMA_NUMBER.fullmatch(unclear):
            raise FreshrecallError(f"`{name}` has numbers such as {unclear}; give --decimal , or --decimal .")
        decimal = "," if commas > points else "."
    numbers = commas if decimal == "," else points
    if not numbers or numbers < CLEAR_MAJORITY * len(numerals) or any(map(ZERO_PADDED.fullmatch, numerals)):
        return "text", str
    return "number", lambda cell: _number(cell, decimal == ",")


def _numeral(cell: str) -> str:
    return cell.strip(CURRENCIES) if cell.isascii() else unicodedata.normalize("NFKC", cell).strip(CURRENCIES)


def _number(cell: str, decimal_comma: bool) -> float | str | None:
    numeral = _numeral(cell)
    if not (COMMA_NUMBER if decimal_comma else POINT_NUMBER).fullmatch(numeral) or len(numeral) > 100:
        return None if numeral.lower() in NOT_NUMBERS else cell
    numeral = numeral.replace("." if decimal_comma else ",", "").replace(" ", "").replace("'", "").replace(",", ".")
    if numeral.isdigit():
        return int(numeral)
    number = float(numeral)
    return None if not math.isfinite(number) else int(number) if number.is_integer() and abs(number) < 1e15 else number


def _literal(cell: str) -> Any:
    """A list or an object, in JSON or as Python prints it."""
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(cell)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(re.sub(r"'\s+'", "', '", cell))  # numpy prints no commas
    return [part for part in re.split(r"\s*,\s*" if "," in cell else r"\s+", cell[1:-1].strip()) if part]
