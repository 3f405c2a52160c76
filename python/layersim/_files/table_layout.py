"""Which rows of a table are samples and which columns are features, judged from its head.

What is evident is taken, and what could be read in two ways is refused with the option that settles it.
"""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layersim._files.contents import TableHints
from layersim._types import Floats

# The names that pandas, R and people give to a column of row labels.
_INDEX_NAME = re.compile(r"unnamed: \d+(\.\d+)?|level_\d+|index|idx|row|sample|(.*[ _.-])?id", re.IGNORECASE)
# With thousands, brackets, a currency or a unit. Such a cell is a fault to report, and never makes its column text.
NUMBER_AS_TYPED = re.compile(r"\W*\d+([\s,.']\d{3})*([.,]\d*)?([eEdD][+-]?\d+)?\W*|\W*\d+[.,]\d+\s*\D{1,4}")
_MISSING = re.compile(r"[+-]?nan|#?n/?a|<na>|null|none|#\S+[!?]|[-?.]", re.IGNORECASE)
SHORTEST_RUN = 4  # fewer values can count up by accident


class Layout(NamedTuple):
    names: list[str]  # "" for a column that has none
    features: list[int]
    labels: list[int]  # the other columns that are in use
    chosen: set[int]  # those of them that the user named
    start: int = 0  # the first row below the header
    decimal: str = "."

    def describe(self, column: int) -> str:
        return f"column {column + 1} ({self.names[column]!r})" if self.names[column] else f"column {column + 1}"

    def option_for(self, columns: Iterable[int]) -> str:
        """A name serves tables that keep the column in different places, if a shell takes it as it is."""
        keys = (self.names[j] if re.fullmatch(r"[a-zA-Z_][\w.]*", self.names[j]) else j + 1 for j in columns)
        return " ".join(f"--index-column {key}" for key in keys)


def number(cell: Any, decimal: str) -> float:
    """The cell's value, or NaN. Beside decimal commas, a point would mark thousands."""
    text = cell.replace(".", "_").replace(",", ".") if decimal == "," and isinstance(cell, str) else str(cell)
    try:
        return np.nan if "_" in text else float(text)
    except ValueError:
        return np.nan


def numbers_in(cells: NDArray[Any], decimal: str) -> Floats:
    return np.asarray(np.frompyfunc(number, 2, 1)(cells, decimal) if cells.dtype == object else cells, np.float64)


def find_layout(head: NDArray[np.object_], hints: TableHints) -> Layout | None:
    """Of a table that starts with these cells, or None if it holds no numbers."""
    cells = np.frompyfunc(lambda cell: str(cell).strip(), 1, 1)(head)
    decimal = hints.decimal or _decimal_mark([cell for cell in head.ravel().tolist() if isinstance(cell, str)])
    values = numbers_in(head, decimal)
    filled, plain = cells != "", ~np.isnan(values)
    numbers, missing = plain.copy(), np.zeros_like(plain)
    numbers[~plain] = [bool(NUMBER_AS_TYPED.fullmatch(cell)) for cell in cells[~plain]]
    missing[~plain] = [bool(_MISSING.fullmatch(cell)) for cell in cells[~plain]]
    is_comment = np.array([cell.startswith(("#", "sep=")) for cell in cells[:, 0]], bool)
    counts = (numbers | missing).sum(axis=1) * [not cell.startswith("# ") for cell in cells[:, 0]]  # ##ing is a token
    if not numbers[counts > 0].any():
        return None

    rows = np.flatnonzero(2 * counts > np.quantile(counts[counts > 0], 0.75))  # those with most of the usual numbers
    body = rows[1:] if len(rows) > 1 else rows  # the first may yet be a header of numbers
    used = 2 * filled[body].sum(axis=0) >= len(body)
    numeric = filled[body].any(axis=0) & ((filled & ~numbers & ~missing)[body].sum(axis=0) <= numbers[body].sum(axis=0))
    # A damaged first sample must not pass for a title or a header.
    is_damaged = plain[:, used.argmax()] | (filled[:, used].all(axis=1) & (np.floor(values) < values).any(axis=1))
    first = int(min([rows[0], *np.flatnonzero(is_damaged & ~is_comment)]))
    is_full = (2 * filled[:, used].sum(axis=1) > used.sum()) | filled[:, used][:, -1]
    headers = [row for row in range(first) if is_full[row] and not is_comment[row]]
    comments = [row for row in range(first) if is_comment[row] and np.array_equal(filled[row], used)]

    is_header = _is_header(cells[first, used], values[first, numeric & used], values[body][:, numeric], bool(headers))
    if numbers[first, numeric].all() and not plain[first, numeric].any() and plain[body][:, numeric].all():
        is_header = True  # names such as 0.5s and 10%
    if hints.header is not None:
        is_header = hints.header and (is_header is not False or not (headers or comments))
    if is_header is None:
        shown = ", ".join(map(repr, cells[first, used][:4]))
        raise ValueError(f"its first row ({shown}) may be a header or a sample: pass --header or --no-header")
    headers += [first] * is_header
    start = headers[-1] + 1 if headers else first

    # Of several header rows the last holds the names, unless it repeats itself as a row of units does.
    header = max(reversed(headers or comments), key=lambda row: distinct(cells[row, filled[row]]), default=None)
    names = [""] * len(used) if header is None else [cell.lstrip("# ") for cell in cells[header]]
    is_short = used.sum() > 2 and np.array_equal(np.flatnonzero(names), np.flatnonzero(used)[1:] - 1)
    if is_short and distinct(cells[body, 0]) and whole(values[body, 0]):
        names = ["", *names[:-1]]  # R gives its row names no header cell
    return find_columns(names, values[rows[rows >= start]], numeric, used, hints)._replace(start=start, decimal=decimal)


def _decimal_mark(cells: list[str]) -> str:
    commas = [cell.strip() for cell in cells if "," in cell and np.isfinite(number(cell, ","))]
    if len(commas) <= sum("." in cell and np.isfinite(number(cell, ".")) for cell in cells):
        return "."
    if all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell) for cell in commas):
        raise ValueError(f"{commas[0]!r} may have decimals or thousands: pass --decimal , for decimals, or drop commas")
    return ","


def _is_header(cells: NDArray[np.object_], first: Floats, below: Floats, is_below_header: bool) -> bool | None:
    """Whether a first row of numbers names the columns, or None if it may."""
    names = first[np.isfinite(first)]
    counts = len(names) > 0 and _counts_up(names)  # as pandas names columns: 0, 1, 2
    stands_out = len(names) > 0 and whole(names) and distinct(names) and not whole(below)
    if is_below_header:
        return counts and stands_out and len(names) > 2
    has_corner = len(names) < len(first) or not cells[0]  # the cell above an index
    if ((counts or stands_out) and has_corner) or (counts and stands_out and len(names) > 1):
        return True
    steps = np.diff(names)  # times and wavelengths are evenly spaced
    is_even = len(names) >= SHORTEST_RUN and steps[0] > 0 and np.allclose(steps, steps[0], rtol=1e-2, atol=0)
    return None if counts or stands_out or is_even else False


def find_columns(names: list[str], head: Floats, numeric: Any, used: Any, hints: TableHints) -> Layout:
    """`numeric` and `used` mark the columns that hold numbers, and those that are filled in most rows."""
    features: list[int] = []
    labels: list[int] = []
    start, end = np.flatnonzero(used | np.array(names, bool))[[0, -1]]  # a spreadsheet may have margins
    has_names, given = any(names), {key.lower() for key in hints.index_columns}
    chosen = {j for j, name in enumerate(names) if given & {str(j + 1), name.isdecimal() or name.lower()}}
    for j in range(start, end + 1):
        values = head[~np.isnan(head[:, j]), j]
        is_unnamed, counts = has_names and not names[j], len(values) >= SHORTEST_RUN and _counts_up(values)
        is_evident = is_unnamed and counts if features else counts or (is_unnamed and (not labels or whole(values)))
        is_index = not hints.no_index and (is_evident or (_INDEX_NAME.fullmatch(names[j]) and whole(values)))
        (labels if is_index or j in chosen or not numeric[j] else features).append(j)
    if not features:
        raise ValueError("only text and indexes are left of its columns: if an index is a feature, pass --no-index")
    return Layout(names, features, labels, chosen)


def _counts_up(values: Floats) -> bool:
    return bool(values[0] in (0, 1) and np.array_equal(values, values[0] + np.arange(len(values))))


def whole(values: Floats) -> bool:
    return not np.any(np.floor(values) < values)


def distinct(values: NDArray[Any]) -> bool:
    return len(set(values.tolist())) == len(values)
