"""The rows below a table's header, as float64 in a temporary file. No total is a sample, and no class a feature."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from layersim._errors import warn
from layersim._files.contents import LABEL_COLUMNS, TableHints
from layersim._files.maps import map_pieces
from layersim._files.table_layout import SHORTEST_RUN, Layout, distinct, numbers_in, whole
from layersim._types import Floats

_CLASS_NAME = re.compile(r"y|(.*[ _.-])?(label|class|target|category|condition|digit)(e?s)?([ _.-]\D*)?", re.IGNORECASE)
_SUMMARY_NAME = re.compile(r"^$|\b(total|sum|mean|average|avg|median|count|std|sd\b)", re.IGNORECASE)
_MOST_SUMMARY_ROWS, _SPREAD_ROWS, _MOST_LISTED_COLUMNS, _CHECKED_VALUES = 8, 1000, 10, 1 << 20


@np.errstate(all="ignore")  # infinite and huge values are the measures' to judge
def read_samples(path: Path, blocks: Iterable[pd.DataFrame], layout: Layout, hints: TableHints) -> Any:
    """A DataFrame if the table has names or labels, and otherwise an array."""
    label_blocks = []

    def pieces() -> Iterator[bytes]:
        for block in map(pd.DataFrame.copy, blocks):  # a copy joins the columns, and is then much quicker to index
            values, kept = _samples_in(block, layout, hints)
            label_blocks.append(block.iloc[kept, layout.labels].astype(str))
            yield values[kept].tobytes()

    values = map_pieces(pieces()).view(np.float64).reshape(-1, len(layout.features))
    if not len(values):
        raise ValueError("it has a header but no rows of numbers")
    labels = pd.concat(label_blocks).set_axis(layout.labels, axis=1).fillna("").apply(lambda each: each.str.strip())
    if not hints.no_totals:
        _refuse_summaries(values, labels)
    if not hints.no_index:
        _refuse_classes(values, layout)
    if guessed := [layout.describe(j) for j in layout.labels if j not in layout.chosen]:
        warn(f"{path}: read as the index, as text or as empty, and not as a feature: {', '.join(guessed)}", UserWarning)
    if not layout.labels and not any(layout.names):
        return values if values.shape[1] > 1 else values[:, 0]
    # Without labels of its own an axis gets missing ones, since numbers from 0 would be held against another file's.
    names = [layout.names[j] or None for j in layout.features]
    table = pd.DataFrame(values, _row_labels(labels, layout.names), names, copy=False)
    table.attrs[LABEL_COLUMNS] = [key for j in layout.labels for key in (layout.names[j].lower(), str(j + 1))]
    return table.squeeze("columns")


def _samples_in(block: pd.DataFrame, layout: Layout, hints: TableHints) -> tuple[Floats, Any]:
    """The features of each row, and which rows are neither blank nor comments."""
    features, spare = block.iloc[:, layout.features], [*{*range(block.shape[1])} - {*layout.features, *layout.labels}]
    is_parsed = all(dtype.kind in "fiub" for dtype in features.dtypes)
    values = numbers_in(features.to_numpy(np.float64 if is_parsed else object, na_value=np.nan), layout.decimal)
    kept = (is_parsed | ~np.isnan(values).any(axis=1)) & (block.iloc[:, spare].to_numpy(object) == "").all(axis=1)
    nans = {"nan", "-nan", "" if hints.blank_is_nan else "nan"}  # the measures say where a layer holds NaN
    for row, raw in zip(np.flatnonzero(~kept), block[~kept].to_numpy(object), strict=True):
        cells, line = [str(cell).strip() for cell in raw], f"line {block.index[row] + 1}"
        if not any(cells) or cells[0].startswith("# ") or (cells[0] == "#" and 0 in layout.features):
            continue
        faults = [j for j in np.compress(np.isnan(values[row]), layout.features) if cells[j].lower() not in nans]
        if len(faults) == len(layout.features) > 1:
            raise ValueError(f"{line} ({' '.join(cells).strip()[:40]!r}) holds no plain numbers: mend or remove it")
        if excess := [cells[j] for j in spare if cells[j]]:
            raise ValueError(f"{line} has more cells than the others, such as {excess[0][:40]!r}: mend it")
        if faults:
            fault = f"holds {cells[faults[0]][:40]!r}, not a plain number" if cells[faults[0]] else "is empty"
            remedy = f"mend it, or pass {layout.option_for(faults[:1])} if that column is no feature"
            raise ValueError(f"{line}, {layout.describe(faults[0])} {fault}: {remedy}")
        kept[row] = True
    return values, kept


def _refuse_summaries(values: Floats, labels: pd.DataFrame) -> None:
    """A spreadsheet's row of totals would count as one more sample, and a huge one."""
    total, varying = values.sum(axis=0), np.count_nonzero(np.ptp(values, axis=0) > 0)
    for row in range(max(2, len(values) - _MOST_SUMMARY_ROWS), len(values)):
        last, label, above = values[row], " ".join(labels.iloc[row]).strip(), total - values[row:].sum(axis=0)
        is_named = _SUMMARY_NAME.search(label) and label != " ".join(labels.iloc[0]).strip()
        if not varying or not (is_named or (row >= SHORTEST_RUN and (varying > 2 or not whole(last)))):
            continue
        # The less else points to a summary, the closer the match must be to rule out chance.
        of_total, of_range = (0.05, 0.01) if is_named else (0.01, 1e-4) if varying > 2 else (1e-9, 1e-9)
        slack = of_range * np.ptp(values[: min(row, _SPREAD_ROWS)], axis=0) + 1e-12 * abs(above / row)
        others = [np.median(values[:row], axis=0), values[:row].std(axis=0, ddof=1), row] if is_named else []
        is_total = abs(last - above).max() < of_total * abs(last).max()
        if is_total or any((abs(last - summary) <= slack).all() for summary in (above / row, *others)):
            place = f"row {label!r}" if label else f"row {row + 1} of {len(values)}"
            raise ValueError(f"its {place} sums up the others: remove it, or pass --no-totals if it is a sample")


def _refuse_classes(values: Floats, layout: Layout) -> None:
    """A column of whole numbers that stands out from the features may hold classes, or an index that was shuffled."""
    parts = np.array_split(values, min(len(values), 1 + values.size // _CHECKED_VALUES))
    is_whole = ~np.any([(np.floor(part) < part).any(axis=0) for part in parts], axis=0)
    head, varies = parts[0].T, np.ptp(values, axis=0) > 0
    if is_whole.all():  # among counts, only a column without repeats stands out: a run, or the first and only one
        unique = np.array([len(column) >= SHORTEST_RUN and distinct(column) for column in head])
        is_run = (np.diff(head) > 0).all(axis=1) | (np.ptp(values, axis=0) == len(values) - 1)
        varies = unique & (is_run | ((np.arange(len(head)) == 0) & (unique.sum() == 1)))
    is_named = np.array([bool(_CLASS_NAME.fullmatch(layout.names[j])) for j in layout.features])
    doubtful = np.compress(is_whole & (varies | is_named), layout.features)[:_MOST_LISTED_COLUMNS].tolist()
    if doubtful and len(layout.features) > 1:
        keep = f"--no-index {layout.option_for(j for j in layout.labels if j not in layout.chosen)}".strip()
        raise ValueError(
            f"whole numbers, which may be an index or classes, fill {', '.join(map(layout.describe, doubtful))}: "
            f"pass {layout.option_for(doubtful)} to leave them out, or {keep} if they are features"
        )


def _row_labels(labels: pd.DataFrame, names: list[str]) -> pd.Index:
    """The columns that tell the samples apart, alone or together as subject and trial do. The others hold classes."""
    keys = [name.lower() or (f"column {j + 1}" if j else "index") for j, name in enumerate(names)]
    ids = [j for j in labels if labels[j].is_unique or (any(names) and keys[j] in ("id", "index"))]
    others = [j for j in labels if j not in ids]
    ids += others if len(others) > 1 and not labels.duplicated(others).any() else []
    numbers = labels[ids].apply(pd.to_numeric, errors="coerce")
    levels = {keys[j]: (labels if numbers[j].isna().any() else numbers)[j].to_numpy() for j in ids}
    return pd.DataFrame(levels).set_index([*levels]).index if ids else pd.Index(np.full(len(labels), np.nan))
