"""What a measure is given."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

from layersim._config import threads
from layersim._inputs import Layer
from layersim._inputs.layer import block_rows
from layersim._measures.scores import FirstOutliers, Scores
from layersim._native import core
from layersim._routes import inner, linear, moments, precision, rounding
from layersim._routes.centring import Alignment
from layersim._routes.moments import Moments
from layersim._types import Floats, Pair

T = TypeVar("T")

_ROWS_TO_SEARCH = 4096  # for outliers, of a layer that is not in memory


class Study:
    """Layers on the same samples, the pairs of them to score, and the sums that measures share."""

    rereadable = True

    def __init__(self, layers: Sequence[Layer], pairs: Sequence[Pair], needs: Sequence[str] = ()) -> None:
        """Given the `needs` of several measures, it keeps all the sums of a pass, so that they can share it."""
        self.layers, self.pairs = layers, pairs
        self.blocks = moments.with_diagonal(pairs)
        self.n = layers[0].n
        self.double = precision.needs_double(layers)
        self.cache: dict[Hashable, Any] = {}
        self.proxies: dict[int, Layer] = {}  # narrower layers with the same linear kernel, where a measure found one
        self.shared = len(needs) > 1
        self._needs_blocks = self.shared and "blocks" in needs

    def vetted(self, measure: str, score: Callable[[Study], list[Scores]]) -> list[Scores]:
        """`score(self)`, without any value that this kind of study cannot stand behind."""
        return score(self)

    def defined_pairs(self, undefined: dict[int, str]) -> list[Pair]:
        return [(i, j) for i, j in self.pairs if i not in undefined and j not in undefined]

    def moments(self, blocks: Sequence[Pair] | None = None) -> Moments:
        """Exact, of the layers' own features: all the blocks, or at least these."""
        if "moments" not in self.cache:
            if blocks and len(blocks) < len(self.blocks) and not self.shared:
                return moments.collect(self.layers, blocks, divisible=len(self.pairs) > 1)
            self.cache["moments"] = moments.collect(self.layers, self.blocks, divisible=len(self.pairs) > 1)
        found: Moments = self.cache["moments"]
        return found

    def linear(self, debiased: bool, sensitivity: float = 1.0) -> Alignment:
        if self._needs_blocks and not debiased and all(layer.width <= self.n for layer in self.layers):
            return linear.from_moments(self.moments())
        earlier, found = self.cache.get(("linear", debiased), (0.0, None))
        if earlier < sensitivity:
            found = linear.alignment(self.layers, self.blocks, debiased, sensitivity)
            self.cache["linear", debiased] = sensitivity, found
        return found  # type: ignore[no-any-return]

    def noise_squares(self, layer: int) -> Floats | None:
        """Each column's sum of squared rounding errors, if the layer is of 16-bit floats or narrower."""
        return rounding.noise_squares(self.layers[layer])

    def inner_products(self) -> dict[Pair, float]:
        """⟨X, Y⟩ for each block, not centred, with each layer in units of its own."""
        return inner.products(self.layers, self.blocks)

    def linear_chance(self, pairs: Sequence[Pair]) -> dict[Pair, float]:
        """Linear CKA's chance level for these pairs, from sums at hand or else from a sample, unless it is low."""
        if "dimensions" in self.cache:
            dimensions = self.cache["dimensions"]
        elif "moments" in self.cache:
            found = self.moments()
            norms = [found.squared_norm(i, i) for i in range(len(self.layers))]
            dimensions = [margin.trace**2 / (norm or 1.0) for margin, norm in zip(found.margins, norms, strict=True)]
        else:
            return _sampled_chance([self.proxies.get(i, layer) for i, layer in enumerate(self.layers)], pairs)
        return {(i, j): min(1.0, math.sqrt(dimensions[i] * dimensions[j]) / (self.n - 1)) for i, j in pairs}

    def outliers(self, effective_rows: Mapping[int, float]) -> dict[int, FirstOutliers]:
        return {i: FirstOutliers(rows) for i, rows in dominant_outliers(self.layers, effective_rows).items()}


def dominant_outliers(layers: Sequence[Layer], effective_rows: Mapping[int, float]) -> dict[int, list[int]]:
    """The first few outliers of each layer in which they hold most of the sum of squares."""
    found = {}
    for i, layer in enumerate(layers):
        share = effective_rows.get(i, math.nan) / layer.n
        if layer.lazy:
            search = functools.partial(_dominant_outliers, share)
            rows = _of_first_rows([layer], search, min(_ROWS_TO_SEARCH, block_rows([layer])))
        else:
            rows = _dominant_outliers(share, [layer])
        if rows:
            found[i] = rows
    return found


def _dominant_outliers(effective_share: float, part: Sequence[Layer]) -> list[int]:
    return part[0].source().dominant_outliers(effective_share * part[0].n, threads())


def _sampled_chance(layers: Sequence[Layer], pairs: Sequence[Pair]) -> dict[Pair, float]:
    n, places = layers[0].n, {i: place for place, i in enumerate(sorted({i for pair in pairs for i in pair}))}
    chosen, among = [layers[i] for i in places], [(places[i], places[j]) for i, j in pairs]

    def levels(part: Sequence[Layer]) -> list[float]:
        return core.sampled_chance(tuple(layer.readable() for layer in part), among, n, threads())

    return dict(zip(pairs, _of_first_rows(chosen, levels, core.chance_rows), strict=False))


def _of_first_rows(layers: Sequence[Layer], function: Callable[[Sequence[Layer]], T], count: int) -> T:
    """The function of layers in memory, or else of so many of their first rows, or of their first part on a cluster."""
    if any(layer.distributed for layer in layers):
        from layersim._dask import cluster

        found: T = cluster.compute(cluster.on_parts("sample", layers, function)[0])
        return found
    if not any(layer.lazy for layer in layers):
        return function(layers)
    heads = [layer.first_rows(count) for layer in layers]
    return function([head.block(0, min(each.n for each in heads)) for head in heads])
