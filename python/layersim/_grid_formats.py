"""A grid written out as a text table, HTML or CSV. In each, a layer's name stays plain text."""

import decimal
import io
import math
from collections.abc import Mapping

import numpy as np

from layersim._measures.table import MEASURES
from layersim._score_table import ScoreTable

LARGE_CHANCE = 0.1
"""A chance level above this is shown beside its score."""

_CHANCE_NOTE = f"In brackets: the chance level, where it exceeds {LARGE_CHANCE}."
_GAP = "..."
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def printable(name: str) -> str:
    """The name with its control characters spelt out, so that they cannot break a line or steer a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in name)


def layer_label(name: str) -> str:
    """A model's own output has the empty name."""
    return printable(name) or "(output)"


def title(grid: ScoreTable, separator: str = ", ") -> str:
    """The measure, the samples and the options that were changed, as in ``cka, n = 900, debiased=True``."""
    defaults = {"seed": 0, **(MEASURES[grid.measure].options if grid.measure in MEASURES else {})}
    options = ", ".join(f"{name}={value!r}" for name, value in grid.options.items() if value != defaults.get(name))
    return separator.join(filter(None, [f"{grid.measure}, n = {grid.n:,}", options, caveats(grid)]))


def caveats(grid: ScoreTable) -> str:
    """What any title must say: how far off the scores may be, and what they leave out."""
    dropped = f"{grid.dropped:,} outlier{'s' if grid.dropped > 1 else ''} left out" if grid.dropped else ""
    return ", ".join(filter(None, [_error(grid), dropped]))


def _error(grid: ScoreTable) -> str:
    if not grid.largest_error:
        return ""
    is_relative = grid.measure in MEASURES and not MEASURES[grid.measure].normalised
    return f"{'relative ' * is_relative}error up to {rounded_up(grid.largest_error)}"


def rounded_up(error: float) -> str:
    """To two digits."""
    with decimal.localcontext(prec=2, rounding=decimal.ROUND_UP):
        return f"{float(+decimal.Decimal(repr(error))):.1e}"


def as_text(grid: ScoreTable, limit: int | None = None) -> str:
    """An aligned table. With `limit`, only the first and last of so many rows and columns are shown."""
    return "\n".join([title(grid), *aligned(_cells(grid, limit)), *_notes(grid)])


def aligned(table: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in table]


def as_html(grid: ScoreTable, limit: int | None = None) -> str:
    """The table of `as_text`, for notebooks."""
    import html

    header, *body = ([html.escape(cell) for cell in row] for row in _cells(grid, limit))
    head = "".join(f"<th>{name}</th>" for name in header)
    rows = "".join(f"<tr><th>{name}</th>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>" for name, *cells in body)
    notes = "".join(f"<p>{html.escape(note)}</p>" for note in _notes(grid))
    # The two classes stop MathJax 2 and 3 from typesetting a name such as $x$.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><table><caption>{html.escape(title(grid))}</caption>'
        f"<thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>{notes}</div>"
    )


def as_csv(grids: Mapping[str, ScoreTable]) -> str:
    """The scores in full precision, with NaN left empty. Several grids are stacked, with a column of keys."""
    import csv

    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    stacked = len(grids) > 1
    columns = next(iter(grids.values())).columns
    writer.writerow(["measure"] * stacked + ["layer", *map(_not_a_formula, columns)])
    for key, grid in grids.items():
        for name, scores in zip(grid.rows, grid.values.tolist(), strict=True):
            writer.writerow([key] * stacked + [_not_a_formula(name), *("" if math.isnan(x) else x for x in scores)])
    return text.getvalue()


def _not_a_formula(name: str) -> str:
    """A leading apostrophe makes a spreadsheet keep the cell as text."""
    return f"'{name}" if name.lstrip(" ").startswith(_FORMULA_STARTS) else name


def _cells(grid: ScoreTable, limit: int | None) -> list[list[str]]:
    rows, columns = _shown(len(grid.rows), limit), _shown(len(grid.columns), limit)
    table = [["", *(_GAP if j is None else layer_label(grid.columns[j]) for j in columns)]]
    for i in rows:
        scores = (_GAP if i is None or j is None else _score(grid.values[i, j], grid.chance[i, j]) for j in columns)
        table.append([_GAP if i is None else layer_label(grid.rows[i]), *scores])
    return table


def _shown(count: int, limit: int | None) -> list[int | None]:
    """The positions to show, with None where some are left out."""
    if limit is None or count <= limit:
        return list(range(count))
    return [*range(limit // 2), None, *range(count - limit // 2, count)]


def _score(value: float, chance: float) -> str:
    if math.isnan(value):
        return "-"
    text = f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e4 else f"{value:.2e}"
    return f"{text} ({chance:.2f})" if chance > LARGE_CHANCE else text


def _notes(grid: ScoreTable) -> list[str]:
    notes = [_CHANCE_NOTE] if np.any((grid.chance > LARGE_CHANCE) & ~np.isnan(grid.values)) else []
    return notes + [printable(f"Undefined for {name}: {cause}") for name, cause in grid.undefined.items()]
