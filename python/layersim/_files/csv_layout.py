"""Which row of a delimited file is a header and which columns label the samples, judged from its first rows.

What is evident is taken, and what could be read in two ways is refused with the option that settles it.
"""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from layersim._errors import unknown
from layersim._files.contents import CsvHints

# The names that pandas, R and people give to a column of row labels.
_INDEX_NAME = re.compile(r"#|unnamed: \d+(\.\d+)?|level_\d+|index|idx|row|sample|(.*[ _.-])?id", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+(e[+-]?\d+)?", re.IGNORECASE)
_THOUSANDS_COMMA = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_FRACTION = re.compile(r"\d[.,]\d")
# Fewer values than this can count up by accident.
_SHORTEST_RUN = 4


@dataclass(frozen=True)
class Layout:
    has_header: bool
    decimal_comma: bool
    names: list[str]  # "" for a column that has none
    labels: list[int]
    features: list[int]

    def describe(self, column: int) -> str:
        return _describe(self.names, column)


def number(cell: str, decimal_comma: bool) -> float | None:
    """The cell's value as `numpy.loadtxt` reads it, which is stricter than `float`, or None."""
    if "_" in cell or not cell.isascii():
        return None
    try:
        return float(cell.replace(",", ".") if decimal_comma else cell)
    except ValueError:
        return None


def find_layout(rows: list[list[str]], delimiter: str | None, hints: CsvHints) -> Layout:
    """The layout of a file that starts with these rows, all but the first of which are equally long."""
    decimal_comma = delimiter != "," and _has_decimal_comma(rows, hints)
    width = len(rows[-1])
    # R's write.table gives the column of row names no header cell.
    rows = [[""] * (width - len(rows[0])) + rows[0], *rows[1:]]
    text = np.array(rows, dtype=object)
    values = np.array([[number(cell, decimal_comma) for cell in row] for row in rows], dtype=np.float64)
    is_text = np.isnan(values) & (text != "")
    is_text[is_text] = [number(cell, decimal_comma) is None for cell in text[is_text]]  # "nan" is a number

    has_header = _starts_with_header(text, values, is_text) if hints.header is None else hints.header
    names, body = (rows[0], slice(1, None)) if has_header else ([""] * width, slice(None))
    if not len(text[body]):
        raise ValueError("it has a header but no rows of numbers")
    if has_header and width > 2 and names[0] and not any(names[1:]):
        raise ValueError(f"its first row ({names[0][:40]!r}) is a title: remove what lies above the table")
    # A margin in a spreadsheet, or a delimiter at the end of each line, leaves columns with nothing in them.
    filled = np.flatnonzero((text != "").any(axis=0))
    used = list(range(filled[0], filled[-1] + 1))
    if hints.index_columns is None:
        labels = _label_columns(used, names, text[body], values[body], is_text[body])
    else:
        labels = [_column(name, names) for name in hints.index_columns]
    features = [j for j in used if j not in labels]
    if not features:
        raise ValueError("no column of numbers is left beside the index; if it has no index, pass --no-index")
    return Layout(has_header, decimal_comma, names, labels, features)


def _has_decimal_comma(rows: list[list[str]], hints: CsvHints) -> bool:
    if hints.decimal is not None:
        return hints.decimal == ","
    cells = [cell for row in rows for cell in row if "," in cell and _DECIMAL_COMMA.fullmatch(cell)]
    if cells and all(map(_THOUSANDS_COMMA.fullmatch, cells)):
        raise ValueError(
            f"the comma in {cells[0]!r} may mark decimals or thousands: pass --decimal , or save it without separators"
        )
    return bool(cells)


def _starts_with_header(text: NDArray[np.object_], values: NDArray[np.float64], is_text: NDArray[np.bool_]) -> bool:
    numeric = ~np.isnan(values[1:]).all(axis=0)
    first, below = values[0, numeric], values[1:, numeric]
    if not numeric.any() or is_text[0, numeric].all():
        return bool(is_text[0].any())
    numbers = first[~np.isnan(first)]
    counts = len(numbers) > 0 and _counts_up(numbers)  # as pandas names columns: 0, 1, 2
    stands_out = _whole(numbers) and _distinct(numbers) and not _whole(below)
    has_corner = len(numbers) < len(first) or (text[0, 0] == "" and text[1, 0] != "")  # the cell above an index
    if (counts and has_corner) or (stands_out and (has_corner or (counts and len(numbers) > 1))):
        return True
    if not (counts or stands_out or _evenly_spaced(numbers)):
        return False
    shown = ", ".join(map(repr, text[0, :4]))
    raise ValueError(f"its first row ({shown}) may be a header or a sample: pass --header or --no-header")


def _label_columns(
    used: list[int],
    names: list[str],
    text: NDArray[np.object_],
    values: NDArray[np.float64],
    is_text: NDArray[np.bool_],
) -> list[int]:
    labels: list[int] = []
    has_fractions = not _whole(values)
    for j in used:
        column, leading = values[:, j], j == used[len(labels)]
        words = is_text[:, j].all() and not any(map(_FRACTION.search, text[:, j]))
        unnamed = any(names) and not names[j] and (j == used[0] or _whole(column))
        if (leading and (words or unnamed)) or (_INDEX_NAME.fullmatch(names[j]) and _whole(column)):
            labels.append(j)
        elif np.isnan(column).any() or not _whole(column) or np.ptp(column) == 0:
            continue
        elif leading and len(column) >= _SHORTEST_RUN and _counts_up(column):
            labels.append(j)
        elif _may_be_index(column, leading, has_fractions, values):
            raise ValueError(
                f"{_describe(names, j)} holds whole numbers ({', '.join(text[:3, j])}, …) and may be an index: "
                f"pass --index-column {j + 1} for each such column, or --no-index if all are features"
            )
    return labels


def _may_be_index(column: NDArray[np.float64], leading: bool, has_fractions: bool, table: NDArray[np.float64]) -> bool:
    """Whether a column of whole numbers stands out from the features as an index that was filtered or shuffled."""
    if has_fractions:
        return leading or _distinct(column)
    if len(column) < _SHORTEST_RUN or not _distinct(column):
        return False
    only_one_distinct = leading and sum(map(_distinct, table.T)) == 1
    return bool(only_one_distinct or np.all(np.diff(column) > 0) or np.ptp(column) == len(column) - 1)


def _counts_up(values: NDArray[np.float64]) -> bool:
    return values[0] in (0, 1) and np.array_equal(values, values[0] + np.arange(len(values)))


def _whole(values: NDArray[np.float64]) -> bool:
    return not np.any(np.floor(values) < values)


def _distinct(values: NDArray[np.float64]) -> bool:
    return len(np.unique(values)) == len(values)


def _evenly_spaced(values: NDArray[np.float64]) -> bool:
    """As times or wavelengths are, when they name the columns."""
    if len(values) < _SHORTEST_RUN or not np.isfinite(values).all():
        return False
    steps = np.diff(values)
    return bool(steps[0] > 0 and np.allclose(steps, steps[0], rtol=1e-2, atol=0))


def _column(name: str, names: list[str]) -> int:
    if name.isdecimal() and 1 <= int(name) <= len(names):
        return int(name) - 1
    if name not in names:
        raise unknown("index column", name, [each or j + 1 for j, each in enumerate(names)])
    return names.index(name)


def _describe(names: list[str], column: int) -> str:
    return f"column {column + 1} ({names[column]!r})" if names[column] else f"column {column + 1}"
