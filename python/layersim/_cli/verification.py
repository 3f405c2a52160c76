"""--verify: the very scores that were printed, against the reference."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from layersim._grid import Grid
from layersim._measures.table import GRADIENTS
from layersim._progress import progress
from layersim._verify import check


def verify_grids(
    grids: Mapping[str, Grid], a: Mapping[str, Any], b: Mapping[str, Any] | None, options: Mapping[str, Any]
) -> None:
    """Report each grid's largest error on standard error, and raise at the first score that is out of tolerance."""
    of_rows, of_columns = GRADIENTS
    for key, grid in grids.items():
        cells = [(grid.rows[i], grid.columns[j]) for i, j in np.argwhere(~np.isnan(grid.values))]
        largest = 0.0
        for row, column in progress(cells, total=len(cells), description=f"verifying {key}"):
            given = dict(grid.options)
            if grid.measure == "gradient_cka":
                given[of_rows] = options[of_rows][row]
                given[of_columns] = options[of_rows if b is None else of_columns][column]
            result = check(grid[row, column], a[row], (b or a)[column], grid.measure, **given)
            if not result.ok:
                raise ValueError(
                    f"verification failed: {key} of {row!r} and {column!r} is {result.value!r} but the reference gives "
                    f"{result.reference!r}, an error above the {result.tolerance:.0e} promised"
                )
            largest = max(largest, result.error)
        print(f"layersim: verified {key}: largest error {largest:.1e} over {len(cells)} of its cells", file=sys.stderr)
