"""What a careful NumPy user would write for each measure. Needs NumPy 2, and SciPy for IMD's sparse matrix.

Each baseline takes the cheaper of the feature and sample routes, lets BLAS see its symmetric products, and prepares a
layer once however many partners it has. It stays in float32 for float32 and narrower input, except in the CCA family,
where float32 products misjudge the rank of real layers. None checks its input.
"""

from collections.abc import Sequence

import numpy as np

from bench.baselines import geometry, graphs, kernels, moments, prediction
from bench.baselines.moments import covariance, stream

__all__ = ["compare", "covariance", "float64_grid", "score", "stream"]

Layers = Sequence[np.ndarray]


def compare(a: Layers, b: Layers, measure: str = "cka", **options) -> np.ndarray:
    """The grid of scores, with the measure and options of `layersim.compare`."""
    if options.pop("kernel", "linear") == "rbf":
        return kernels.rbf(a, b, measure, **options)
    if measure in ("cka", "hsic") and kernels.is_cheaper(a, b, measure):
        return kernels.linear(a, b, measure, **options)
    if measure in moments.SCORES:
        return moments.compare(a, b, measure, **options)
    return _OTHERS[measure](a, b, **options)


def score(x: np.ndarray, y: np.ndarray, measure: str = "cka", **options) -> float:
    if measure == "cka" and not options:
        return moments.cka_of_pair(x, y)
    return float(compare([x], [y], measure, **options)[0, 0])


def float64_grid(a: Layers, b: Layers, measure: str = "cka", **options) -> np.ndarray:
    """The values that errors are measured against, at sizes that `layersim.reference` would take minutes over."""
    if measure in _OF_NEIGHBORS:
        options["exact"] = True
    if measure == "gradient_cka":
        options |= {name: [g.astype(np.float64) for g in options[name]] for name in ("grad_x", "grad_y")}
    return compare([x.astype(np.float64) for x in a], [y.astype(np.float64) for y in b], measure, **options)


_OF_NEIGHBORS = {
    "cknna": graphs.cknna,
    "imd": graphs.imd,
    "information_imbalance": graphs.information_imbalance,
    "neighborhood_jaccard": graphs.neighborhood_jaccard,
    "neighborhood_overlap": graphs.neighborhood_overlap,
    "rank_similarity": graphs.rank_similarity,
}
_OTHERS = {
    "angular_distance": geometry.angular_distance,
    "cosine": moments.cosine,
    "distance_correlation": kernels.distance_correlation,
    "eigenspace_overlap": geometry.eigenspace_overlap,
    "gradient_cka": kernels.gradient_cka,
    "gulp": geometry.gulp,
    **_OF_NEIGHBORS,
    "match_units": prediction.match_units,
    "predictivity": prediction.predictivity,
    "row_cosine": geometry.row_cosine,
    "rsa": kernels.rsa,
    "shape_distance": geometry.shape_distance,
}
