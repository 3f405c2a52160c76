"""Delimited text, Excel and Parquet, parsed by pandas. A file or a sheet is one layer, with a sample in each row."""

import csv
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from layersim._errors import require
from layersim._files.contents import Contents, TableHints
from layersim._files.table_layout import NUMBER_AS_TYPED, find_columns, find_layout
from layersim._files.table_samples import read_samples

_DELIMITERS = ("\t", ";", "|", ",", None)  # a comma gives way to the marks before it, since it may be a decimal one
# The layout is judged from the head of a table: its first lines, or at least 8 of them if they are long.
_HEAD_LINES, _HEAD_CHARACTERS, _LONG_LINE = 1000, 1 << 20, 1 << 17
_BLOCK_VALUES = 1 << 21
# Blank lines are kept so that rows are numbered as in the file, and no word stands for a missing value.
_read_csv = partial(pd.read_csv, header=None, na_filter=False, skip_blank_lines=False, low_memory=False)
# Before 3.1, the default parser of floats is off in their last digits. From 3.1 on, the option is deprecated.
_EXACT_FLOATS = {"float_precision": "round_trip"} if np.lib.NumpyVersion(pd.__version__) < "3.1.0" else {}


def contents(path: Path, hints: TableHints) -> Contents:
    if path.suffix.lower() != ".xlsx":
        return {"": partial(_parquet if path.suffix.lower() == ".parquet" else _text, path, hints)}
    engine = require("openpyxl", "files").__name__
    sheets = pd.read_excel(path, sheet_name=None, engine=engine, header=None, dtype=object, na_filter=False)
    filled = {name: sheet for name, sheet in sheets.items() if not sheet.empty}
    return {name * (len(filled) > 1): partial(_sheet, path, sheet, hints) for name, sheet in filled.items()}


def _sheet(path: Path, sheet: pd.DataFrame, hints: TableHints) -> Any:
    layout = find_layout(sheet.head(_HEAD_LINES).to_numpy(object), hints)
    return layout and read_samples(path, [sheet.iloc[layout.start :]], layout, hints)


def _parquet(path: Path, hints: TableHints) -> Any:
    metadata, table = require("pyarrow.parquet", "files").read_schema(path).pandas_metadata, pd.read_parquet(path)
    if metadata and metadata["index_columns"]:
        names = [str(name or "index") for name in table.index.names]
        table = pd.concat([table, table.index.to_frame().set_axis(names, axis=1)], axis=1)
        hints = hints._replace(index_columns=[*hints.index_columns, *names])
    numeric = np.array([dtype.kind in "fiub" for dtype in table.dtypes], bool)
    for name, cell in zip(table.columns, table.head(1).to_numpy(object).flat, strict=False):
        if isinstance(cell, np.ndarray) and cell.dtype.kind == "f" and name not in hints.index_columns:
            raise ValueError(f"its column {name!r} holds an array in each row: save numpy.stack of it as .npy")
    head = np.zeros((min(len(table), _HEAD_LINES), len(numeric)))
    head[:, numeric] = table.iloc[: len(head), numeric].to_numpy(np.float64, na_value=np.nan)
    return read_samples(path, [table], find_columns(list(map(str, table.columns)), head, numeric, True, hints), hints)


def _text(path: Path, hints: TableHints) -> Any:
    lines = _first_lines(path)
    delimiter = _find_delimiter(lines, hints)
    rows = csv.reader(lines, delimiter=delimiter or " ", skipinitialspace=True)
    # pandas cuts a row that is too long without a word if it starts a block, so a spare column catches the excess.
    width = max(map(len, rows if delimiter else map(str.split, lines)), default=0) + 1
    read = partial(_read_csv, path, sep=delimiter or r"\s+", skipinitialspace=True, names=range(width), index_col=False)
    head = read(nrows=len(lines), dtype=object)
    if not delimiter:  # in "# a b c", the sign is no cell of its own
        comments = head[0].eq("#").cummin()
        head[comments] = head[comments].shift(-1, axis=1, fill_value="")
        head.loc[comments, 0] = "# " + head.loc[comments, 0]
    if (layout := find_layout(head.to_numpy(object), hints)) is None:
        return None
    parsing = {"dtype": dict.fromkeys(layout.labels, object), "decimal": layout.decimal, **_EXACT_FLOATS}
    with read(chunksize=1 + _BLOCK_VALUES // width, **parsing) as blocks:
        if layout.start:
            blocks.get_chunk(layout.start)
        return read_samples(path, blocks, layout, hints)


def _first_lines(path: Path) -> list[str]:
    lines: list[str] = []
    with _read_csv(path, sep="\x1f", names=[0], dtype=object, quoting=csv.QUOTE_NONE, chunksize=10) as blocks:
        for block in blocks:
            lines += list(block[0])
            if len(lines) >= _HEAD_LINES or sum(min(len(line), _LONG_LINE) for line in lines) >= _HEAD_CHARACTERS:
                break
    return lines


def _find_delimiter(lines: list[str], hints: TableHints) -> str | None:
    """The one that cuts the most numbers out of the lines. None stands for runs of spaces."""

    def count(delimiter: str | None) -> int:
        cells = (cell for line in lines if (delimiter or "") in line for cell in line.split(delimiter))
        return sum(map(bool, map(NUMBER_AS_TYPED.fullmatch, cells)))

    declared = re.findall(r'^"?sep=([^ ])', "".join(lines[:1]))
    delimiter = max((each for each in (*declared, *_DELIMITERS) if each != (hints.decimal or ".")), key=count)
    # One column with decimal commas reads as two of whole numbers, but for -0,5, 1,05 or a header of one name.
    pairs = [line for line in lines[1:] if re.fullmatch(r"-?\d+,\d+", line)]
    is_unsettled = hints.decimal is None and pairs and pairs == list(filter(None, lines[1:]))
    if is_unsettled and ("," not in lines[0] or any(re.search(r"^-0,|,0\d", line) for line in lines)):
        raise ValueError(f"{pairs[0]!r} may be one number or two: pass --decimal , for one or --decimal . for two")
    return delimiter
