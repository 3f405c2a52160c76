"""Where the grids go: the terminal, and the files of --out."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from layersim import _grid_formats
from layersim._atomic import check_replaceable, replacing
from layersim._errors import require
from layersim._files import files_of, is_read_in_folder
from layersim._grid import Grid

if TYPE_CHECKING:
    from layersim._resampling import GridInterval, PermutationTest

TEXT_SUFFIXES = (".csv", ".json")


class Result(NamedTuple):
    """One measure's grid, with its test and its intervals if they were asked for."""

    grid: Grid
    test: PermutationTest | None = None
    interval: GridInterval | None = None

    def as_text(self) -> str:
        parts = [_grid_formats.as_text(self.grid) if self.interval is None else self.interval.as_text()]
        if test := self.test:
            row, column = map(_grid_formats.layer_label, test.best)
            best = f"Best: {row} and {column}, {test.measure} {test.score:.4g}, calibrated {test.calibrated:.4g}"
            chance = f"p = {test.pvalue:.3g} against the best of each of {len(test.null):,} shuffles"
            parts.append(f"{_grid_formats.as_text(test.pvalues)}\n{best}, {chance}")
        return "\n\n".join(parts)

    def as_dict(self) -> dict[str, Any]:
        record = self.grid.to_dict()
        if test := self.test:
            record["test"] = {name: getattr(test, name) for name in ("best", "score", "pvalue", "calibrated")}
            record["test"] |= {"permutations": len(test.null), "pvalues": test.pvalues.to_dict()["values"]}
        if interval := self.interval:
            bounds = {name: getattr(interval, name).to_dict()["values"] for name in ("low", "high")}
            record["interval"] = {"confidence": interval.confidence, **bounds}
        return record

    def beside_the_scores(self) -> dict[str, Grid]:
        pvalues = {"pvalues": self.test.pvalues} if self.test else {}
        return pvalues | ({"low": self.interval.low, "high": self.interval.high} if self.interval else {})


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


def as_tables(results: Mapping[str, Result]) -> str:
    return "\n\n".join(result.as_text() for result in results.values())


def as_json(results: Mapping[str, Result]) -> str:
    return json.dumps([result.as_dict() for result in results.values()], allow_nan=False)


def write(results: Mapping[str, Result], path: Path, row_label: str, column_label: str) -> None:
    suffix = path.suffix.lower()
    if suffix not in TEXT_SUFFIXES:
        _draw(results.values(), path, row_label=row_label, column_label=column_label)
        return
    text = _as_csv(results) if suffix == ".csv" else as_json(results) + "\n"
    with replacing(path) as file:
        file.write(text.encode())


def _as_csv(results: Mapping[str, Result]) -> str:
    grids: dict[str, Grid] = {}
    for key, result in results.items():
        grids |= {key: result.grid} | {f"{key} {name}": each for name, each in result.beside_the_scores().items()}
    return _grid_formats.as_csv(grids)


def _draw(results: Iterable[Result], path: Path, **labels: str) -> None:
    from layersim.plot import save
    from layersim.plot._shown import Shown

    panels = [
        Shown(each.grid, confidence=each.interval.confidence if each.interval else None, **each.beside_the_scores())
        for each in results
    ]
    try:
        save(panels, path, **labels)
    except RuntimeError as error:  # .pgf needs TeX
        raise ValueError(f"cannot draw {path}: {error}") from error
