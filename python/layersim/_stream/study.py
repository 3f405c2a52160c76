"""Serves the measures from a stream's totals, where arrays would be read."""

from collections.abc import Sequence

import numpy as np

from layersim._inputs import Layer
from layersim._measures.study import Study
from layersim._routes import linear
from layersim._routes.centring import Alignment
from layersim._routes.moments import Moments, inner
from layersim._routes.summary import Summary
from layersim._types import Pair


def placeholder(title: str, n: int, width: int, narrow: bool) -> Layer:
    """A layer with the stream's shape, and no values."""
    return Layer(np.broadcast_to(np.zeros((), np.float32 if narrow else np.float64), (n, width)), title)


class StreamStudy(Study):
    rereadable = False

    def __init__(self, layers: Sequence[Layer], pairs: Sequence[Pair], totals: Summary | Moments) -> None:
        super().__init__(layers, pairs)
        self._totals = totals

    def moments(self) -> Moments:
        if "moments" not in self.cache:
            self.cache["moments"] = self._totals.whole() if isinstance(self._totals, Summary) else self._totals
        return super().moments()

    def linear(self, debiased: bool, sensitivity: float = 1.0) -> Alignment:
        biased = linear.from_moments(self.moments())
        if not debiased:
            return biased
        assert isinstance(self._totals, Summary)
        # There is no second pass to fall back on, so only what is left beyond doubt counts.
        found, doubtful = linear.from_summary(self._totals, 5e-6)
        products = {
            (i, j): 0.0 if i in doubtful or j in doubtful else value for (i, j), value in found.products.items()
        }
        return found._replace(products=products, effective_rows=biased.effective_rows)

    def inner_products(self) -> dict[Pair, float]:
        found = self.moments()
        # A mean may be far larger than the spread that set the units.
        means = [np.ldexp(margin.shift + margin.offset, margin.exponents - margin.exponent) for margin in found.margins]
        tops = [
            int(np.frexp(max(np.abs(mean).max(), margin.trace**0.5))[1])
            for mean, margin in zip(means, found.margins, strict=True)
        ]
        means = [np.ldexp(mean, -top) for mean, top in zip(means, tops, strict=True)]
        return {
            (i, j): float(np.ldexp(found.blocks[i, j].trace(), -tops[i] - tops[j]))
            + found.n * inner(means[i], means[j])
            for i, j in self.blocks
        }

    def effective_dimensions(self) -> list[float]:
        self.moments()
        return super().effective_dimensions()
