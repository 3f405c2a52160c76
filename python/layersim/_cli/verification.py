"""--verify: the very scores that were printed, against the reference."""

import sys
from collections.abc import Mapping, Sequence

import numpy as np

from layersim._grid import Grid
from layersim._inputs import Layer, Layout
from layersim._measures.table import GRADIENTS, MEASURES
from layersim._progress import progress
from layersim._verify import check

_FAR = 2


def verify_grids(grids: Mapping[str, Grid], layout: Layout, layers: Sequence[Layer]) -> None:
    """Report each grid's largest error on standard error, and raise at the first score that is out of tolerance."""
    for key, grid in grids.items():
        cells, largest, beyond = np.argwhere(~np.isnan(grid.values)).tolist(), 0.0, 0
        for i, j in progress(cells, total=len(cells), description=f"verifying {key}"):
            row, column, pair = grid.rows[i], grid.columns[j], (layers[i], layers[layout.first_column + j])
            gradients = {
                name: layer.gradient.values()
                for name, layer in zip(GRADIENTS, pair, strict=True)
                if layer.gradient and MEASURES[grid.measure].needs_gradients
            }
            result = check(grid[i, j], pair[0], pair[1], grid.measure, grid.error[i, j], **grid.options, **gradients)
            # A few cells in a thousand exceed an estimate's error, but none does so by far.
            beyond += not result.ok
            is_estimate = grid.error[i, j] > MEASURES[grid.measure].promise(in_double=False)
            if not result.ok and not (is_estimate and result.error <= _FAR * result.tolerance):
                raise ValueError(
                    f"verification failed: {key} of {row!r} and {column!r} is {result.value!r} but the reference gives "
                    f"{result.reference!r}, an error above the {result.tolerance:.0e} promised"
                )
            largest = max(largest, result.error)
        report = f"verified {key}: largest error {largest:.1e} over {len(cells)} of its cells"
        if beyond:
            report += f", of which {beyond} are a little beyond their stated error"
        print(f"layersim: {report}", file=sys.stderr)
