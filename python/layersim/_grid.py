"""The result of comparing many layers: scores with their labels."""

import dataclasses
import json
import math
import operator
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsIndex, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from layersim import _grid_formats
from layersim._atomic import replacing
from layersim._names import position_of
from layersim._score_table import ScoreTable

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes

FORMAT_VERSION = 1
# fmt: off
PICTURE_SUFFIXES = (".png", ".svg", ".svgz", ".pdf", ".eps", ".ps", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".gif")
# JSON under one of these names would open in no program, so they are refused.
_OTHER_FORMATS = frozenset({
    ".xlsx", ".xls", ".xlsm", ".ods", ".tsv", ".parquet", ".feather", ".npy", ".npz", ".mat", ".h5", ".hdf5", ".pt",
    ".pth", ".pkl", ".pickle", ".safetensors", ".html", ".htm", ".xml", ".md", ".tex", ".pgf", ".docx", ".pptx",
    ".avif", ".bmp", ".emf", ".gz", ".bz2", ".xz", ".zip",
})
# fmt: on

type _One = str | SupportsIndex
type _Many = slice | list[str] | list[int]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Grid(ScoreTable):
    """The scores of every pair of layers, as `compare` returns them.

    Index it by names or positions: ``grid["block3", "layer2"]`` is a float, ``grid["block3"]`` and ``grid[:, 0]`` are
    1-D arrays, and slices or lists on both axes give a smaller grid.

    Attributes
    ----------
    values : ndarray of shape (rows, columns)
        The scores; NaN where a cell is undefined or was not asked for.
    rows, columns : tuple of str
        The layers' names. Layers given as a list are named "0", "1" and so on.
    chance : ndarray of shape (rows, columns)
        Each score's expectation under a shuffle of the samples; NaN where no form is known.
    error : ndarray of shape (rows, columns)
        With a `tolerance`, how far each score may be from the exact one, and without one 0. HSIC's is relative to
        √(HSIC(x, x) HSIC(y, y)).
    ranks : pair of tuples, or None
        The rank kept of each row layer and each column layer, for the measures that find one.
    undefined : dict
        For each layer that has no score, the cause.
    n : int
        The number of samples that were scored.
    dropped : int
        The number of outliers that were left out: rows, or tokens where a row stands for a whole text.
    models : (str, str)
        The names of the models that gave the rows and the columns; empty where they are not known.
    measure : str
        The measure's name.
    options : dict
        The measure's options.
    """

    @overload
    def __getitem__(self, key: tuple[_One, _One]) -> float: ...
    @overload
    def __getitem__(self, key: _Many | tuple[_Many, _Many]) -> Grid: ...
    @overload
    def __getitem__(self, key: _One | tuple[_One, _Many] | tuple[_Many, _One]) -> NDArray[np.float64]: ...
    def __getitem__(self, key: Any) -> float | Grid | NDArray[np.float64]:
        keys = key if isinstance(key, tuple) else (key, slice(None))
        if len(keys) != 2:
            raise IndexError(f"a grid takes a row and a column, not {len(keys)} indices")
        rows, columns = _positions("row", self.rows, keys[0]), _positions("column", self.columns, keys[1])
        if isinstance(rows, list) and isinstance(columns, list):
            return self._part(rows, columns)
        cells: NDArray[np.float64] = self.values[rows, columns]
        return cells if cells.ndim else float(cells)

    def _part(self, rows: list[int], columns: list[int]) -> Grid:
        def both(of_rows: Sequence[Any], of_columns: Sequence[Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
            return tuple(of_rows[i] for i in rows), tuple(of_columns[j] for j in columns)

        row_names, column_names = both(self.rows, self.columns)
        dropped = {*self.rows, *self.columns} - {*row_names, *column_names}
        return dataclasses.replace(
            self,
            values=self.values[np.ix_(rows, columns)],
            chance=self.chance[np.ix_(rows, columns)],
            error=self.error[np.ix_(rows, columns)],
            rows=row_names,
            columns=column_names,
            ranks=self.ranks and both(*self.ranks),
            undefined={name: cause for name, cause in self.undefined.items() if name not in dropped},
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.values, dtype=dtype) if copy else np.asarray(self.values, dtype=dtype)

    def __repr__(self) -> str:
        return f"Grid of {len(self.rows)} x {len(self.columns)} layers: {_grid_formats.as_text(self, limit=14)}"

    def _repr_html_(self) -> str:
        return _grid_formats.as_html(self, limit=40)

    def plot(self, *, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw a labelled heat map, or a line for matched or adjacent layers, and return the axes.

        The options are those of `layersim.plot.heatmap` or `layersim.plot.lines`.
        """
        from layersim.plot._panels import draw

        return draw(self, ax=ax, **options)

    def to_pandas(self) -> pandas.DataFrame:
        """The scores as a DataFrame labelled with the layers' names."""
        import pandas

        return pandas.DataFrame(self.values.copy(), list(self.rows), list(self.columns))

    def to_dict(self) -> dict[str, Any]:
        """The whole grid in JSON's types, with None for NaN."""
        return {
            "format": FORMAT_VERSION,
            "measure": self.measure,
            "options": self.options,
            "n": self.n,
            "dropped": self.dropped,
            "models": list(self.models),
            "rows": list(self.rows),
            "columns": list(self.columns),
            "values": _json_matrix(self.values),
            "chance": _json_matrix(self.chance),
            "ranks": self.ranks and [list(side) for side in self.ranks],
            "undefined": self.undefined,
        } | ({"error": _json_matrix(self.error)} if self.error.any() else {})

    def save(self, path: str | os.PathLike[str], /) -> None:
        """Write the grid to `path`, atomically, in the form that its suffix names.

        Parameters
        ----------
        path : str or path
            With .csv, the scores for a spreadsheet; with .png, .svg, .pdf, .jpg and the like, its picture; with .json
            or a suffix of your own, the whole grid as JSON, which `Grid.load` reads back exactly.

        Raises
        ------
        ValueError
            If the suffix names another format, such as .xlsx.
        """
        suffix = Path(path).suffix.lower()
        if suffix in _OTHER_FORMATS:
            raise ValueError(
                f"a grid cannot be saved as {suffix}: use .json, .csv (which spreadsheets open) or a picture's suffix "
                "such as .png, or write grid.to_pandas() with pandas"
            )
        if suffix in PICTURE_SUFFIXES:
            from layersim import plot

            plot.save([self], path)
            return
        if suffix == ".csv":
            text = _grid_formats.as_csv({self.measure: self})
        else:
            text = json.dumps(self.to_dict(), allow_nan=False) + "\n"
        with replacing(path) as file:
            file.write(text.encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str], /) -> Grid:
        """Read a grid that `save` wrote as JSON, or the command line's JSON of one measure.

        Raises
        ------
        ValueError
            If the file is damaged, is not a grid, or comes from a newer release.
        """
        content = Path(path).read_bytes()
        try:
            return cls._from_json(json.loads(content))
        except KeyError as error:
            raise ValueError(f"cannot load a grid from {path}: it has no {error}") from error
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise ValueError(f"cannot load a grid from {path}: it is cut short or is not JSON ({error})") from error
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            raise ValueError(f"cannot load a grid from {path}: {error}") from error

    @classmethod
    def _from_json(cls, saved: Any) -> Grid:
        if isinstance(saved, list):
            if len(saved) != 1:
                raise ValueError(f"it holds {len(saved)} items, not one grid")
            (saved,) = saved
        if saved["format"] != FORMAT_VERSION:
            raise ValueError(f"it has format {saved['format']!r}, and this release reads {FORMAT_VERSION}: upgrade")
        row_ranks, column_ranks = saved["ranks"] or ((), ())
        row_model, column_model = saved.get("models", ("", ""))
        values = np.array(saved["values"], dtype=np.float64)
        return cls(
            values=values,
            error=np.array(saved.get("error", np.zeros_like(values)), dtype=np.float64),
            chance=np.array(saved["chance"], dtype=np.float64),
            rows=tuple(map(str, saved["rows"])),
            columns=tuple(map(str, saved["columns"])),
            ranks=(tuple(row_ranks), tuple(column_ranks)) if saved["ranks"] else None,
            undefined=dict(saved["undefined"]),
            n=operator.index(saved["n"]),
            dropped=operator.index(saved.get("dropped", 0)),
            models=(str(row_model), str(column_model)),
            measure=str(saved["measure"]),
            options=dict(saved["options"]),
        )


def _positions(axis: str, names: tuple[str, ...], key: Any) -> int | list[int]:
    if isinstance(key, slice):
        return list(range(len(names))[key])
    if isinstance(key, list | tuple | range) or np.ndim(key) == 1:
        return [position_of(each, names, axis) for each in key]
    return position_of(key, names, axis)


def _json_matrix(matrix: NDArray[np.float64]) -> list[list[float | str | None]]:
    """JSON has no NaN and no infinity: they become null and "inf", which NumPy converts back."""
    return [[x if math.isfinite(x) else None if math.isnan(x) else str(x) for x in row] for row in matrix.tolist()]
