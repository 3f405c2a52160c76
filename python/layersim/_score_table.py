"""What a grid holds, which is all that its tables and pictures need. `Grid` describes the fields."""

import dataclasses
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layersim._names import counterparts

type Ranks = tuple[int | None, ...]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ScoreTable:
    values: NDArray[np.float64]
    rows: tuple[str, ...]
    columns: tuple[str, ...]
    chance: NDArray[np.float64]
    error: NDArray[np.float64] = None  # type: ignore[assignment]
    ranks: tuple[Ranks, Ranks] | None = None
    undefined: dict[str, str] = dataclasses.field(default_factory=dict)
    n: int
    dropped: int = 0
    models: tuple[str, str] = ("", "")
    measure: str
    options: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.error is None:
            object.__setattr__(self, "error", np.zeros(self.values.shape))
        shapes = {"values": self.values.shape, "chance": self.chance.shape, "error": self.error.shape}
        if self.ranks is not None:
            shapes["ranks"] = tuple(map(len, self.ranks))
        expected = self.shape
        for name, shape in shapes.items():
            if shape != expected:
                raise ValueError(f"{name} has shape {shape}, but the names of the rows and columns make {expected}")

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return len(self.rows), len(self.columns)

    @property
    def largest_error(self) -> float:
        """That of any cell. It is 0 if no tolerance was asked for."""
        return float(np.nanmax(self.error, initial=0))

    def diagonal(self, offset: int = 0) -> NDArray[np.float64]:
        """The score of each row layer with its counterpart: the cells that ``pairs="matched"`` computes.

        Layers are matched by name if both sides have the same names, and otherwise by position. With an `offset`, each
        meets the layer so many after its counterpart, so 1 gives the cells of ``pairs="adjacent"``.
        """
        cells = counterparts(self.rows, self.columns, operator.index(offset))
        return np.array([self.values[cell] for cell in cells], np.float64)
