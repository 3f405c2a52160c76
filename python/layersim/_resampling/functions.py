"""The public functions and their results."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from layersim._compare import score_pair
from layersim._config import config
from layersim._inputs import Layer, Undefined
from layersim._measures import options as checks
from layersim._measures.scorer import Scorer, scorers_for
from layersim._measures.table import measure_named
from layersim._progress import progress
from layersim._resampling import jackknife
from layersim._resampling.groups import Shuffler, number_labels
from layersim._resampling.sample import sample_of
from layersim._resampling.scores import resampled, shuffled
from layersim._types import Floats

_FEWEST_GROUPS = 10
# A shuffle whose score is this close to the observed one, relative to the largest, ties with it.
_TIE = 1e-10


@dataclasses.dataclass(frozen=True, eq=False)
class PermutationTest:
    """The result of `permutation_test`.

    Attributes
    ----------
    measure : str
    score : float
        Of the rows as given.
    pvalue : float
        The share of all orders tried, the given one included, that scored at least as high.
    null : ndarray
        The score of each shuffle.
    """

    measure: str
    score: float
    pvalue: float
    null: Floats

    def __repr__(self) -> str:
        null = f"<{len(self.null)} shuffles, mean {self.null.mean():.4g}, standard deviation {self.null.std():.2g}>"
        return f"PermutationTest({self.measure}, score={self.score:.4g}, pvalue={self.pvalue:.3g}, null={null})"


@dataclasses.dataclass(frozen=True)
class ConfidenceInterval:
    """The result of `bootstrap`.

    Attributes
    ----------
    measure : str
    score : float
    low, high : float
        The bounds on the score's expectation over fresh samples of the same size.
    confidence : float
    """

    measure: str
    score: float
    low: float
    high: float
    confidence: float

    def __repr__(self) -> str:
        # Enough digits to tell the ends from each other.
        size, width = max(abs(self.low), abs(self.high)), self.high - self.low
        digits = max(3, math.ceil(math.log10(size / width)) + 2) if width > 0 else 4
        figures = ", ".join(f"{name}={getattr(self, name):.{digits}g}" for name in ("score", "low", "high"))
        return f"ConfidenceInterval({self.measure}, {figures}, confidence={self.confidence:g})"


def _scorer(measure: Any, options: Mapping[str, Any]) -> Scorer:
    (scorer,) = scorers_for(measure_named(measure).name, options)
    if scorer.tolerance:
        raise TypeError("shuffles and resamples are scored exactly, so they take no tolerance")
    if scorer.varied:
        raise TypeError(f"{scorer.varied} must be one number here, not a sequence")
    if not scorer.measure.paired:
        raise ValueError(
            f"{scorer.measure.name} does not pair the rows of x and y, so it has no permutation test or interval here"
        )
    return scorer


def _score(scorer: Scorer, layers: list[Layer]) -> float:
    return float(score_pair(scorer, layers[0], layers[1], advise=False))


def permutation_test(
    x: Any,
    y: Any,
    /,
    *,
    measure: str = "cka",
    permutations: int = 999,
    groups: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    outliers: str | None = None,
    seed: int = 0,
    **options: Any,
) -> PermutationTest:
    """Test whether two layers are more alike than they would be with the rows of `y` shuffled.

    Parameters
    ----------
    x, y : array-like, or a capture of one layer
        The same samples in their rows. A capture, such as ``saved.select("h.3")``, brings its groups and outliers.
    measure : str
        Any that `compare` takes, except "imd", which no shuffle changes.
    permutations : int
        The number of shuffles. The smallest possible p-value is 1 / (permutations + 1).
    groups : array-like, optional
        A label for each row, such as its text or run. Whole groups swap places with others of the same size, and keep
        the order of their rows.
    strata : array-like, optional
        A label for each row, such as its class. Rows, or groups, move only within their stratum.
    outliers : {"drop", "keep"}, optional
        As in `compare`.
    seed : int
    **options
        Those of the measure.

    Returns
    -------
    PermutationTest

    Examples
    --------
    >>> permutation_test(x, y, groups=text_of_token).pvalue
    """
    scorer = _scorer(measure, options)
    count = checks.integer("permutations", permutations, 1, 10**9)
    rng = np.random.default_rng(checks.integer("seed", seed, 0))
    layers, groups, strata = sample_of(scorer, x, y, options, outliers, groups, strata)
    shuffler = Shuffler(layers[0].n, groups, strata)
    score = _score(scorer, layers)

    orders = progress(shuffler.orders(count, rng), total=count + 1, description="shuffles")
    # Rounding must not decide between scores that tie, as those of discrete data do.
    with config(precision="double", progress=False):
        scores = np.fromiter(shuffled(scorer, layers, orders, count), np.float64, count + 1)
    alike = -scores if scorer.measure.lower_is_alike else scores
    reached = np.count_nonzero(alike >= alike[0] - _TIE * np.abs(scores).max())
    return PermutationTest(scorer.measure.name, score, int(reached) / (count + 1), scores[1:])


def bootstrap(
    x: Any,
    y: Any,
    /,
    *,
    measure: str = "cka",
    confidence: float = 0.95,
    groups: ArrayLike | None = None,
    outliers: str | None = None,
    seed: int = 0,
    **options: Any,
) -> ConfidenceInterval:
    """A confidence interval for the score's expectation over fresh samples of this size.

    Rows drawn with replacement would inflate CKA and be their own neighbours, so each resample leaves blocks of rows
    out instead. The interval shows sampling noise only: a biased score's chance level is inside it, not removed.

    Parameters
    ----------
    x, y : array-like, or a capture of one layer
        The same samples in their rows. A capture, such as ``saved.select("h.3")``, brings its groups and outliers.
    measure : str
        One whose intervals cover as they should in simulation. The others are refused, with the reason.
    confidence : float
        From 0.5 to 0.999.
    groups : array-like, optional
        A label for each row, such as its text or run. There must be at least 10 groups, of any sizes.
    outliers : {"drop", "keep"}, optional
        As in `compare`.
    seed : int
    **options
        Those of the measure.

    Returns
    -------
    ConfidenceInterval

    Examples
    --------
    >>> interval = bootstrap(x, y, debiased=True)
    >>> interval.low, interval.high
    """
    scorer = _scorer(measure, options)
    if reason := scorer.measure.no_interval(scorer.options):
        raise ValueError(f"bootstrap refuses {scorer.measure.name}: {reason}. Use permutation_test, or another measure")
    return unvetted_bootstrap(x, y, scorer, confidence, groups, seed, options, outliers)


def unvetted_bootstrap(
    x: Any,
    y: Any,
    scorer: Scorer,
    confidence: float,
    groups: ArrayLike | None,
    seed: int,
    options: Mapping[str, Any],
    outliers: str | None = None,
) -> ConfidenceInterval:
    """`bootstrap` for any measure, whatever its coverage."""
    if not 0.5 <= checks.real("confidence", confidence) <= 0.999:
        raise ValueError(f"confidence must be from 0.5 to 0.999, not {confidence}")
    rng = np.random.default_rng(checks.integer("seed", seed, 0))
    layers, groups, _ = sample_of(scorer, x, y, options, outliers, groups)
    group = number_labels(groups, "groups", layers[0].n)
    if (count := int(group.max(initial=-1)) + 1) < _FEWEST_GROUPS:
        raise ValueError(
            f"bootstrap needs at least {_FEWEST_GROUPS} {'rows' if groups is None else 'groups'}, but there are {count}"
        )
    score = _score(scorer, layers)

    blocks = jackknife.Blocks(group, rng)
    # Resamples differ from each other by less than the faster arithmetics round.
    with config(precision="double"):
        try:
            below, above = jackknife.margins(blocks, resampled(scorer, layers, blocks), confidence)
        except Undefined as error:
            raise ValueError(f"the score rests on too few rows for an interval: without them, {error}") from None
    least, most = scorer.measure.bounds
    if scorer.options.get("debiased") or scorer.options.get("kernel") == "precomputed":
        least = -(most or math.inf)
    low, high = max(score - below, least), min(score + above, most or math.inf)
    return ConfidenceInterval(scorer.measure.name, score, low, high, float(confidence))
