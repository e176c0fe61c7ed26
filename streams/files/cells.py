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
from typing import Any, NamedTuple

import msgspec

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.files.times import date_parser
from freshrecall.streams.files.trackers import NOT_SET
from freshrecall.streams.wire.types import BadRecord
from freshrecall.streams.wire.values import EXACT_FLOATS_BELOW, Faults, finite_number

SPREADSHEET_ERRORS = {"#N/A", "#VALUE!", "#REF!", "#DIV/0!", "#NAME?"}
# `NA` is left out: it is Namibia.
NULLS = {"", "\\N", "NULL", "null", "NaN", "nan", "N/A", "n/a", "<NA>", "NaT", NOT_SET, *SPREADSHEET_ERRORS}
NOT_NUMBERS = {"na", "none", "-", "?", "inf", "-inf", "infinity", "-infinity"}  # nulls in a column of numbers
BOOLEANS = {"true": True, "false": False}
FLAGS = BOOLEANS | {"1": True, "0": False, "yes": True, "no": False, "y": True, "n": False, "t": True, "f": False}
FLOAT_ID = re.compile(r"-?(0|[1-9]\d*)\.0+|-?\d(\.\d+)?[eE]\+\d\d?")
POINT_NUMBER = re.compile(r"[-+]?((0|[1-9]\d*|[1-9]\d{0,2}([, ']\d{3})+)(\.\d*)?|\.\d+)([eE][-+]?\d{1,3})?")
COMMA_NUMBER = re.compile(r"[-+]?(0|[1-9]\d*|[1-9]\d{0,2}([. ']\d{3})+)(,\d+)?([eE][-+]?\d{1,3})?")
ZERO_PADDED = re.compile(r"0\d+")
CURRENCIES = "$€£¥₹ "
CURRENCY_CODES = "USD|EUR|GBP|JPY|CNY|INR|CAD|AUD|CHF|SEK|NOK|DKK|PLN|CZK|BRL|MXN"
CURRENCY_CODE = re.compile(f"^({CURRENCY_CODES}) ?(?=[-\\d])|(?<=\\d) ?({CURRENCY_CODES})$")
ACCOUNTING_NEGATIVE = re.compile(r"\((\d[\d.,]*)\)|(\d[\d.,]*)-")
PRICE_NAME = re.compile(r"(price|cost|amount)s?(\b|_(?!id|code))", re.IGNORECASE)
RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")  # ends a column's name
BAR_LIST = re.compile(r"\S\|\S")
SAMPLE_CELLS = 2000  # a column's type is judged by these
CLEAR_MAJORITY = 0.8  # the share of them that must be of that type
MIN_BAR_LISTS = 0.05  # a small share is enough, since a list of one member has no bar
MAX_NUMBER_LENGTH = 100
SPREADSHEET_ROUNDS_FROM = 10**11  # it saves a number of 12 digits or more as 1.23457E+11
WHOLE_FLOATS_BELOW = 1e15


class CellType(NamedTuple):
    name: str
    parse: Callable[[str], Any]  # a cell that does not fit comes back as it is


def without_type(name: str) -> str:
    return RECBOLE_TYPE.sub("", name)


def with_nulls(column: list[str]) -> list[Any]:
    return column if NULLS.isdisjoint(column) else [None if cell in NULLS else cell for cell in column]


def written_as_floats(sample: list[Any]) -> bool:
    """Whether a column of whole-number ids went through floating point, as in `42.0` or `1.2E+3`."""
    given = [cell for cell in sample[:SAMPLE_CELLS] if cell]
    floats = list(filter(FLOAT_ID.fullmatch, given))
    if any("." in cell and "E+" in cell for cell in floats):  # nobody chooses such an id, whatever the others are
        return True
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


def infer_type(name: str, sample: list[Any], separator: str, decimal: str | None) -> CellType:
    """A column's type, as its name declares it or as its first values show."""
    given = [cell for cell in sample[:SAMPLE_CELLS] if cell]
    if declared := RECBOLE_TYPE.search(name):
        member = CellType("text", str) if declared[1] == "token" else number_type(name, given, separator, decimal)
        if not declared[2]:
            return member
        return CellType("list", lambda cell: list(map(member.parse, cell.split())))
    if _most(sum(cell.lower() in BOOLEANS for cell in given), len(given)):
        return CellType("boolean", lambda cell: BOOLEANS.get(cell.lower(), cell))
    if given and sum(cell[0] + cell[-1] in ("[]", "{}") for cell in given) >= CLEAR_MAJORITY * len(given):
        return CellType("list", literal)
    numerals = _numerals(given)
    pattern = COMMA_NUMBER if _has_decimal_comma(name, numerals, separator, decimal) else POINT_NUMBER
    numbers = list(filter(pattern.fullmatch, numerals))
    mostly_numbers = _most(len(numbers), len(numerals))
    # Among whole numbers, `007` shows that all are codes and `3|7` that all are lists. Among prices they are strays.
    if mostly_numbers and (PRICE_NAME.search(name) or _most(sum(not one.isdigit() for one in numbers), len(numbers))):
        return number_type(name, given, separator, decimal)
    barred = [cell for cell in given if BAR_LIST.search(cell) and (not mostly_numbers or re.search(r"\d", cell))]
    if given and len(barred) >= MIN_BAR_LISTS * len(given):
        return CellType("list", lambda cell: [part.strip() for part in cell.split("|") if part.strip()])
    if parse_date := date_parser(given):
        return CellType("date", parse_date)
    if mostly_numbers and not any(map(ZERO_PADDED.fullmatch, numerals)):
        return number_type(name, given, separator, decimal)
    return CellType("text", str)


def number_type(name: str, sample: list[Any], separator: str, decimal: str | None) -> CellType:
    """For a column that should hold numbers."""
    comma = _has_decimal_comma(name, _numerals(sample), separator, decimal)
    return CellType("number", lambda cell: _number(cell, comma))


def holds_numbers(sample: list[Any]) -> bool:
    """Whether most of the values are numbers, with either decimal mark, or there are none yet."""
    numerals = _numerals([None if value is None else str(value) for value in sample])
    numbers = sum(
        finite_number(one) is not None or bool(POINT_NUMBER.fullmatch(one) or COMMA_NUMBER.fullmatch(one))
        for one in numerals
    )
    return not numerals or 2 * numbers >= len(numerals)


def _most(fitting: int, cells: int) -> bool:
    """One stray cell never decides, however short the column, unless as few fit."""
    return fitting > cells - fitting and (fitting >= CLEAR_MAJORITY * cells or fitting == cells - 1)


def _has_decimal_comma(name: str, numerals: list[str], separator: str, decimal: str | None) -> bool:
    if decimal is not None:
        return decimal == ","
    points = sum(bool(POINT_NUMBER.fullmatch(numeral)) for numeral in numerals)
    commas = sum(bool(COMMA_NUMBER.fullmatch(numeral)) for numeral in numerals)
    if separator == ",":
        return False
    # 1,250 fits both marks. So does 1.250 between semicolons, which go with decimal commas.
    marked = (n for n in numerals if "," in n or ("." in n and separator == ";"))
    unclear = next(filter(POINT_NUMBER.fullmatch, filter(COMMA_NUMBER.fullmatch, marked)), None)
    if points == commas and _most(points, len(numerals)) and unclear:
        raise FreshrecallError(f"`{name}` has numbers such as {unclear}; give --decimal , or --decimal .")
    return commas > points


def _numerals(sample: list[Any]) -> list[str]:
    numerals = (_numeral(cell) for cell in sample[:SAMPLE_CELLS] if cell)
    return [numeral for numeral in numerals if numeral.lower() not in NOT_NUMBERS]


def _numeral(cell: str) -> str:
    """The cell without its currency, with wide digits and no-break spaces as ASCII, and `(2)` or `2-` as `-2`."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    if cell[:1].isdigit() and cell[-1:].isdigit():
        return cell
    cell = CURRENCY_CODE.sub("", cell).strip(CURRENCIES)
    return f"-{negative[1] or negative[2]}" if (negative := ACCOUNTING_NEGATIVE.fullmatch(cell)) else cell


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


def literal(cell: str) -> Any:
    """A list or an object, in JSON or as Python prints it."""
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(cell)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(re.sub(r"'\s+'", "', '", cell))  # numpy prints no commas
    return [part for part in re.split(r"\s*,\s*" if "," in cell else r"\s+", cell[1:-1].strip()) if part]
