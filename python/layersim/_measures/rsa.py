"""Representational similarity analysis: the correlation between two layers' dissimilarities."""

import math
from collections.abc import Sequence

import numpy as np

from layersim._config import threads
from layersim._inputs import Layer
from layersim._measures.formulas import Products, alignment
from layersim._measures.scores import Scores
from layersim._measures.study import Study
from layersim._memory import reserve
from layersim._native import core
from layersim._routes import pairwise, precision
from layersim._routes.gaussian import distance_ladder
from layersim._routes.grams import Grams, Kernel, TooCoarse, Watch, framed
from layersim._routes.moments import with_diagonal
from layersim._types import Floats, Pair

_KINDS = {"correlation": "squared_distance", "euclidean": "distance", "precomputed": "linear"}
_UNIFORM = "has the same dissimilarity between all its samples, so its correlation with another's is undefined"


def _source(layer: Layer, metric: str) -> core.Source:
    """Between rows of zero mean and unit length, 1 − r is half the squared distance."""
    if metric == "precomputed":
        layer = pairwise.checked_symmetric(layer, "dissimilarity matrix")
    return framed(layer, metric)


def dissimilarities(layer: Layer, metric: str) -> tuple[Floats, int]:
    """Those above the diagonal, row after row, and the exponent of the layer's unit."""
    values = np.empty(layer.n * (layer.n - 1) // 2)
    grams = Grams([_source(layer, metric)], "float64", given=[metric == "precomputed"])
    grams.sums(
        [Kernel(_KINDS[metric], 0, out=values)], watches=[Watch(reliable=core.reliable_for_ranks)], row_sums=False
    )
    return values, grams.exponents[0]


def ranks(layer: Layer, metric: str) -> Floats:
    """The centred ranks of the dissimilarities, with ties averaged."""
    values, exponent = dissimilarities(layer, metric)
    if metric == "precomputed":
        # The core ties values by their own size, but an entry near 0, such as 1 − r, carries the rounding of a typical
        # one. Adding that size puts it in every gap. The upper quartile is typical despite outliers and many zeros.
        values += np.quantile(np.abs(values), 0.75, method="higher", overwrite_input=True) - min(values.min(), 0)
    core.rank_dissimilarities(values, metric == "correlation", exponent, threads())
    return values


def admit_ranks(n: int, layers: int, divisible: bool) -> None:
    size = 4 * n * n * (layers + 2)
    reserve(size, f"ranking all pairs of {n:,} samples", "use method='pearson', or fewer samples", divisible=divisible)


def _spearman(sides: Sequence[tuple[Layer, str]], blocks: Sequence[Pair], divisible: bool) -> dict[Pair, float]:
    admit_ranks(sides[0][0].n, len(sides), divisible)
    columns = [core.Source(ranks(*side)[None]) for side in sides]
    return dict(zip(blocks, core.inner_products(columns, blocks, "float64", threads()), strict=True))


def _pearson(sides: Sequence[tuple[Layer, str]], blocks: Sequence[Pair], divisible: bool) -> dict[Pair, float]:
    layers, metrics = zip(*sides, strict=True)
    sources = [_source(*side) for side in sides]
    given = [metric == "precomputed" for metric in metrics]
    count = layers[0].n * (layers[0].n - 1) / 2
    for arithmetic in ["float64"] if any(given) else distance_ladder(layers):
        grams = Grams(sources, arithmetic, given=given, distances=True, divisible=divisible)
        means = np.zeros(len(sides))
        try:
            for _ in range(2):  # the second time about the means, if the first cancels
                sums = grams.sums([Kernel(_KINDS[m], i, offsets=(means[i],)) for i, m in enumerate(metrics)], blocks)
                raw = dict(zip(blocks, sums.products.tolist(), strict=True))
                shifts = sums.row_sums.sum(axis=1) / (2 * count)
                means += shifts
                products = {(i, j): value - count * shifts[i] * shifts[j] for (i, j), value in raw.items()}
                if all(raw[i, i] * 1e-14 <= precision.DOUBLE_TOLERANCE * products[i, i] for i in range(len(sides))):
                    break
        except TooCoarse:
            continue
        # The rounding of one entry, which goes with the mean, must be small beside the spread of all.
        if all(products[i, i] > mean**2 * max(1, count * 1e-4) for i, mean in enumerate(means)):
            break
    least = [
        math.ldexp(2e-15, -2 * e) if metric == "correlation" else 0
        for metric, e in zip(metrics, grams.exponents, strict=True)
    ]
    flat = {i for i, mean in enumerate(means) if products[i, i] <= count * (1e-13 * mean + least[i]) ** 2}
    return {(i, j): 0.0 if i in flat or j in flat else float(value) for (i, j), value in products.items()}


def rsa(study: Study, method: str, metric: str | list[str]) -> list[Scores]:
    metrics = [metric] * 2 if isinstance(metric, str) else metric
    keys = list(dict.fromkeys(key for pair in study.pairs for key in zip(pair, metrics, strict=True)))
    places = {(i, j): (keys.index((i, metrics[0])), keys.index((j, metrics[1]))) for i, j in study.pairs}
    sides = [(study.layers[i], each) for i, each in keys]
    products = (_spearman if method == "spearman" else _pearson)(sides, with_diagonal(places.values()), len(places) > 1)

    scores = Scores(undefined={i: _UNIFORM for place, (i, _) in enumerate(keys) if products[place, place] <= 0})
    for pair in study.defined_pairs(scores.undefined):
        a, b = sorted(places[pair])
        scores.values[pair] = float(alignment(Products(products[a, b], products[a, a], products[b, b])))
    return [scores]
