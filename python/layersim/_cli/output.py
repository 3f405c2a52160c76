"""Where the grids go: the terminal, and the files of --out."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from layersim import _grid_formats
from layersim._atomic import check_replaceable, replacing
from layersim._errors import require
from layersim._grid import PICTURE_SUFFIXES, Grid

SUFFIXES = (".csv", ".json", *PICTURE_SUFFIXES)


def check_writable(path: Path, inputs: Iterable[Path]) -> None:
    """Fail now, and not after the work, if the file cannot or must not be written."""
    check_replaceable(path)
    if path.exists() and any(map(path.samefile, inputs)):
        raise ValueError(f"--out {path} would overwrite an input")
    if path.suffix.lower() in PICTURE_SUFFIXES:
        require("matplotlib", "plot")


def as_tables(grids: Mapping[str, Grid]) -> str:
    return "\n\n".join(map(_grid_formats.as_text, grids.values()))


def as_json(grids: Mapping[str, Grid]) -> str:
    return json.dumps([grid.to_dict() for grid in grids.values()], allow_nan=False)


def write(grids: Mapping[str, Grid], path: Path, row_label: str, column_label: str) -> None:
    suffix = path.suffix.lower()
    if suffix in PICTURE_SUFFIXES:
        from layersim import plot

        plot.save(grids.values(), path, row_label=row_label, column_label=column_label)
        return
    text = _grid_formats.as_csv(grids) if suffix == ".csv" else as_json(grids) + "\n"
    with replacing(path) as file:
        file.write(text.encode())
