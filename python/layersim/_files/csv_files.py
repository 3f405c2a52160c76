"""CSV and TSV: one layer a file, one sample a line. NumPy parses the numbers, a block of lines at a time."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from layersim._errors import require, warn
from layersim._files.contents import Contents, CsvHints
from layersim._files.csv_layout import Layout, find_layout, number
from layersim._files.maps import map_pieces

# A comma comes after the others because it may be a decimal mark.
_DELIMITERS = ("\t", ";", "|", ",")
_BLANK = re.compile(r'(?:""|[\s,;|])*')
_SUMMARY = re.compile(r"\b(total|sum|mean|average)", re.IGNORECASE)
_LEADING_ZERO = re.compile(r"0\d+")
# The layout is judged from the head of the file: its first lines, and fewer of them if they are long.
_FEWEST_HEAD_LINES, _MOST_HEAD_LINES, _HEAD_CHARACTERS = 20, 1000, 1 << 20
_BLOCK_VALUES = 1 << 20


def contents(path: Path, hints: CsvHints) -> Contents:
    return {"": lambda: _read(path, hints)}


class _Lines:
    """A file's lines without the blank ones, remembering the latest so that an error can point at it."""

    def __init__(self, file: TextIO) -> None:
        file.seek(0)
        self._numbered = enumerate(file, start=1)
        self.number, self.text = 0, ""

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        while True:
            self.number, self.text = next(self._numbered)
            if not _BLANK.fullmatch(self.text):
                return self.text


def _read(path: Path, hints: CsvHints) -> Any:
    labels: dict[int, list[str]] = {}
    try:
        with path.open(encoding="utf-8-sig") as file:
            delimiter = _find_delimiter(file, hints)
            layout = find_layout(_first_rows(file, delimiter), delimiter, hints)
            data = map_pieces(block.tobytes() for block in _blocks(file, delimiter, layout, labels))
    except UnicodeDecodeError as error:
        raise ValueError("it is not UTF-8 text: save it with that encoding (in Excel, as CSV UTF-8)") from error
    values = data.view(np.float64).reshape(-1, len(layout.features))
    if not layout.labels:
        return values if values.shape[1] > 1 else values[:, 0]
    index = [" ".join(map(str.strip, row)) for row in zip(*labels.values(), strict=True)]
    _refuse_summary_row(values, index[-1])
    if hints.index_columns is None:
        warn(f"{path}: read as the index, not as a feature: {', '.join(map(layout.describe, labels))}", UserWarning)
    # With their labels, two files that hold the same samples in different orders are refused as two DataFrames are.
    return require("pandas", "files").DataFrame(values, index=index, copy=False)


def _refuse_summary_row(values: NDArray[np.float64], label: str) -> None:
    """A spreadsheet's row of totals would count as one more sample, and a huge one."""
    if len(values) > 2 and _SUMMARY.search(label):
        total = values[:-1].sum(axis=0)
        mean = total / (len(values) - 1)
        if any(np.allclose(values[-1], summary, rtol=0.01, atol=0.01) for summary in (total, mean)):
            raise ValueError(f"its last row, {label!r}, sums up the others and is not a sample: remove it")


def _head(file: TextIO, delimiter: str | None) -> list[tuple[int, list[str]]]:
    """The first rows, each with its line number."""
    lines, rows, characters = _Lines(file), [], 0
    for row in itertools.islice(_split(lines, delimiter), _MOST_HEAD_LINES):
        rows.append((lines.number, row))
        characters += len(lines.text)
        if characters > _HEAD_CHARACTERS and len(rows) >= _FEWEST_HEAD_LINES:
            break
    return rows


def _split(lines: Iterator[str], delimiter: str | None) -> Iterator[list[str]]:
    rows = csv.reader(
        map(str.strip, lines) if delimiter is None else lines, delimiter=delimiter or " ", skipinitialspace=True
    )
    return ([cell.strip() for cell in row] for row in rows)


def _find_delimiter(file: TextIO, hints: CsvHints) -> str | None:
    """The first delimiter that occurs, outside quotes, in most of the first lines. None stands for runs of spaces."""
    start = "".join(itertools.islice(_Lines(file), _FEWEST_HEAD_LINES))
    lines = re.sub(r'"[^"]*"', "", start).splitlines()
    for delimiter in _DELIMITERS:
        if delimiter != hints.decimal and 2 * sum(delimiter in line for line in lines) > len(lines):
            return delimiter
    return None


def _first_rows(file: TextIO, delimiter: str | None) -> list[list[str]]:
    numbered = _head(file, delimiter)
    if not numbered:
        raise ValueError("it has only blank lines")
    rows = [row for _, row in numbered]
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    if delimiter == "," and width == 2:
        _refuse_split_numbers(rows)
    for line, row in numbered[1:] if _lacks_only_the_corner(rows, width) else numbered:
        if len(row) != width:
            remedy = ": remove what lies above the table" if row is rows[0] else ""
            raise ValueError(_ragged(line, row, width) + remedy)
    return rows


def _lacks_only_the_corner(rows: list[list[str]], width: int) -> bool:
    """Whether the header is one cell short because it does not name the row names, as R's write.table does not."""
    is_short_header = len(rows[0]) == width - 1 > 1 and number(rows[0][-1], True) is None
    return is_short_header and not any((number(row[0], True) or 0) % 1 for row in rows[1:])


def _refuse_split_numbers(rows: list[list[str]]) -> None:
    """One column with decimal commas reads as two of whole numbers, but for values such as -0,5 and 1,05."""
    telltales = [",".join(row) for row in rows if row[0] == "-0" or _LEADING_ZERO.fullmatch(row[-1])]
    if telltales and all(row[-1].isdecimal() for row in rows[1:]):
        raise ValueError(f"{telltales[0]!r} looks like one number with a decimal comma: pass --decimal ,")


def _blocks(
    file: TextIO, delimiter: str | None, layout: Layout, labels: dict[int, list[str]]
) -> Iterator[NDArray[np.float64]]:
    """The features, some rows at a time. The cells of each index column are gathered in `labels`."""
    lines, width = _Lines(file), len(layout.names)
    if layout.has_header:
        next(_split(lines, delimiter))
    labels.update({column: [] for column in layout.labels})
    skipped = set(range(width)) - {*layout.features}
    converters: dict[int | str, Callable[[str], float]] = {column: _collector(labels.get(column)) for column in skipped}
    source = (line.replace(",", ".") for line in lines) if layout.decimal_comma else lines
    for first in source:
        first_number = lines.number
        try:
            block = np.loadtxt(
                itertools.chain([first], source),
                delimiter=delimiter,
                comments=None,
                quotechar='"',
                converters=converters,
                encoding="utf-8",
                ndmin=2,
                max_rows=1 + _BLOCK_VALUES // width,
            )
        except UnicodeDecodeError:
            raise
        except ValueError as error:
            raise ValueError(_fault(lines.number, lines.text, delimiter, layout) or str(error)) from error
        if block.shape[1] != width:
            raise ValueError(_fault(first_number, first, delimiter, layout))
        yield block[:, layout.features] if skipped else block


def _collector(cells: list[str] | None) -> Callable[[str], float]:
    """A converter that keeps a column's cells, or without a list checks that the column stays empty."""

    def collect(cell: str) -> float:
        if cells is not None:
            cells.append(cell)
        elif cell.strip():
            raise ValueError(f"{cell!r} stands in a column that began empty")
        return 0.0

    return collect


def _fault(line: int, text: str, delimiter: str | None, layout: Layout) -> str | None:
    """What is wrong with a line that NumPy refused."""
    row = next(_split(iter([text]), delimiter))
    if len(row) != len(layout.names):
        return _ragged(line, row, len(layout.names))
    faults = [column for column in layout.features if number(row[column], layout.decimal_comma) is None]
    if not faults:
        return None
    if len(faults) == len(layout.features) > 1:
        return (
            f"line {line} ({text.strip()[:40]!r}) holds no plain numbers: keep one header row, and no titles or units"
        )
    cell, place = row[faults[0]], f"line {line}, {layout.describe(faults[0])}"
    if not cell:
        return f"{place} is empty: every sample needs a value for every feature"
    return (
        f"{place} holds {cell[:40]!r}, not a plain number; for a column of labels, pass --index-column {faults[0] + 1}"
    )


def _ragged(line: int, row: list[str], width: int) -> str:
    return f"line {line}, which starts with {row[0][:40]!r}, has {len(row)} cells where the others have {width}"
