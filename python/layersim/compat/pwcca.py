"""`pwcca` of github.com/google/svcca (Morcos, Raghu and Bengio 2018). Neurons are in rows."""

import math
from typing import Any

import numpy as np

from layersim._errors import warn
from layersim._types import Floats
from layersim.compat import _svcca
from layersim.compat._blas import blas_for
from layersim.compat.cca_core import positivedef_matrix_sqrt

__all__ = ["compute_pwcca"]


def compute_pwcca(acts1: Any, acts2: Any, epsilon: float = 0.0) -> tuple[np.float64, Floats, Floats]:
    """The weighted mean of the canonical correlations, the weights, and the correlations.

    The weights are the original program's, which are not the paper's. They come from the layer with fewer neurons, they
    use directions that were never whitened, and they change with the neurons' means. `layersim.pwcca` is the paper's.

    Parameters
    ----------
    acts1, acts2 : array of shape (neurons, datapoints)
    epsilon : float
        As in `cca_core.get_cca_similarity`.
    """
    problem = _svcca.pose(acts1, acts2)
    if problem.joint.dtype.kind == "c":
        raise TypeError("acts1 or acts2 is complex, and PWCCA's weights are defined only for real activations")
    solution = _svcca.solve_problem(problem, epsilon)
    if solution is None:
        return np.float64(0), np.zeros(0), np.zeros(0)
    side = int(solution.kept[0].sum() > solution.kept[1].sum())
    mixed_up = side == 1 and len(problem.acts[0]) == len(problem.acts[1])
    if mixed_up:
        warn(
            "epsilon removed more neurons of acts2 than of acts1, and google/svcca then makes the directions of acts2 "
            "from the rows of acts1; the score repeats that slip: swap the arguments, or use layersim.pwcca"
        )

    with blas_for(15.0 * len(solution.correlations) ** 3):
        weights = _weights(problem, solution, side, 0 if mixed_up else side)
    return (weights * solution.correlations).sum(), weights, solution.correlations


def _weights(problem: _svcca.Problem, solution: _svcca.Solution, side: int, source: int) -> Floats:
    """Orthonormalise the directions, rotation · (source − mean) + mean, and sum their projections on the neurons.

    Only inner products over the datapoints matter. So a root of the covariance, with one more coordinate for the
    means, stands in for the data, which is not read again.
    """
    kept, rotation = np.flatnonzero(solution.kept[side]), solution.vh if side else solution.u.T
    if side == source == 1:
        # The original fails here. Its weights feel the vectors' signs, so take those of the order in which it runs.
        cross = problem.block(1, 0)[np.ix_(*solution.kept[::-1])]
        rotation = np.linalg.svd(solution.inverse_roots[1] @ cross @ solution.inverse_roots[0])[0].T
    own, other = (kept + layer * len(problem.acts[0]) for layer in (side, source))
    neurons = own if source == side else np.concatenate([other, own])
    root, n = positivedef_matrix_sqrt(problem.joint[np.ix_(neurons, neurons)]), problem.acts[0].shape[1]

    unit = problem.scales[side] * math.sqrt((n - 1) / n)
    mean, source_mean = (problem.means[layer][kept] / unit for layer in (side, source))
    source_root = root[:, : len(kept)] * (problem.scales[source] / problem.scales[side])
    directions = np.vstack([rotation @ (source_mean - mean) + mean, source_root @ rotation.T])
    basis = np.linalg.qr(directions)[0]
    weights: Floats = np.abs(basis.T @ np.vstack([mean, root[:, -len(kept) :]])).sum(axis=1)
    return weights / float(weights.sum())
