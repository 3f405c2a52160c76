"""The CCA family, regression and Procrustes: singular values of the product of two layers' bases."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from layersim import _parallel
from layersim._config import threads
from layersim._measures.scores import Scores
from layersim._measures.study import Study
from layersim._native import core
from layersim._routes.bases import Reduction
from layersim._routes.linalg import leading_eigenpairs, product, svd
from layersim._routes.subspaces import Subspaces
from layersim._types import Floats, Pair

T = TypeVar("T")


def reduction_of(
    rtol: float, ridge: float = 0.0, variance: float | None = None, components: int | None = None
) -> Reduction:
    if variance is not None or components is not None:
        return Reduction("components", rtol, variance=variance or 1.0, components=components)
    return Reduction("ridge" if ridge else "span", rtol, ridge)


def subspaces(study: Study, first: Reduction, second: Reduction, *, double: bool = False) -> tuple[Subspaces, Scores]:
    """The bases, and scores that so far hold only the ranks and the undefined layers. `double` asks for the bases that
    float64 input would get."""
    double = double or study.double
    if (first, second, double) not in study.cache:
        found = Subspaces(
            study.layers,
            study.pairs,
            (first, second),
            study.moments,
            study.noise_squares,
            rereadable=study.rereadable,
            double=double,
        )
        ranks: tuple[dict[int, int], dict[int, int]] = ({}, {})
        for (i, reduction), basis in found.all_bases.items():
            for side in range(2):
                if reduction == (first, second)[side] and reduction.kind != "none":
                    ranks[side][i] = basis.rank
            if reduction.kind in ("span", "components") and basis.rank >= study.n - 1:
                found.saturated[i, reduction] = _saturated(basis.rank, study.n, first)
        found.cross_stand_ins(found.defined(study.pairs))
        study.cache[first, second, double] = found, ranks
    found, ranks = study.cache[first, second, double]
    undefined = {**{i: cause for (i, _), cause in found.saturated.items()}, **found.undefined}
    conditions = {i: basis.condition for (i, _), basis in found.all_bases.items() if basis.condition > 1}
    return found, Scores(ranks=ranks if second.kind != "none" else None, undefined=undefined, conditions=conditions)


def _saturated(rank: int, n: int, first: Reduction) -> str:
    fewer = f"svcca(components=...) of at most {n - 2}"
    own = {"none": f"{fewer} or fewer predictors", "components": f"or {fewer}"}
    remedies = f"cka(debiased=True), {own.get(first.kind, f'{fewer} or cca(ridge=...)')}"
    return f"has rank {rank} on {n} samples, so the score would be 1 whatever the data: use more samples, {remedies}"


def _each_pair(study: Study, found: Subspaces, solve: Callable[[Pair], T]) -> dict[Pair, T]:
    pairs = found.defined(study.pairs)
    return dict(zip(pairs, _parallel.each(solve, pairs, 4.0 * found.size**3), strict=True))


def correlations(found: Subspaces, pair: Pair, cosines: Floats | None = None) -> Floats:
    count = min(basis.rank for basis in found.bases(pair))
    cosines = found.cosines(pair) if cosines is None else cosines
    values = np.zeros(count)
    present = min(count, *cosines.shape)
    values[:present] = core.singular_values(cosines, present, found.tolerances.correlations, threads())
    return np.minimum(values, 1.0)


def record(scores: Scores, study: Study, found: Subspaces, pair: Pair, value: float, squared: bool) -> None:
    """Enter a mean correlation, or a mean squared one, with its chance level."""
    scores.values[pair] = min(1.0, value)
    first, second = (basis.rank for basis in found.bases(pair))
    if found.reductions[0].kind != "ridge":
        scores.chance[pair] = (
            max(first, second) / (study.n - 1) if squared else core.mean_correlation_by_chance(first, second, study.n)
        )


def mean(study: Study, **reduction: Any) -> list[Scores]:
    return _means(study, reduction_of(**reduction), squared=False)


def mean_square(study: Study, **reduction: Any) -> list[Scores]:
    return _means(study, reduction_of(**reduction), squared=True)


def _means(study: Study, reduction: Reduction, *, squared: bool) -> list[Scores]:
    found, scores = subspaces(study, reduction, reduction)

    def solve(pair: Pair) -> float:
        cosines, count = found.cosines(pair), min(basis.rank for basis in found.bases(pair))
        # With a ridge, the directions beyond the rank are still there, and only the leading correlations count.
        if squared and min(cosines.shape) <= count:
            return core.squared_norm(cosines, threads()) / count
        return float((correlations(found, pair, cosines) ** (2 if squared else 1)).mean())

    for pair, value in _each_pair(study, found, solve).items():
        record(scores, study, found, pair, value, squared)
    return [scores]


def _projection_weighted(found: Subspaces, pair: Pair, n: int) -> float:
    basis, partner = found.bases(pair)
    vectors, values = _left_singular(found.cosines(pair), found.tolerances.variables)
    # Ranks that sum to more than n − 1 force ties at 1, which a stream's rounding could part.
    values[: max(0, basis.rank + partner.rank - (n - 1))] = 1
    return core.projection_weighted(basis.loadings(basis.combined(vectors)), values)


def _left_singular(matrix: Floats, accuracy: float) -> tuple[Floats, Floats]:
    """The left singular vectors and the values: from MMᵀ, in a fraction of the time, unless some are too small.

    If the last value is zero, any vector of the null space could be its own, so all of those are given.
    """
    count, rows = min(matrix.shape), matrix.T
    squares, vectors = leading_eigenpairs(product(rows, rows), lambda _: count, accuracy)
    if squares[count - 1] > core.least_squared_correlation:
        return vectors, np.sqrt(squares[:count])
    vectors, values, _ = svd(matrix, full=len(matrix) > count)
    return vectors if values[-1] <= core.tied_correlations else vectors[:, :count], values


def pwcca(study: Study, rtol: float) -> list[Scores]:
    # The weights magnify the bases' errors by the inverse of the gaps between correlations.
    found, scores = subspaces(study, reduction_of(rtol), reduction_of(rtol), double=study.rereadable)
    values = _each_pair(study, found, lambda pair: _projection_weighted(found, pair, study.n))
    scores.values = {pair: min(1.0, value) for pair, value in values.items()}
    return [scores]


def regression_r2(study: Study, rtol: float) -> list[Scores]:
    found, scores = subspaces(study, Reduction("none"), reduction_of(rtol))
    for pair, explained in _each_pair(study, found, lambda p: core.squared_norm(found.cosines(p), threads())).items():
        target, predictors = found.bases(pair)
        scores.values[pair] = min(1.0, explained / target.margin.trace)
        scores.chance[pair] = predictors.rank / (study.n - 1)
    return [scores]


def procrustes(study: Study) -> list[Scores]:
    found, scores = subspaces(study, Reduction("none"), Reduction("none"))
    study.proxies = {i: basis.stand_in for (i, _), basis in found.all_bases.items() if basis.stand_in}

    def solve(pair: Pair) -> float:
        cross = found.cosines(pair)
        norms = math.prod(math.sqrt(basis.margin.trace) for basis in found.bases(pair))
        tolerance = found.tolerances.nuclear_norm * norms
        return min(1.0, float(core.singular_values(cross, min(cross.shape), tolerance, threads()).sum()) / norms)

    scores.values = _each_pair(study, found, solve)
    return [scores]
