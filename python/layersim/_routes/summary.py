"""Moments from which debiased linear scores can be found, whatever outliers the rows hold.

A debiased score leaves out each row's product with itself. Subtracting that from the moments afterwards cancels all
their digits if one row is thousands of times the rest, so the few such rows are held apart and enter exactly.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from layersim._config import threads
from layersim._inputs import Layer
from layersim._native import core
from layersim._routes import moments
from layersim._routes.moments import Moments, inner
from layersim._types import Floats, Pair

MOST_HELD = 32
_OUTLYING = 1e4  # times the median squared distance from the centre
_TOO_FEW_TO_JUDGE = 8
_LEAST_LEFT = 1e-3  # of a norm after debiasing; with more left, no row is far enough out to matter


@dataclasses.dataclass(frozen=True)
class Summary:
    """The moments of most rows, with cubics, and the values of the other rows in each layer."""

    blocks: Sequence[Pair]
    bulk: Moments | None
    held: list[Floats]

    @classmethod
    def of(cls, layers: Sequence[Layer], blocks: Sequence[Pair]) -> Summary:
        """Of layers in memory."""
        n = layers[0].n
        if n <= _TOO_FEW_TO_JUDGE:
            for layer in layers:
                layer.require_finite()
            return cls(blocks, None, [layer.values() for layer in layers])
        found, _, norms = moments.of_layers(layers, blocks, with_cubics=True)
        left = u_centred_norms(norms, found.quartics, [margin.trace for margin in found.margins], n)
        cancels = any(left[i, j] < _LEAST_LEFT * norm for (i, j), norm in norms.items() if i == j)
        if cancels and len(outliers := _outliers(layers)):
            del found
            rest = np.delete(np.arange(n), outliers)
            bulk = with_cubics([layer.take(rest) for layer in layers], blocks)
            return cls(blocks, bulk, [layer.take(outliers).values() for layer in layers])
        return cls(blocks, found, [np.empty((0, layer.width)) for layer in layers])

    @property
    def n(self) -> int:
        return len(self.held[0]) + (self.bulk.n if self.bulk else 0)

    def copy(self) -> Summary:
        return dataclasses.replace(self, bulk=self.bulk and self.bulk.copy())

    def absorb(self, other: Summary | None) -> Summary:
        """Of both sets of rows. It takes over this object's blocks, and leaves `other` as it was."""
        if other is None:
            return self
        bulk = self.bulk.absorb(other.bulk) if self.bulk else other.bulk and other.bulk.copy()
        held = [np.concatenate(rows) for rows in zip(other.held, self.held, strict=True)]
        if len(held[0]) > 2 * MOST_HELD:
            order = np.argsort(-_remoteness(held), kind="stable")
            bulk = with_cubics(_as_layers(held, order[MOST_HELD:]), self.blocks).absorb(bulk)
            held = [rows[order[:MOST_HELD]] for rows in held]
        return Summary(self.blocks, bulk, held)

    def whole(self) -> Moments:
        """The moments of all the rows."""
        if self.bulk and not len(self.held[0]):
            return self.bulk
        return moments.exact(_as_layers(self.held), self.blocks).absorb(self.bulk)

    def u_centred(self) -> tuple[dict[Pair, float], dict[int, float], list[int]]:
        """The inner products of the layers' U-centred Gram matrices, the size of the terms that cancelled in each
        layer's own, and the exponents of their units."""
        bulk, held = self.bulk, self.held
        if bulk is None or bulk.n < len(held[0]):
            # The bulk sets the centre, which must be near the ordinary rows.
            order = np.argsort(_remoteness(held), kind="stable")
            ordinary, rest = np.array_split(order, 2)
            bulk = with_cubics(_as_layers(held, ordinary), self.blocks).absorb(bulk)
            held = [rows[rest] for rows in held]
        if len(held[0]):
            bulk = bulk.in_units([(margin.exponent, margin.exponents) for margin in self.whole().margins])
        assert bulk.cubics is not None

        n = self.n
        rows = [margin.deviations(values) for margin, values in zip(bulk.margins, held, strict=True)]
        totals = [z.sum(axis=0) for z in rows]
        among = [np.einsum("ap,bp->ab", z, z) * (1 - np.eye(len(z))) for z in rows]
        row_sums = [k.sum(axis=1) for k in among]  # the bulk sums to zero, so it adds nothing to these
        grand = [r.sum() - margin.trace for r, margin in zip(row_sums, bulk.margins, strict=True)]

        products, sizes = {}, {}
        for (i, j), block in bulk.blocks.items():
            norm, quartic = bulk.squared_norm(i, j), bulk.quartics[i, j]
            entries, margins = norm - quartic, quartic
            if len(rows[i]):
                pulled = core.product(rows[i].T, block, threads())
                entries += 2 * (pulled * rows[j]).sum() + (among[i] * among[j]).sum()
                margins += inner(pulled.sum(axis=0), totals[j]) + inner(row_sums[i], row_sums[j])
                margins -= inner(totals[i], bulk.cubics[i, j]) + inner(totals[j], bulk.cubics[j, i])
            products[i, j] = float(entries - 2 * margins / (n - 2) + grand[i] * grand[j] / ((n - 1) * (n - 2)))
            if i == j:
                sizes[i] = float(quartic + entries)
        return products, sizes, [margin.exponent for margin in bulk.margins]


def collect(layers: Sequence[Layer], blocks: Sequence[Pair]) -> Summary:
    if any(layer.distributed for layer in layers):
        from layersim._dask import cluster

        return cluster.total(layers, lambda part: collect(part, blocks))
    total = None
    for part in moments.parts(layers):
        total = Summary.of(part, blocks).absorb(total)
    assert total is not None
    return total


def _as_layers(held: Sequence[Floats], chosen: np.ndarray | slice = slice(None)) -> list[Layer]:
    return [Layer(rows[chosen], "a held row") for rows in held]


def with_cubics(layers: Sequence[Layer], blocks: Sequence[Pair]) -> Moments:
    return moments.of_layers(layers, blocks, with_cubics=True).moments


def u_centred_norms(
    norms: dict[Pair, float], quartics: dict[Pair, float], traces: Sequence[float], n: int
) -> dict[Pair, float]:
    """The inner products of the layers' U-centred Gram matrices, when no row is held apart."""
    return {(i, j): core.u_centred(norm, quartics[i, j], traces[i], traces[j], n) for (i, j), norm in norms.items()}


def _outliers(layers: Sequence[Layer]) -> np.ndarray:
    n = layers[0].n
    ratios = np.zeros(n)
    for layer, source in zip(layers, moments.centred_sources(layers), strict=True):
        squares = source.row_squares(threads())
        if squares.max() * 2 * MOST_HELD <= squares.sum():
            continue
        if n < 1000:  # so few rows that an outlier drags the mean far from the others
            squares = _remoteness([layer.values()])
        ratios = np.maximum(ratios, squares / max(np.median(squares), 1e-30 * squares.max()))
    found = np.flatnonzero(ratios > _OUTLYING)
    return np.sort(found[np.argsort(-ratios[found], kind="stable")[: min(MOST_HELD, n // 2)]])


def _remoteness(layers: Sequence[Floats]) -> Floats:
    """Each row's squared distance from the median row, over the median of that, in the layer where this is largest."""
    ratios = []
    for values in layers:
        scaled = np.ldexp(values, -np.frexp(np.abs(values).max())[1])
        scaled -= np.median(scaled[:: max(1, len(scaled) // 16)], axis=0)
        squares = np.einsum("ap,ap->a", scaled, scaled)
        ratios.append(squares / (max(np.median(squares), 1e-30 * squares.max()) or 1.0))
    return np.max(ratios, axis=0)  # type: ignore[no-any-return]
