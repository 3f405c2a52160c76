"""What the core asks of Python during a call: memory, in words if it is refused, and progress bars."""

import sys

from layersim._memory import limits, reserve
from layersim._native import core
from layersim._progress import advance, close_bar, open_bar

__all__ = ["NEEDS", "admit", "advance", "close_bar", "limits", "open_bar"]

_FEWER_NEIGHBORS = "use a smaller k or, for an overlap, tolerance=5e-3"

#: By the core's name for it: what memory is for, with places for its figures, and how to need less.
NEEDS = {
    "covariance": ("the covariance of layers with up to {:,} features", "pool the features"),
    "decomposition": ("decomposing layers of up to {:,} dimensions", "pool the features"),
    "regression": ("predicting {:,} targets from {:,} dimensions", "use fewer samples, features or targets"),
    "sketches": ("sketching these layers", "raise the tolerance"),
    "weights": ("the weights of a layer with {:,} features", ""),
    "pairs_of_samples": ("comparing all pairs of {:,} samples", "pass a tolerance, or use fewer samples"),
    "pairs_of_wide_samples": ("comparing all pairs of {:,} samples", "pool the features"),
    "resampled_pairs": ("resampling all pairs of {:,} samples", "use fewer samples"),
    "ranks": ("ranking all pairs of {:,} samples", "pass tolerance=1e-3, or use method='pearson', or fewer samples"),
    "orderings": ("ordering all pairs of {:,} samples", "use method='spearman' with a tolerance, or fewer samples"),
    "gram": ("the Gram matrix of {:,} samples", "call the measure, which needs none"),
    "neighbor_search": ("finding {:,} neighbours for each of {:,} samples", _FEWER_NEIGHBORS),
    "neighbor_lists": ("the lists of neighbours", _FEWER_NEIGHBORS),
}


def admit(size: float, need: str, first: int, second: int, divisible: bool) -> None:
    what, remedy = NEEDS[need]
    reserve(size, what.format(first, second), remedy, divisible=divisible)


core.set_host(sys.modules[__name__])
