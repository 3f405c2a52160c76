"""The RBF kernel exp(−rate · d²), whose rate depends on the median distance.

When products are dear, one pass serves for both. It finds the median while it sums the kernel, and the first terms of
its series in the rate, at an estimate of the rate. The series then moves the sums to the true rate.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from layersim._inputs import Layer, Undefined
from layersim._routes import centring, median, precision
from layersim._routes.centring import Alignment, Centred
from layersim._routes.grams import RELIABLE, Grams, Kernel, TooCoarse, Watch, framed, shuffled
from layersim._routes.median import Median
from layersim._types import Floats, Pair

_MOST_TERMS = 6
_LARGEST_RATE = 1e280


class Width(NamedTuple):
    """Either σ itself, or σ over the median distance."""

    value: float
    relative: bool

    def rate(self, median_square: float, exponent: int) -> float:
        """1 / 2σ², in the layer's units."""
        log_sigma = math.log2(self.value) + (math.log2(median_square) / 2 if self.relative else -exponent)
        if abs(log_sigma) > 400:
            return _LARGEST_RATE if log_sigma < 0 else 1 / _LARGEST_RATE
        return 0.5 / (self.value**2 * median_square if self.relative else math.ldexp(self.value, -exponent) ** 2)


def distance_ladder(layers: Sequence[Layer]) -> list[str]:
    """Few features put many samples close together, and make float64 cheap."""
    small = max(layer.width for layer in layers) <= 16 or layers[0].n < 64
    return ["float64"] if small or precision.needs_double(layers) else ["float32", "float64"]


def alignments(
    layers: Sequence[Layer], blocks: Sequence[Pair], widths: Sequence[Width], debiased: bool
) -> list[Alignment]:
    """One for each width."""
    widest = 0 if any(layer.distributed for layer in layers) else max(layer.width for layer in layers)
    sources = [framed(shuffled(layer, widest)[0], "euclidean") for layer in layers]
    tolerance = precision.tolerance(precision.needs_double(layers))
    for arithmetic in distance_ladder(layers):
        grams = Grams(sources, arithmetic, distances=True, revisited=True, divisible=len(blocks) > 3)
        try:
            return _Job(grams, layers, blocks, widths, debiased, tolerance).run()
        except TooCoarse:
            continue
    raise AssertionError("float64 is never too coarse")


def rates(grams: Grams, layers: Sequence[Layer], widths: Sequence[Width], medians: Sequence[float]) -> list[float]:
    """For each width and, within that, each layer."""
    for i, layer in enumerate(layers):
        if widths[0].relative and medians[i] == 0 and grams.squares(i).any():
            raise Undefined(
                layer,
                "has a median distance of zero, since most of its rows are identical, so bandwidth sets no scale: "
                "pass sigma instead, or drop the repeated rows",
            )
    return [width.rate(medians[i] or 1.0, grams.exponents[i]) for width in widths for i in range(len(layers))]


class _Job:
    def __init__(
        self,
        grams: Grams,
        layers: Sequence[Layer],
        blocks: Sequence[Pair],
        widths: Sequence[Width],
        debiased: bool,
        tolerance: float,
    ) -> None:
        self.grams, self.layers, self.blocks, self.widths = grams, layers, blocks, widths
        self.debiased, self.tolerance = debiased, tolerance
        self.count = len(layers)
        # U-centring can leave far less of a kernel than its entries, whose errors must then be smaller too.
        self.reliable = max(RELIABLE[grams.arithmetic], 2.0**-8) if debiased else 0.0
        self.pairs = [(w * self.count + i, w * self.count + j) for w in range(len(widths)) for i, j in blocks]
        self.medians: list[Median] = median.start(grams)

    def run(self) -> list[Alignment]:
        if self.widths[0].relative:
            if (terms := self._terms_needed()) and (found := self._in_one_pass(terms)):
                return found
            squares = median.finish(self.grams, self.medians)
        else:
            squares = [1.0] * self.count
        exact_rates = rates(self.grams, self.layers, self.widths, squares)

        while True:
            kernels = self._kernels(exact_rates, 1)
            watches = [Watch(slack, reliable=self.reliable) for slack in self._slacks(exact_rates)]
            centred, vanishing = centring.centre(
                self.grams, kernels, self.pairs, self.debiased, self.tolerance, watches
            )
            if self._floors_held(kernels, centred):
                break
        self._check_arithmetic(kernels, centred)
        products = {(a, b): 0.0 if vanishing[a] or vanishing[b] else centred.product(a, b) for a, b in self.pairs}
        return self._split(products, [centred.trace(line) for line in range(len(kernels))], kernels, exact_rates)

    def _terms_needed(self) -> int:
        """How many terms of the series the brackets call for, or 0 if a separate pass for the medians is cheaper."""
        if any(m.value is not None or m.watch.low == 0 or m.watch.thinning > 1 for m in self.medians):
            return 0
        spread = max(m.watch.high / m.watch.low - 1 for m in self.medians)
        terms = next((t for t in range(2, _MOST_TERMS + 1) if self._converges(spread / 5, t)), 0)
        cycles = len(self.widths) * (terms - 1) * (0.4 * self.count + 0.1 * terms * len(self.blocks))
        return terms if cycles < self.grams.cycles_per_pass + self.count else 0

    def _converges(self, change: float, terms: int) -> bool:
        # Entries that matter have rate · (d² − floor) under about 8.
        return (8 * abs(change)) ** terms / math.factorial(terms) <= self.tolerance / 10

    def _in_one_pass(self, terms: int) -> list[Alignment] | None:
        guesses = rates(self.grams, self.layers, self.widths, [m.estimate for m in self.medians])
        kernels = self._kernels(guesses, terms)
        orders = [(m, k) for m in range(terms) for k in range(terms - m)]
        lines = [(a * terms + m, b * terms + k) for a, b in self.pairs for m, k in orders if a != b or m <= k]
        watches = [
            m.watch._replace(slack=min(m.watch.slack, s), reliable=self.reliable)
            for m, s in zip(self.medians, self._slacks(guesses), strict=True)
        ]
        centred = Centred(self.grams.sums(kernels, lines, watches), kernels, lines, self.debiased)

        for search, watch, census in zip(self.medians, watches, centred.sums.censuses, strict=True):
            search.learn(census, watch)
        if not self._floors_held(kernels, centred) or not all(m.value for m in self.medians):
            return None
        exact_rates = rates(self.grams, self.layers, self.widths, [m.value or 0.0 for m in self.medians])
        changes = [exact / guess - 1 for exact, guess in zip(exact_rates, guesses, strict=True)]
        if not self._converges(max(changes, key=abs), terms) or any(
            centred.cancels(line, self.tolerance) or centred.product(line, line) <= 1e3 * centred.rounding(line)
            for line in centring.first_lines(kernels)
        ):
            return None
        self._check_arithmetic(kernels, centred)

        series = [[(-change) ** m / math.factorial(m) for m in range(terms)] for change in changes]
        products = {
            (a, b): sum(series[a][m] * series[b][k] * centred.product(a * terms + m, b * terms + k) for m, k in orders)
            for a, b in self.pairs
        }
        traces = [sum(c * centred.trace(a * terms + m) for m, c in enumerate(each)) for a, each in enumerate(series)]
        return self._split(products, traces, kernels, exact_rates)

    def _kernels(self, all_rates: Sequence[float], terms: int) -> list[Kernel]:
        kernels = []
        for index, rate in enumerate(all_rates):
            sample = self.medians[index % self.count]
            # Without its diagonal a kernel may be scaled, and must be: at small widths it would underflow.
            floor = sample.least if self.debiased else 0.0
            z: Floats = np.minimum(rate * (sample.typical - floor), 1e3) if len(sample.typical) else np.zeros(1)
            term, offsets = np.exp(-np.maximum(z, 0, out=z)), []
            for _ in range(terms):
                offsets.append(float(term.sum()) / len(z))
                term *= z
            offsets[0] = (offsets[0] + 1) - 1  # so that subtracting it from 1 is exact
            kernels.append(Kernel("gaussian", index % self.count, rate=rate, floor=floor, offsets=offsets))
        return kernels

    def _slacks(self, all_rates: Sequence[float]) -> list[float]:
        return [min(1 / max(all_rates[i :: self.count]), self.medians[i].estimate) for i in range(self.count)]

    def _floors_held(self, kernels: Sequence[Kernel], centred: Centred) -> bool:
        """Whether each floor, from the sample, was near enough to the least distance. Records the true ones."""
        for search, census in zip(self.medians, centred.sums.censuses, strict=True):
            search.least = census.least
        return all(abs(k.rate * (k.floor - self.medians[k.layer].least)) < 4 for k in kernels if self.debiased)

    def _check_arithmetic(self, kernels: Sequence[Kernel], centred: Centred) -> None:
        """The error of one float32 entry, magnified in the exponent, must be small beside the kernel's norm."""
        if self.grams.arithmetic == "float64":
            return
        for line, kernel in zip(centring.first_lines(kernels), kernels, strict=True):
            least = self.medians[kernel.layer].least
            peak = math.exp(-min(700.0, kernel.rate * (least - kernel.floor)))
            longest = float(self.grams.squares(kernel.layer).max())
            exponent = min(32 * (1 + kernel.rate * least), 2 * kernel.rate * longest)
            if (peak * exponent * 3e-7) ** 2 > (self.tolerance / 4) ** 2 * centred.product(line, line):
                raise TooCoarse

    def _split(
        self,
        products: dict[Pair, float],
        traces: Sequence[float],
        kernels: Sequence[Kernel],
        exact_rates: Sequence[float],
    ) -> list[Alignment]:
        layers = range(self.count)
        return [
            Alignment(
                {(i, j): products[first + i, first + j] for i, j in self.blocks},
                {i: traces[first + i] for i in layers},
                {i: -exact_rates[first + i] * kernels[first + i].floor / math.log(2) for i in layers},
                {},
            )
            for first in range(0, len(kernels), self.count)
        ]
