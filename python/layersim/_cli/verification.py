"""--verify: the very scores that were printed, against the reference."""

import sys
from collections.abc import Mapping, Sequence

import numpy as np

from layersim._grid import Grid
from layersim._inputs import Layer, Layout
from layersim._measures.table import GRADIENTS, MEASURES
from layersim._progress import progress
from layersim._verify import check


def verify_grids(grids: Mapping[str, Grid], layout: Layout, layers: Sequence[Layer]) -> None:
    """Report each grid's largest error on standard error, and raise at the first score that is out of tolerance."""
    for key, grid in grids.items():
        cells, largest = np.argwhere(~np.isnan(grid.values)).tolist(), 0.0
        for i, j in progress(cells, total=len(cells), description=f"verifying {key}"):
            row, column, pair = grid.rows[i], grid.columns[j], (layers[i], layers[layout.first_column + j])
            gradients = {
                name: layer.gradient.values()
                for name, layer in zip(GRADIENTS, pair, strict=True)
                if layer.gradient and MEASURES[grid.measure].needs_gradients
            }
            result = check(grid[i, j], pair[0], pair[1], grid.measure, **grid.options, **gradients)
            if not result.ok:
                raise ValueError(
                    f"verification failed: {key} of {row!r} and {column!r} is {result.value!r} but the reference gives "
                    f"{result.reference!r}, an error above the {result.tolerance:.0e} promised"
                )
            largest = max(largest, result.error)
        print(f"layersim: verified {key}: largest error {largest:.1e} over {len(cells)} of its cells", file=sys.stderr)
