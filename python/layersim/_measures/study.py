"""What a measure is given, and what it gives back."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layersim._config import threads
from layersim._inputs import Layer
from layersim._native import core
from layersim._routes import linear, moments, precision
from layersim._routes.centring import Alignment
from layersim._routes.moments import Moments
from layersim._types import Pair

# A score misleads if its chance level is above this, or if its effective rows are under this share of all.
HIGH_CHANCE, FEW_ROWS = 0.25, 0.02


@dataclasses.dataclass
class Scores:
    """One measure's results, by pair of layers or by layer. A pair with an undefined layer has no entry."""

    values: dict[Pair, float] = dataclasses.field(default_factory=dict)
    chance: dict[Pair, float] = dataclasses.field(default_factory=dict)
    ranks: tuple[dict[int, int], dict[int, int]] | None = None  # as the first and as the second of a pair
    undefined: dict[int, str] = dataclasses.field(default_factory=dict)
    effective_rows: dict[int, float] = dataclasses.field(default_factory=dict)
    linear_chance: dict[Pair, float] = dataclasses.field(default_factory=dict)  # in place of a chance level
    conditions: dict[int, float] = dataclasses.field(default_factory=dict)  # of the layers that were whitened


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

    def inner_products(self) -> dict[Pair, float]:
        """⟨X, Y⟩ for each block, not centred, with each layer in units of its own."""
        if any(layer.lazy for layer in self.layers):
            return _inner_products_by_parts(self.layers, self.blocks)
        return _inner_products(self.layers, self.blocks)[0]

    def effective_dimensions(self, most_rows: int) -> list[float]:
        """tr(K)² / ‖K‖² for each layer's centred linear kernel, which sets linear CKA's chance level.

        Beyond `most_rows` it is estimated from a sample of them.
        """
        if "dimensions" in self.cache:
            return [min(each, self.n - 1) for each in self.cache["dimensions"]]
        own = [(i, i) for i in range(len(self.layers))]
        count = min(self.n, most_rows)
        if "moments" in self.cache:
            found, count = linear.from_moments(self.moments()), self.n
        elif count == self.n or any(layer.lazy for layer in self.layers):
            heads = [Layer(x.data[:count], x.title) if x.distributed else x.block(0, count) for x in self.layers]
            found = linear.alignment(heads, own, False, linear.ESTIMATE)
        else:
            rows = _sample_of(self.n, count)
            found = linear.alignment([layer.take(rows) for layer in self.layers], own, False, linear.ESTIMATE)
        # The diagonal's share of ‖K‖² / tr(K)² falls as 1 / n, and the rest stays.
        shares = [
            found.products[i, i] / found.traces[i] ** 2 - (1 - count / self.n) / found.effective_rows[i]
            if found.products[i, i]
            else 1.0
            for i, _ in own
        ]
        return [1 / max(share, 1 / (self.n - 1)) for share in shares]


@functools.lru_cache(maxsize=16)
def _sample_of(n: int, count: int) -> NDArray[np.intp]:
    return np.sort(np.random.default_rng(0).choice(n, count, replace=False))


def _inner_products(layers: Sequence[Layer], blocks: Sequence[Pair]) -> tuple[dict[Pair, float], list[int]]:
    """Also gives the exponents of the layers' units."""
    sources = [layer.source() for layer in layers]
    products: dict[Pair, float] = {}
    for width in {layer.width for layer in layers}:
        group = [i for i, layer in enumerate(layers) if layer.width == width]
        pairs = [(i, j) for i, j in blocks if i in group]
        for attempt in ("as they are", "scaled"):
            found = core.inner_products(
                [sources[i] for i in group], [(group.index(i), group.index(j)) for i, j in pairs], threads()
            )
            products.update(zip(pairs, found, strict=True))
            if attempt == "scaled" or all(1e-100 < products[i, i] < 1e100 for i in group):
                break
            for i in group:
                sources[i] = moments.explained([layers[i]], sources[i].scaled, threads())
    return products, [source.exponent for source in sources]


def _inner_products_by_parts(layers: Sequence[Layer], blocks: Sequence[Pair]) -> dict[Pair, float]:
    if any(layer.distributed for layer in layers):
        from layersim._dask import cluster

        parts = cluster.each_part(layers, lambda part: _inner_products(part, blocks))
    else:
        parts = [_inner_products(part, blocks) for part in moments.parts(layers)]
    top = [max((exponents[i] for found, exponents in parts if found[i, i]), default=0) for i in range(len(layers))]
    return {
        (i, j): sum(math.ldexp(found[i, j], e[i] + e[j] - top[i] - top[j]) for found, e in parts) for i, j in blocks
    }
