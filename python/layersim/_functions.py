"""The measures, as functions of one pair of layers.

A layer has one row for each sample. A 1-D array is one feature, and an array of more dimensions is flattened. Layers
are never modified, and need no centring or scaling. An undefined score raises ValueError, and one that is exact but
would mislead issues an InterpretationWarning.
"""

from collections.abc import Sequence
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from layersim._cca import CCA, analyse
from layersim._compare import checked_pair, score_pair
from layersim._comparison import Comparison
from layersim._measures.scorer import scorer_for
from layersim._native import core
from layersim._scoring import ONE_PAIR, pair_summaries
from layersim._types import Floats

type Widths = Sequence[float] | NDArray[np.floating[Any]]

_LINEAR_CKA = scorer_for("cka")


@overload
def cka(
    x: Any,
    y: Any,
    /,
    *,
    kernel: str = ...,
    debiased: bool = ...,
    bandwidth: float | None = ...,
    sigma: float | None = ...,
    outliers: str | None = ...,
    tolerance: float | None = ...,
    seed: int = ...,
) -> float: ...
@overload
def cka(
    x: Any,
    y: Any,
    /,
    *,
    kernel: str,
    debiased: bool = ...,
    bandwidth: Widths,
    outliers: str | None = ...,
    tolerance: float | None = ...,
    seed: int = ...,
) -> Floats: ...
@overload
def cka(
    x: Any,
    y: Any,
    /,
    *,
    kernel: str,
    debiased: bool = ...,
    sigma: Widths,
    outliers: str | None = ...,
    tolerance: float | None = ...,
    seed: int = ...,
) -> Floats: ...
def cka(
    x: Any,
    y: Any,
    /,
    *,
    kernel: str = "linear",
    debiased: bool = False,
    bandwidth: Any = None,
    sigma: Any = None,
    outliers: str | None = None,
    tolerance: float | None = None,
    seed: int = 0,
) -> Any:
    """Centred kernel alignment (Kornblith et al. 2019): the cosine between the layers' centred kernels.

    Parameters
    ----------
    x, y : array-like
        Two layers on the same samples or, with ``kernel="precomputed"``, two symmetric n × n matrices.
    kernel : {"linear", "rbf", "precomputed"}
    debiased : bool
        Leave out each sample's product with itself, so that unrelated layers score 0 however many features they
        have. The score can then be negative. It needs at least 4 samples.
    bandwidth : float or sequence of floats, optional
        The RBF kernel's σ, as a multiple of each layer's median distance. The default is 0.5.
    sigma : float or sequence of floats, optional
        σ itself, in place of `bandwidth`.
    outliers : {"drop", "keep"}, optional
        "drop" leaves out the rows that are over 3 times the median length in either layer. By default all rows count.
    tolerance : float, optional
        How far the score may be from the exact one, which on large layers saves most of the time. It still takes every
        row into account. `compare` also gives the error that was reached.
    seed : int
        Of the method that a tolerance allows.

    Returns
    -------
    float, or ndarray for a sequence of widths

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(1000, 20))
    >>> round(cka(x, 3 * x[:, ::-1]), 6)
    1.0
    """
    if kernel == "linear" and debiased is False and bandwidth is None and sigma is None and outliers is None:
        return score_pair(_LINEAR_CKA if tolerance is None else scorer_for("cka", tolerance=tolerance, seed=seed), x, y)
    scorer = scorer_for(
        "cka", kernel=kernel, debiased=debiased, bandwidth=bandwidth, sigma=sigma, tolerance=tolerance, seed=seed
    )
    return score_pair(scorer, x, y, outliers=outliers)


@overload
def hsic(
    x: Any,
    y: Any,
    /,
    *,
    kernel: str = ...,
    debiased: bool = ...,
    bandwidth: float | None = ...,
    sigma: float | None = ...,
    outliers: str | None = ...,
    tolerance: float | None = ...,
    seed: int = ...,
) -> float: ...
@overload
def hsic(
    x: Any,
    y: Any,
    /,
    *,
    kernel: str,
    debiased: bool = ...,
    bandwidth: Widths,
    outliers: str | None = ...,
    tolerance: float | None = ...,
    seed: int = ...,
) -> Floats: ...
@overload
def hsic(
    x: Any,
    y: Any,
    /,
    *,
    kernel: str,
    debiased: bool = ...,
    sigma: Widths,
    outliers: str | None = ...,
    tolerance: float | None = ...,
    seed: int = ...,
) -> Floats: ...
def hsic(
    x: Any,
    y: Any,
    /,
    *,
    kernel: str = "linear",
    debiased: bool = False,
    bandwidth: Any = None,
    sigma: Any = None,
    outliers: str | None = None,
    tolerance: float | None = None,
    seed: int = 0,
) -> Any:
    """The Hilbert–Schmidt independence criterion, tr(KHLH) / (n − 1)²: CKA before it is normalised.

    The options are those of `cka`. Debiased, the kernels are U-centred and the divisor is n(n − 3). A
    `tolerance` is relative to √(HSIC(x, x) HSIC(y, y)).
    """
    scorer = scorer_for(
        "hsic", kernel=kernel, debiased=debiased, bandwidth=bandwidth, sigma=sigma, tolerance=tolerance, seed=seed
    )
    return score_pair(scorer, x, y, outliers=outliers)


def cosine(x: Any, y: Any, /) -> float:
    """⟨X, Y⟩ / (‖X‖ ‖Y‖), not centred. The layers need equally many features."""
    return float(score_pair(scorer_for("cosine"), x, y))


def cca(x: Any, y: Any, /, *, ridge: float = 0.0, rtol: float = 1e-6) -> CCA:
    """Canonical correlation analysis.

    Parameters
    ----------
    x, y : array-like
    ridge : float
        Adds this multiple of a layer's mean variance to the diagonal of its covariance. Without it, a layer of rank
        n − 1 has no score.
    rtol : float
        With constant columns dropped and the rest scaled to unit length, a layer's rank counts the singular values
        above this share of the largest.

    Returns
    -------
    CCA
        With ``.correlations``, ``.mean``, ``.r2``, ``.ranks``, ``.x_weights``, ``.y_weights`` and ``.transform``.
    """
    return analyse(scorer_for("cca", ridge=ridge, rtol=rtol), x, y)


def svcca(
    x: Any,
    y: Any,
    /,
    *,
    variance: float = 0.99,
    components: int | None = None,
    rtol: float = 1e-6,
    outliers: str | None = None,
) -> CCA:
    """CCA of the layers' leading principal components (Raghu et al. 2017).

    Parameters
    ----------
    x, y : array-like
    variance : float
        Keep the fewest components that hold this share of a layer's variance.
    components : int, optional
        Keep this many instead, or as many as the layer has.
    rtol : float
        A component whose singular value is at most this share of the largest is never kept.
    outliers : {"drop", "keep"}, optional
        As in `cka`.

    Returns
    -------
    CCA
        Its weights apply to the layers' own features.
    """
    return analyse(scorer_for("svcca", variance=variance, components=components, rtol=rtol), x, y, outliers)


def pwcca(x: Any, y: Any, /, *, rtol: float = 1e-6) -> float:
    """Projection-weighted CCA (Morcos et al. 2018): each correlation counts by how much of `x` its variable carries.

    It is not symmetric. `rtol` is as in `cca`.
    """
    return float(score_pair(scorer_for("pwcca", rtol=rtol), x, y))


def regression_r2(target: Any, predictors: Any, *, rtol: float = 1e-6, outliers: str | None = None) -> float:
    """The share of the variance of `target` that a linear fit to `predictors` explains.

    `rtol` is as in `cca`, and `outliers` as in `cka`.
    """
    scorer = scorer_for("regression_r2", rtol=rtol)
    return float(score_pair(scorer, target, predictors, titles=("target", "predictors"), outliers=outliers))


def procrustes(x: Any, y: Any, /, *, outliers: str | None = None) -> float:
    """The cosine between the centred layers after the best rotation. Its arccosine is `shape_distance`."""
    return float(score_pair(scorer_for("procrustes"), x, y, outliers=outliers))


def gradient_cka(
    x: Any, y: Any, grad_x: Any, grad_y: Any, *, debiased: bool = False, tolerance: float | None = None, seed: int = 0
) -> float:
    """CKA of the kernels (XXᵀ) ∘ (GGᵀ) (Tang et al. 2020).

    Row i of `grad_x` and `grad_y` is the gradient of sample i's loss with respect to the layer. The options are as in
    `cka`.
    """
    scorer = scorer_for("gradient_cka", debiased=debiased, tolerance=tolerance, seed=seed)
    return float(score_pair(scorer, x, y, (grad_x, grad_y)))


@overload
def neighborhood_overlap(
    x: Any,
    y: Any,
    /,
    *,
    k: int = ...,
    metric: str = ...,
    per_sample: Literal[False] = ...,
    tolerance: float | None = ...,
    seed: int = ...,
) -> float: ...
@overload
def neighborhood_overlap(
    x: Any, y: Any, /, *, k: int = ..., metric: str = ..., per_sample: Literal[True]
) -> Floats: ...
def neighborhood_overlap(
    x: Any,
    y: Any,
    /,
    *,
    k: int = 30,
    metric: str = "euclidean",
    per_sample: bool = False,
    tolerance: float | None = None,
    seed: int = 0,
) -> Any:
    """The mean share of a sample's k nearest neighbours in `x` that are among its k nearest in `y` (Doimo et al. 2020).

    Parameters
    ----------
    x, y : array-like
    k : int
        A sample is not its own neighbour, and ties go to the lower index.
    metric : {"euclidean", "cosine"}
        "cosine" gives the mutual k-NN score of Huh et al. 2024.
    per_sample : bool
        Return each sample's share, in place of their mean.
    tolerance, seed
        As in `cka`, for the mean.
    """
    scorer = scorer_for("neighborhood_overlap", k=k, metric=metric, tolerance=tolerance, seed=seed)
    if not per_sample:
        return score_pair(scorer, x, y)
    if scorer.tolerance:
        raise ValueError("per_sample=True needs every sample's neighbours, so it takes no tolerance")
    query = core.neighbors(**scorer.options, per_sample=True).with_caveats(
        own_chance=True, inflates=True, weighs_by_length=False
    )
    scorer = scorer._replace(query=query)
    (summary,) = pair_summaries(Comparison(checked_pair(scorer, x, y), ONE_PAIR, [scorer]), scorer)
    return summary.cells[0].counts / k


def imd(x: Any, y: Any, /, *, k: int = 5, seed: int = 0) -> float:
    """The intrinsic multi-scale distance (Tsitsulin et al. 2020) between the layers' k-nearest-neighbour graphs.

    The layers may differ in their samples. Up to 2,000 samples the heat traces are exact; beyond that `seed` fixes
    their estimates, which keep the result within 0.1 + 2%.
    """
    return float(score_pair(scorer_for("imd", k=k, seed=seed), x, y))


def distance_correlation(
    x: Any, y: Any, /, *, outliers: str | None = None, tolerance: float | None = None, seed: int = 0
) -> float:
    """The square root of the CKA of the layers' Euclidean distance matrices (Székely et al. 2007).

    The options are as in `cka`.
    """
    scorer = scorer_for("distance_correlation", tolerance=tolerance, seed=seed)
    return float(score_pair(scorer, x, y, outliers=outliers))


def rsa(
    x: Any,
    y: Any,
    /,
    *,
    method: str = "spearman",
    metric: str | tuple[str, str] = "correlation",
    tolerance: float | None = None,
    seed: int = 0,
) -> float:
    """Representational similarity analysis: the correlation between two layers' dissimilarities of pairs of samples.

    Parameters
    ----------
    x, y : array-like
    method : {"spearman", "pearson", "kendall"}
        "kendall" is τ-a, which does not favour a model that predicts ties. It and Spearman's rank all n(n − 1)/2
        dissimilarities, so they need memory for them.
    metric : {"correlation", "cosine", "euclidean", "precomputed"}, or a pair of those for x and y
        "correlation" is 1 − Pearson's r between rows, and "cosine" 1 − their cosine. A "precomputed" side is a
        symmetric n × n matrix, or a vector of its n(n − 1)/2 entries above the diagonal.
    tolerance, seed
        As in `cka`. Spearman's then needs no memory for all the pairs. Kendall's stays exact.
    """
    return float(score_pair(scorer_for("rsa", method=method, metric=metric, tolerance=tolerance, seed=seed), x, y))
