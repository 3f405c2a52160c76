"""The CCA that `cca_core` and `pwcca` share, in the conventions of google/svcca."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layersim._config import threads
from layersim._errors import UndefinedScoreWarning, warn
from layersim._inputs.arrays import loaded, to_array
from layersim._inputs.labels import axes_of
from layersim._inputs.layer import Layer
from layersim._inputs.order import Along, check_order
from layersim._measures import options
from layersim._native import core
from layersim._types import Floats
from layersim.compat import _covariance
from layersim.compat._blas import blas_for

type Matrix = NDArray[Any]

_RANK_CUT = 1e-12  # on eigenvalues of the correlation matrix: the square of the rtol of `layersim.cca`
_WELL_CONDITIONED = 1e-9


class Solution(NamedTuple):
    """Each pair holds the first layer's, then the second's. All but `kept` is about the kept neurons."""

    kept: tuple[NDArray[np.bool_], NDArray[np.bool_]]
    inverse_roots: tuple[Matrix, Matrix]
    ranks: tuple[int, int]
    u: Matrix
    correlations: Matrix
    vh: Matrix


class Problem(NamedTuple):
    """The covariance of two layers together, each divided by its largest standard deviation."""

    acts: tuple[Matrix, Matrix]
    joint: Matrix
    means: tuple[Matrix, Matrix]
    scales: tuple[float, float]  # the largest standard deviations

    def block(self, i: int, j: int) -> Matrix:
        sides = (slice(len(self.acts[0])), slice(len(self.acts[0]), None))
        return self.joint[sides[i], sides[j]]


def pose(acts1: Any, acts2: Any) -> Problem:
    first, second = _as_matrix(acts1, "acts1"), _as_matrix(acts2, "acts2")
    (p, n), shapes = first.shape, f"acts1 has shape {first.shape} and acts2 has shape {second.shape}"
    if second.shape[1] != n:
        hint = ": if their datapoints are in rows, transpose them" if p == len(second) else ""
        raise ValueError(f"{shapes}, but they need the same datapoints in their columns{hint}")
    check_order(
        Along(title, axes, 1) for title, acts in (("acts1", acts1), ("acts2", acts2)) if (axes := axes_of(acts))
    )
    if p >= n:
        hint = "transpose both, or " if len(second) == p > n else ""
        raise ValueError(
            f"{shapes}, but acts1 needs more datapoints (columns) than neurons (rows): {hint}for so wide a layer give "
            "the transposes to layersim's cka(debiased=True), svcca(components=…) or cca(ridge=…)"
        )
    joint, exponents, means = _covariance.of_rows([first, second], ["acts1", "acts2"])

    # Powers of two first, and so that the largest is 1: the raw variances may lie beyond float64's range.
    deviations = np.sqrt(joint.diagonal().real)
    factors, scales = np.sign(deviations), []
    for side in (slice(p), slice(p, None)):
        top, own = 0, factors[side]
        if np.count_nonzero(exponents[side]) and own.any():
            top = int(exponents[side][own > 0].max())
            np.ldexp(own, exponents[side] - top, out=own)
        largest = max((deviations[side] * own).tolist())
        own /= largest or 1.0
        scales.append(math.ldexp(largest / math.sqrt(n - 1), top))
    joint *= factors
    joint *= factors[:, None]
    return Problem((first, second), joint, (means[:p], means[p:]), (scales[0], scales[1]))


def _as_matrix(acts: Any, title: str) -> Matrix:
    if type(acts) is np.ndarray and acts.dtype.kind == "c":
        matrix = acts
    else:
        data, bfloat16 = to_array(acts, title)
        matrix = Layer(data, title, True).values(np.float32).reshape(data.shape) if bfloat16 else loaded(data, title)
    if matrix.ndim != 2 or not len(matrix):
        raise ValueError(
            f"{title} has shape {matrix.shape}, but it must be neurons × datapoints, with at least 1 neuron"
        )
    return matrix


def kept_neurons(covariance: Matrix, epsilon: float) -> NDArray[np.bool_]:
    kept: NDArray[np.bool_] = np.abs(covariance.diagonal()) >= epsilon
    return kept


def solve_problem(problem: Problem, epsilon: float) -> Solution | None:
    """Warns and gives nothing if a layer has no neuron to keep."""
    # A flag here is taken as a number, as the original's own callers expect.
    epsilon = options.real("epsilon", float(epsilon), zero=True)
    solution = (
        solve(problem.block(0, 0), problem.block(0, 1), problem.block(1, 1), epsilon) if all(problem.scales) else None
    )
    if solution is None:
        constant = [title for title, scale in zip(("acts1", "acts2"), problem.scales, strict=True) if not scale]
        cause = f"{constant[0]} is constant" if constant else f"epsilon={epsilon} removes every neuron"
        warn(f"the correlations are given as 0 but are undefined, because {cause}", UndefinedScoreWarning)
    elif epsilon == 0 and max(solution.ranks) >= problem.acts[0].shape[1] - 1:
        raise ValueError(
            f"{'acts1' if solution.ranks[0] >= solution.ranks[1] else 'acts2'} spans all {problem.acts[0].shape[1]} "
            "datapoints, so every correlation would be 1 whatever the data: use more datapoints, or give the "
            "transposes to layersim's cka(debiased=True), svcca(components=…) or cca(ridge=…)"
        )
    return solution


def solve(xx: Matrix, xy: Matrix, yy: Matrix, epsilon: float) -> Solution | None:
    kept = kept_neurons(xx, epsilon), kept_neurons(yy, epsilon)
    counts = [int(np.count_nonzero(mask)) for mask in kept]
    if not all(counts):
        return None
    if tuple(counts) != xy.shape:
        xx, xy, yy = xx[np.ix_(kept[0], kept[0])], xy[np.ix_(*kept)], yy[np.ix_(kept[1], kept[1])]
    own = [block + epsilon * np.eye(len(block)) for block in (xx, yy)]
    spectra = _eigenpairs(own)
    with blas_for(25.0 * max(counts) ** 3):
        (x_root, x_rank), (y_root, y_rank) = map(_inverse_root, own, spectra, strict=True)
        # LAPACK's, like the original's, so that the vectors come with the same signs.
        u, values, vh = np.linalg.svd(x_root @ xy @ y_root)
    values[min(x_rank, y_rank) :] = 0
    return Solution(kept, (x_root, y_root), (x_rank, y_rank), u, np.minimum(values, 1), vh)


def _eigenpairs(covariances: list[Matrix]) -> list[tuple[Floats, Matrix]]:
    """In any order. The core finds those of real matrices side by side, given entries of about 1."""
    peaks = [float(np.abs(each.diagonal()).max()) for each in covariances]
    if any(each.dtype.kind == "c" for each in covariances) or not all(0 < peak < np.inf for peak in peaks):
        return list(map(np.linalg.eigh, covariances))
    spectra = core.eigenpairs([each / peak for each, peak in zip(covariances, peaks, strict=True)], threads())
    return [(values * peak, vectors) for (values, vectors), peak in zip(spectra, peaks, strict=True)]


def _inverse_root(covariance: Matrix, spectrum: tuple[Floats, Matrix]) -> tuple[Matrix, int]:
    """The symmetric matrix that whitens a covariance as far as its rank goes, and that rank."""
    values, vectors = spectrum
    if values.min() > _WELL_CONDITIONED * values.max():
        half = vectors / np.sqrt(np.sqrt(values))
        return half @ half.conj().T, len(values)
    # A small eigenvalue may belong to a quiet neuron or to a dependence among neurons, and only the correlations tell
    # which. Any whitener W then gives the symmetric one, as the root of W Wᴴ.
    deviations = np.sqrt(np.abs(covariance.diagonal()))
    scales = np.divide(1, deviations, out=np.zeros_like(deviations), where=deviations > 0)
    values, vectors = np.linalg.eigh(covariance * scales * scales[:, None])
    live = values > _RANK_CUT * values[-1]
    whitener = vectors[:, live] / np.sqrt(values[live]) * scales[:, None]
    left, singular, _ = np.linalg.svd(whitener, full_matrices=False)
    return (left * singular) @ left.conj().T, int(live.sum())
