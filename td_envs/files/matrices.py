"""The cells of a transition matrix, as a list of moves."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from td_envs.checks import Floats
from td_envs.files import cells, delimited
from td_envs.files.table import connected, format_of, open_table, typed_relation

MAX_MATRIX_STATES = 3_000

_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?\s?%?")
_TOTALS = "total", "sum", "row total", "row sum"
_Rows = list[tuple[str, list[str]]]
"""The place and the cells of each row."""


class Matrix(NamedTuple):
    """The labels of the rows and columns, and the entries that are not zero."""

    rows: list[str]
    columns: list[str]
    source: list[str]
    target: list[str]
    entries: Floats
    rewards: dict[str, float]
    """From a column called "reward"."""


def read_matrix(source: Path | pd.DataFrame, name: str, decimal: str | None) -> Matrix:
    """Read a matrix with labels above it, on its left too, or nowhere."""
    if isinstance(source, Path) and format_of(source) == "text":
        separator, rows = _text_rows(source)
    else:
        separator, rows = ",", _frame_rows(source, name)
    columns, body = _labelled(rows, name)
    labels = [row[0] for _, row in body]
    if not set(labels) & set(columns):
        raise ValueError(
            f"{name} is neither an edge list, with the columns from, to and probability, nor a "
            f"matrix: none of its columns, such as {columns[0][:40]!r}, has a row of that name"
        )
    for kind, names in ("row", labels), ("column", columns):
        if len(set(names)) < len(names) or not all(names):
            bad = next(n for n in names if not n or names.count(n) > 1)
            cause = f"two {kind}s called {bad!r}" if bad else f"a {kind} without a label"
            raise ValueError(f"{name} has {cause}")
    extra = {c: c.casefold() for c in columns if c not in labels}
    totals = {label for label in {*labels, *columns} if label.casefold() in _TOTALS}
    reward = next((column for column, key in extra.items() if key == "reward"), None)
    found = [
        (place, row[0], column, text)
        for place, row in body
        for column, text in zip(columns, row[1:], strict=False)
        if text not in ("", "0", "0.0") and row[0] not in totals and column not in totals
    ]
    if not found:
        raise ValueError(f"{name} holds no moves")
    with open_table(pd.DataFrame({"x": [f[3] for f in found]}), {"entry": ["x"]}) as table:
        table.name, table.separator, table.headers["entry"] = name, separator, ""
        table.describe_row = lambda n: f"{found[n][0]}, column {found[n][2]!r}"
        entries = np.nan_to_num(cells.numbers(table, "entry", decimal))
    moves = [n for n, cell in enumerate(found) if cell[2] != reward]
    return Matrix(
        [label for label in labels if label not in totals],
        [column for column in columns if column != reward and column not in totals],
        [found[n][1] for n in moves],
        [found[n][2] for n in moves],
        entries[moves],
        {cell[1]: x for cell, x in zip(found, entries, strict=True) if cell[2] == reward},
    )


def _text_rows(path: Path) -> tuple[str, _Rows]:
    def splits_most(separator: str) -> bool:
        rows = [row for row in delimited.head(path, separator) if any(row)]
        return 2 * sum(len(row) > 1 for row in rows) > len(rows)

    separator = next(filter(splits_most, delimited.SEPARATORS + " "), ",")
    lines = ((f"line {line}", row) for line, row in delimited.records(path, separator))
    return separator, _limited(lines, str(path))


def _frame_rows(source: Path | pd.DataFrame, name: str) -> _Rows:
    if isinstance(source, Path):
        with connected(name) as database:
            source = typed_relation(database, source, format_of(source)).limit(10_000).df()
        # pandas stores its index as a last column.
        if not _NUMBER.fullmatch(str(source.iloc[:, -1].max())) and source.shape[1] > 1:
            source = source.set_index(source.columns[-1])
    labelled = not isinstance(source.index, pd.RangeIndex) or source.shape[0] == source.shape[1]
    if isinstance(source.index, pd.RangeIndex) and not isinstance(source.columns, pd.RangeIndex):
        labelled = False
    rows = (
        (f"row {n + 1}", ["" if pd.isna(cell) else str(cell).strip() for cell in row])
        for n, row in enumerate(source.itertuples(index=labelled, name=None))
    )
    header = [""] * labelled + [str(column).strip() for column in source.columns]
    return [("the header", header), *_limited(rows, name)]


def _limited(rows: Iterable[tuple[str, list[str]]], name: str) -> _Rows:
    """The rows that are not blank, without their empty last cells."""
    kept, most = [], MAX_MATRIX_STATES + 10  # with room for titles, labels and totals
    for place, row in islice((entry for entry in rows if any(entry[1])), most + 1):
        if len(row) > most or len(kept) == most:
            raise ValueError(
                f"{name} is above the limit of {MAX_MATRIX_STATES:,} states for a matrix. An edge "
                "list, with the columns from, to and probability, has no such limit"
            )
        while not row[-1]:
            row.pop()
        kept.append((place, [c if c.isascii() else unicodedata.normalize("NFC", c) for c in row]))
    return kept


def _labelled(rows: _Rows, name: str) -> tuple[list[str], _Rows]:
    """The labels of the columns, and the rows below them, each beginning with its label."""
    if not any(len(row) > 1 for _, row in rows):
        raise ValueError(f"{name} holds no table: no row has two cells")
    margin = min(next(n for n, cell in enumerate(row) if cell) for _, row in rows if len(row) > 1)
    rows = [(place, row[margin:] or [""]) for place, row in rows]
    # Titles stand above the header, and the row below the header has numbers.
    has_numbers = [any(map(_NUMBER.fullmatch, row[1:])) for _, row in rows]
    widest = max(len(row) for _, row in rows)
    top = next(n for n, (_, row) in enumerate(rows) if len(row) >= max(widest - 1, 2))
    while len(rows) > top + 1 and not has_numbers[top + 1] and len(rows[top + 1][1]) == widest:
        top += 1
    (_, header), *body = rows[top:]
    body = [(place, row) for place, row in body if len(row) > 1 or _is_entry(row[0], header)]
    if not body:
        raise ValueError(f"{name} has no rows of numbers below its header")
    firsts = [row[0] for _, row in body]
    numeric = header[0] != "" and all(cell == "" or _NUMBER.fullmatch(cell) for cell in firsts)
    if numeric and len(body) + 1 == widest and all(map(_NUMBER.fullmatch, header)):
        body = [rows[top], *body]
        header = labels = [str(number) for number in range(widest)]
    elif numeric and len(body) == len(header) == widest and not set(header[1:]) < set(firsts):
        labels = header
    else:
        # R leaves out the cell in the corner.
        columns = (
            header if header[0] and len(header) < widest and header[0] in firsts else header[1:]
        )
        for place, row in body:
            if len(row) > len(columns) + 1:
                raise ValueError(f"{name}, {place}: there are more cells than the header names")
        return columns, body
    return header, [(p, [label, *row]) for label, (p, row) in zip(labels, body, strict=True)]


def _is_entry(cell: str, header: list[str]) -> bool:
    """Whether a cell alone in its row belongs to the matrix, as opposed to being a footnote."""
    return cell in header or _NUMBER.fullmatch(cell) is not None
