"""`cca_core` of github.com/google/svcca (Raghu, Gilmer, Yosinski and Sohl-Dickstein 2017). Neurons are in rows.

`verbose` is accepted everywhere and prints nothing.
"""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layersim._measures import options
from layersim.compat import _svcca
from layersim.compat._svcca import Matrix

__all__ = [
    "compute_ccas",
    "create_zero_dict",
    "get_cca_similarity",
    "positivedef_matrix_sqrt",
    "remove_small",
    "robust_cca_similarity",
    "sum_threshold",
]


def get_cca_similarity(
    acts1: Any,
    acts2: Any,
    epsilon: float = 0.0,
    threshold: float = 0.98,
    compute_coefs: bool = True,
    compute_dirns: bool = False,
    verbose: bool = True,
) -> dict[str, Any]:
    """The canonical correlations of two layers, with the weights and directions behind them.

    Parameters
    ----------
    acts1, acts2 : array of shape (neurons, datapoints)
        Real or complex. Dead and linearly dependent neurons give correlations of 0.
    epsilon : float
        With each layer's largest variance taken as 1, neurons with less are removed, and it is added to the others.
    threshold : float
        "mean" is over the leading correlations that make up this share of their sum.
    compute_coefs, compute_dirns : bool
        Whether to include the weights, and the canonical variables.

    Returns
    -------
    dict
        Always "cca_coef1" and "cca_coef2" (both the correlations), "mean" and "sum" (each twice), and "x_idxs" and
        "y_idxs" (which neurons were kept). With `compute_coefs`, "coef_x" and "invsqrt_xx", whose product gives the
        weights of the kept neurons, the same for y, all four again as "full_…" with zeros for the removed neurons, and
        "neuron_means1" and "neuron_means2". With `compute_dirns`, "cca_dirns1" and "cca_dirns2". If a layer has no
        neuron to keep, a warning and the result of `create_zero_dict`.
    """
    _check_threshold(threshold)
    problem = _svcca.pose(acts1, acts2)
    solution = _svcca.solve_problem(problem, epsilon)
    if solution is None:
        return create_zero_dict(compute_dirns, problem.acts[0].shape[1])

    result: dict[str, Any] = {}
    for side, (letter, rotation) in enumerate(zip("xy", (solution.u.conj().T, solution.vh), strict=True)):
        kept, root, means = solution.kept[side], solution.inverse_roots[side], problem.means[side][:, None]
        result[f"{letter}_idxs"], result[f"cca_coef{side + 1}"] = kept, solution.correlations
        if compute_coefs:
            for key, matrix in {f"coef_{letter}": rotation, f"invsqrt_{letter * 2}": root}.items():
                result[key], result[f"full_{key}"] = matrix, _with_all_neurons(matrix, kept)
            result[f"neuron_means{side + 1}"] = means
        if compute_dirns:
            directions = _with_all_neurons(rotation @ root, kept) @ (problem.acts[side] - means)
            result[f"cca_dirns{side + 1}"] = np.add(directions, means, out=directions)
    leading = solution.correlations[: sum_threshold(solution.correlations, threshold)]
    return result | {"mean": (leading.sum() / (len(leading) or np.nan),) * 2, "sum": (solution.correlations.sum(),) * 2}


def robust_cca_similarity(
    acts1: Any, acts2: Any, threshold: float = 0.98, epsilon: float = 1e-6, compute_dirns: bool = True
) -> dict[str, Any]:
    """`get_cca_similarity` with these arguments. It needs no retries with noise, since singular input is no trouble.

    The original passes `threshold` on as `epsilon`, which removes nearly every neuron. This one does not.
    """
    return get_cca_similarity(acts1, acts2, epsilon, threshold, compute_dirns=compute_dirns)


def compute_ccas(
    sigma_xx: Matrix, sigma_xy: Matrix, sigma_yx: Matrix, sigma_yy: Matrix, epsilon: float, verbose: bool = True
) -> tuple[Any, ...]:
    """CCA from covariance blocks: ``[u, correlations, vh]``, the two inverse roots, and the two masks of kept neurons.

    If a layer has no neuron to keep, the list holds zeros and the roots are zero matrices.
    """
    solution = _svcca.solve(sigma_xx, sigma_xy, sigma_yy, epsilon)
    if solution is None:
        xx, _, _, yy, *kept = remove_small(sigma_xx, sigma_xy, sigma_yx, sigma_yy, epsilon)
        return [0, 0, 0], np.zeros_like(xx), np.zeros_like(yy), *kept
    return [solution.u, solution.correlations, solution.vh], *solution.inverse_roots, *solution.kept


def remove_small(
    sigma_xx: Matrix, sigma_xy: Matrix, sigma_yx: Matrix, sigma_yy: Matrix, epsilon: float
) -> tuple[Matrix, ...]:
    """The four blocks without the neurons whose variance is under `epsilon`, then the two masks of those kept."""
    x, y = _svcca.kept_neurons(sigma_xx, epsilon), _svcca.kept_neurons(sigma_yy, epsilon)
    return sigma_xx[np.ix_(x, x)], sigma_xy[np.ix_(x, y)], sigma_yx[np.ix_(y, x)], sigma_yy[np.ix_(y, y)], x, y


def positivedef_matrix_sqrt(array: Matrix) -> Matrix:
    """The square root of a Hermitian matrix. Eigenvalues that are negative only by rounding count as 0."""
    values, vectors = np.linalg.eigh(array)
    if values[0] < -np.sqrt(np.finfo(values.dtype).eps) * values[-1]:
        raise ValueError(f"array is not positive semidefinite: it has the eigenvalue {values[0]:.3g}")
    root: Matrix = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.conj().T
    return root


def sum_threshold(array: Any, threshold: float) -> int | None:
    """The fewest leading values that make up `threshold` of the sum, or None if that takes them all."""
    _check_threshold(threshold)
    *sums, total = itertools.accumulate(np.ravel(array).tolist(), initial=0)
    return next((count for count, held in enumerate(sums) if total and held / total >= threshold), None)


def create_zero_dict(compute_dirns: bool, dimension: int) -> dict[str, Any]:
    """The result for a layer with no neuron to keep, on `dimension` datapoints."""
    result: dict[str, Any] = {key: (np.array(0), np.array(0)) for key in ("mean", "sum")}
    for side in "12":
        result |= {f"cca_coef{side}": np.array(0), f"idx{side}": 0}
        if compute_dirns:
            result[f"cca_dirns{side}"] = np.zeros((1, dimension))
    return result


def _check_threshold(threshold: float) -> None:
    options.real("threshold", float(threshold), zero=True, most=1)


def _with_all_neurons(matrix: Matrix, kept: NDArray[np.bool_]) -> Matrix:
    if len(matrix) == len(kept):
        return matrix.copy()
    full = np.zeros((len(kept), len(kept)), matrix.dtype)
    full[np.ix_(kept, kept)] = matrix
    return full
