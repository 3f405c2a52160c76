"""Every measure again, in plain float64 NumPy.

These functions take the same arguments as their namesakes in `layersim` and share no arithmetic with them. They follow
the textbook formulas and put accuracy before speed: they copy their inputs, and most of those that look at pairs of
samples build n × n matrices. `layersim.verify` and the tests compare the compiled core with them.

The functions take `tolerance` and `seed` where the core's do, and stay exact, which is within any tolerance.
"""

from layersim.reference._dissimilarities import distance_correlation, rsa
from layersim.reference._geometry import (
    angular_distance,
    effective_rank,
    eigenspace_overlap,
    gulp,
    participation_ratio,
    row_cosine,
    shape_distance,
)
from layersim.reference._graphs import heat_trace, imd, label_overlap, neighborhood_overlap, neighbors
from layersim.reference._kernels import cka, gradient_cka, gram, hsic
from layersim.reference._links import (
    cknna,
    information_imbalance,
    intrinsic_dimension,
    neighborhood_jaccard,
    rank_similarity,
)
from layersim.reference._moments import cosine, covariance, procrustes
from layersim.reference._prediction import match_units, predictivity
from layersim.reference._subspaces import Correlations, cca, pwcca, regression_r2, svcca

__all__ = [
    "Correlations",
    "angular_distance",
    "cca",
    "cka",
    "cknna",
    "cosine",
    "covariance",
    "distance_correlation",
    "effective_rank",
    "eigenspace_overlap",
    "gradient_cka",
    "gram",
    "gulp",
    "heat_trace",
    "hsic",
    "imd",
    "information_imbalance",
    "intrinsic_dimension",
    "label_overlap",
    "match_units",
    "neighborhood_jaccard",
    "neighborhood_overlap",
    "neighbors",
    "participation_ratio",
    "predictivity",
    "procrustes",
    "pwcca",
    "rank_similarity",
    "regression_r2",
    "row_cosine",
    "rsa",
    "shape_distance",
    "svcca",
]
