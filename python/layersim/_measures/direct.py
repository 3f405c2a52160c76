"""The direct route: small work, scored in one call of the core. cpp/direct/study.hpp says what it declines.

Each function gives None for work that is left to the general routes. That is all of it under a `memory` setting, since
only they plan their buffers.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from layersim._config import settings
from layersim._inputs import Layer
from layersim._measures import advice
from layersim._measures.scores import FirstOutliers, Scores
from layersim._native import core
from layersim._routes.precision import RESOLUTION
from layersim._types import Floats, Pair

if TYPE_CHECKING:
    from layersim._routes.moments import Moments

# The options that a question has no field for, or takes only some values of.
_SERVED: dict[str, tuple[object, ...]] = {
    "kernel": ("linear", "rbf"),
    "sigma": (),
    "ridge": (0.0,),
    "metric": ("euclidean", "cosine", "correlation"),
}
_FIELDS = ("debiased", "bandwidth", "rtol", "variance", "components", "k", "metric", "method")


class Answer(NamedTuple):
    """Each list is by pair or by layer, and is empty if the measure has no such figure."""

    values: list[float]
    chance: list[float]
    linear_chance: list[float]
    effective_rows: list[float]
    ranks: list[int]
    outliers: list[list[int]]
    n: int
    misleads: bool

    def advise(self, titles: Sequence[str], pairs: Sequence[Pair], measure: str, *, screened: bool = False) -> None:
        """Warn if it would mislead."""
        if self.misleads:
            figures = Scores(
                chance={pair: level for pair, level in zip(pairs, self.chance, strict=False) if not math.isnan(level)},
                linear_chance=dict(zip(pairs, self.linear_chance, strict=False)),
                effective_rows=dict(enumerate(self.effective_rows)),
                outliers={i: FirstOutliers(rows) for i, rows in enumerate(self.outliers) if rows},
            )
            advice.warn_of(titles, self.n, measure, figures, screened=screened)


def question_for(measure: str, options: Mapping[str, Any], weighs_by_length: bool) -> core.Question | None:
    if measure not in core.small_measures or isinstance(options.get("bandwidth"), list):
        return None
    if options.get("rtol", RESOLUTION) < RESOLUTION:
        return None
    if any(name in options and options[name] not in values for name, values in _SERVED.items()):
        return None
    fields = {name: options[name] for name in _FIELDS if name in options}
    return core.Question(measure, weighs_by_length=weighs_by_length, **fields)


def of_pair(question: core.Question | None, arrays: tuple[Any, ...]) -> float | Answer | None:
    """Of two plain arrays, and then any gradients. It gives a bare value if that does not mislead."""
    threads, precision, memory, _ = settings()
    if question is None or memory:
        return None
    found = core.direct_scores(question, arrays, None, precision == "double", threads)
    return Answer(*found) if isinstance(found, tuple) else found


def of_layers(question: core.Question | None, layers: Sequence[Layer], pairs: Sequence[Pair]) -> Answer | None:
    threads, precision, memory, _ = settings()
    if question is None or memory:
        return None
    readable = [layer.readable() for layer in layers]
    if layers[0].gradient:
        readable += [layer.gradient and layer.gradient.readable() for layer in layers]
    found = core.direct_scores(question, tuple(readable), pairs, precision == "double", threads)
    return Answer(*found) if isinstance(found, tuple) else None


def of_totals(
    question: core.Question | None, totals: "Moments", pairs: Sequence[Pair], double: bool, most_condition: float
) -> Answer | None:
    """Of a stream, in which no basis may have a condition number above the given one."""
    threads, _, memory, _ = settings()
    if question is None or memory:
        return None
    blocks = [totals.blocks[pair] for pair in sorted(totals.blocks)]
    layers = [(margin.exponent, totals.quartics[i, i]) for i, margin in enumerate(totals.margins)]
    found = core.direct_totals(question, blocks, layers, pairs, totals.n, double, most_condition, threads)
    return found and Answer(*found)


def of_inbox(
    question: core.Question | None, inbox: core.Inbox, pairs: Sequence[Pair], rough: bool, most_condition: float
) -> Answer | None:
    """Of a stream whose few rows all wait. It gives the bits that `of_totals` would, once they were drained."""
    threads, precision, memory, _ = settings()
    if question is None or memory:
        return None
    found = core.direct_inbox(question, inbox, pairs, rough, precision == "double", most_condition, threads)
    return found and Answer(*found)


def analysis(question: core.Question | None, layers: Sequence[Layer]) -> tuple[Any, ...] | None:
    """For CCA or SVCCA: an answer, the correlations, the cosines, the bases' weights and the margins, as tuples."""
    threads, precision, memory, _ = settings()
    if question is None or memory:
        return None
    return core.direct_cca(question, (layers[0].readable(), layers[1].readable()), precision == "double", threads)


def covariance(arrays: tuple[Any, ...], ddof: int) -> Floats | None:
    threads, _, memory, _ = settings()
    return None if memory else core.direct_covariance(arrays, ddof, threads)


def gram(array: Any, bandwidth: float, center: bool) -> Floats | None:
    """A bandwidth of 0 stands for the linear kernel."""
    threads, _, memory, _ = settings()
    return None if memory else core.direct_gram(array, bandwidth, center, threads)
