"""Where the grids go: the terminal, and the files of --out."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from layersim import _grid_formats
from layersim._atomic import check_replaceable, replacing
from layersim._errors import require
from layersim._files import files_of, is_read_in_folder
from layersim._grid import Grid

TEXT_SUFFIXES = (".csv", ".json")


def picture_suffixes() -> tuple[str, ...]:
    require("matplotlib", "plot")
    from matplotlib.backend_bases import FigureCanvasBase

    return tuple(f".{name}" for name in FigureCanvasBase.get_supported_filetypes())


def check_writable(path: Path, inputs: Iterable[Path]) -> None:
    """Fail now, and not after the work, if the file cannot or must not be written."""
    check_replaceable(path)
    for source in inputs:
        if path.exists() and any(map(path.samefile, files_of(source))):
            raise ValueError(f"--out {path} would overwrite an input")
        if any(is_read_in_folder(each) and each.parent.samefile(source) for each in (path, path.resolve())):
            raise ValueError(
                f"--out {path} would be read as a layer of {source} next time: write it to another folder, or as .json"
            )


def as_tables(grids: Mapping[str, Grid]) -> str:
    return "\n\n".join(map(_grid_formats.as_text, grids.values()))


def as_json(grids: Mapping[str, Grid]) -> str:
    return json.dumps([grid.to_dict() for grid in grids.values()], allow_nan=False)


def write(grids: Mapping[str, Grid], path: Path, row_label: str, column_label: str) -> None:
    suffix = path.suffix.lower()
    if suffix not in TEXT_SUFFIXES:
        from layersim import plot

        try:
            plot.save(grids.values(), path, row_label=row_label, column_label=column_label)
        except RuntimeError as error:  # .pgf needs TeX
            raise ValueError(f"cannot draw {path}: {error}") from error
        return
    text = _grid_formats.as_csv(grids) if suffix == ".csv" else as_json(grids) + "\n"
    with replacing(path) as file:
        file.write(text.encode())
