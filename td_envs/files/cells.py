"""Numbers and times as people write them.

A column is read in every way that fits all its cells. Where two ways disagree it is refused.
"""

import re
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from td_envs.checks import Floats
from td_envs.files.table import Table

DATE_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}

_SAMPLE = 500
_MISSING = "('na', 'n/a', 'null', 'none', 'nan', '-', '–', '—')"
_WORDED_DAYS = [
    *("%d %b %Y", "%d-%b-%Y", "%d%b%Y", "%d/%b/%Y", "%a, %d %b %Y"),
    *("%b %d, %Y", "%b %d %Y", "%A, %b %d, %Y"),
]
_NAMED_MONTHS = [
    form.replace("%b", month).replace("%Y", year)
    for form, month, year in product(_WORDED_DAYS, ("%b", "%B"), ("%y", "%Y"))
]
_CLOCKS = ["%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p", "%H:%M:%S %z"]


def check_options(decimal: str | None, dates: str | None = None) -> None:
    """Refuse an unknown decimal mark or order of dates."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
    if dates not in (None, *DATE_ORDERS):
        raise ValueError(f"dates must be one of {', '.join(DATE_ORDERS)}, not {dates!r}")


def numbers(table: Table, column: str, decimal: str | None) -> Floats:
    """A column of finite numbers, with NaN for the empty cells."""
    values = _numbers(table, column, decimal)
    if isinstance(values, int):
        text, header = table.cell(column, values), table.headers[column]
        where = f" in the column {header!r}" if header else ""
        raise table.error(values, f"{text!r}{where} is not a finite number")
    return values


def _numbers(table: Table, column: str, decimal: str | None) -> Floats | int:
    """The numbers, or the row at which the reading that gets furthest fails."""
    text = table.types[column] == "VARCHAR"
    blank = table.fetch(f"{column} IS NULL" + f" OR lower({column}) IN {_MISSING}" * text)

    def read(expression: str) -> Floats | int:
        values = np.ma.filled(table.fetch(expression), np.nan)
        bad = ~(np.isfinite(values) | blank)
        return int(bad.argmax()) if bad.any() else values

    plain = read(f"try_cast({column} AS DOUBLE)")
    if not text:
        return plain
    # 1.234 is a thousand only where commas are decimal marks, as in files with semicolons.
    point_expected = table.separator != ";"
    if not isinstance(plain, int) and (decimal == "." or (decimal is None and point_expected)):
        return plain
    readings = [read(_number_sql(column, mark)) for mark in decimal or ".,"]
    fitting = [values for values in readings if not isinstance(values, int)]
    if not fitting:
        return max(row for row in readings if isinstance(row, int))
    if (differ := (fitting[0] != fitting[-1]) & ~blank).any():
        row = int(differ.argmax())
        if point_expected and not table.fetch(f"contains({column}, ',')").any():
            return fitting[0]
        raise table.error(
            row,
            f"{table.cell(column, row)!r} could be {fitting[0][row]:g} or {fitting[1][row]:g}; "
            "say which with decimal='.' or decimal=','",
        )
    return fitting[0]


def _number_sql(column: str, mark: str) -> str:
    group = "," if mark == "." else "."
    bare = (
        f"regexp_replace(replace({column}, '−', '-'), '^([-+(]?)[$€£¥]\\pZ?|\\pZ?[$€£¥]$', '\\1')"
    )
    signed = f"regexp_replace({bare}, '^\\((.*)\\)$', '-\\1')"
    whole = f"(\\d*|[1-9]\\d{{0,2}}([{group}''’\\pZ]\\d{{3}})+)"
    form = f"[-+]?{whole}([{mark}]\\d*)?([eE][-+]?\\d+)?(\\pZ?%)?"
    digits = f"replace(regexp_replace({signed}, '[{group}''’\\pZ%]', '', 'g'), ',', '.')"
    return f"""CASE WHEN regexp_full_match({signed}, '{form}')
        THEN try_cast({digits} AS DOUBLE) / if(ends_with({column}, '%'), 100, 1) END"""


def times(
    table: Table, column: str, decimal: str | None, dates: str | None
) -> Iterator[tuple[str, NDArray[Any]]]:
    """Each reading of a column that orders rows: its name, and a number for each row."""
    table.require(column)
    kind = table.types[column]
    if kind != "VARCHAR":
        epoch = "epoch_ns" if kind == "TIMESTAMP_NS" else "epoch_us"
        whole = "INT" in kind or not table.is_numeric(column)  # a double would round them
        exact = column if table.is_numeric(column) else f"{epoch}({column})"
        yield kind, table.fetch(exact) if whole else numbers(table, column, decimal)
        return
    failed, found = 0, False
    for name, expression, final in _time_readings(table, column, dates):
        for limit in _SAMPLE, None:
            values = table.fetch(expression, limit)
            if np.ma.is_masked(values):
                failed = max(failed, int(np.ma.getmaskarray(values).argmax()))
                break
        else:
            found = True
            yield name, values
            if final:
                return
    if found:
        return
    read = _numbers(table, column, decimal)
    if isinstance(read, int) or np.isnan(read).any():
        failed = max(failed, read if isinstance(read, int) else int(np.isnan(read).argmax()))
        raise table.error(
            failed,
            f"{table.cell(column, failed)!r} in the column {table.headers[column]!r} is not a "
            "number, date or time in the form of those above it; 2024-03-31 14:05 always works",
        )
    yield "numbers", read


def _time_readings(table: Table, column: str, dates: str | None) -> Iterator[tuple[str, str, bool]]:
    """A name, an SQL expression, and whether the reading leaves no room for another."""

    def guarded(pattern: str, expression: str) -> str:
        return f"CASE WHEN regexp_matches({column}, '{pattern}') THEN {expression} END"

    yield "integers", guarded(r"^[-+]?\d+$", f"try_cast({column} AS BIGINT)"), True
    # The cast alone would take 01-02-03 for a day of the year 1.
    iso = f"epoch_us(try_cast({column} AS TIMESTAMPTZ))"
    iso = f"if(instr({column}, '-') = 5, {iso}, NULL)"
    yield "ISO", iso, True
    yield "clock", guarded(r"^\d+:[\d:.]+$", f"epoch_us(try_cast({column} AS INTERVAL))"), True
    quarter = f"try_cast(regexp_replace({column}, '\\D', '', 'g') AS BIGINT)"
    yield "quarters", guarded(r"^\d{4}[- ]?[Qq][1-4]$", quarter), True
    for order in [dates] if dates else DATE_ORDERS:
        # DuckDB's %Y takes any number of digits, so each group of forms has its own guard.
        short, long = (
            [mark.join(f"%{year if part == 'y' else part}" for part in order) for mark in "/.-"]
            for year in "yY"
        )
        groups = {
            r"^\d\d?[-/.]\d\d?[-/.]\d{4}": [] if order == "ymd" else long,
            r"^\d\d?[-/.]\d\d?[-/.]\d\d\b": short,
            r"^\d{4}[-/.]": ["%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%Y-%m", "%Y/%m", "%Y-%b-%d"],
            r"^\d\d?/\d{4}$": ["%m/%Y"],
            r"^[A-Za-z]+[- ]\d{4}$": ["%b %Y", "%B %Y", "%b-%Y"],
            r"[A-Za-z]{3}": _NAMED_MONTHS,
        }
        parsed = [
            guarded(guard, _parsed(table, column, days)) for guard, days in groups.items() if days
        ]
        yield order, f"coalesce({iso}, {', '.join(parsed)})", False
    yield "clock", f"epoch_us(try_strptime({column}, {_CLOCKS}))", True


def _parsed(table: Table, column: str, days: list[str]) -> str:
    """SQL that reads any of these `days`, with or without a time of day."""
    clocks = ["", *(gap + clock for gap in (" ", ", ") for clock in _CLOCKS)]
    # Forms are tried in turn, so begin with those that resemble the first cell.
    first = _outline(table.cell(column, 0))
    forms = [day + clock for day in days for clock in clocks]
    forms.sort(key=lambda form: _outline(re.sub("%[aAbBp]", "a", form)) != first)
    return f"epoch_us(try_strptime({column}, {forms}))"


def _outline(text: str) -> str:
    """Reduce each number or numeric field to 0, and each word to a."""
    return re.sub("[A-Za-z]+", "a", re.sub(r"%\w|\d+", "0", text))
