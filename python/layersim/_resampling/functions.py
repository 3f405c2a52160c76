"""The public functions."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from layersim._inputs import Cells
from layersim._measures.scorer import Scorer, scorers_for
from layersim._measures.table import measure_named
from layersim._resampling.intervals import Resamples
from layersim._resampling.permutation import Shuffles
from layersim._resampling.results import ConfidenceInterval, PermutationTest
from layersim._resampling.sample import sample_of


def check_resampled(scorers: Sequence[Scorer], *, intervals: bool) -> None:
    """Refuse a measure that has no test, or no interval, under its options."""
    for scorer in scorers:
        name = scorer.measure.name
        if scorer.tolerance:
            raise TypeError("shuffles and resamples are scored exactly, so they take no tolerance")
        if scorer.varied:
            raise TypeError(f"{scorer.varied} must be one number here, not a sequence")
        if not scorer.measure.paired:
            raise ValueError(
                f"{name} does not pair the rows of x and y, so it has no permutation test or interval here"
            )
        if intervals and (reason := scorer.measure.no_interval(scorer.options)):
            raise ValueError(f"bootstrap refuses {name}: {reason}. Use permutation_test, or another measure")


def _scorer(measure: Any, options: Mapping[str, Any], *, intervals: bool) -> Scorer:
    scorers = scorers_for(measure_named(measure).name, options)
    check_resampled(scorers, intervals=intervals)
    return scorers[0]


def permutation_test(
    a: Any,
    b: Any = None,
    /,
    *,
    measure: str = "cka",
    pairs: Cells = "all",
    permutations: int = 999,
    groups: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    outliers: str | None = None,
    seed: int = 0,
    **options: Any,
) -> PermutationTest:
    """Test whether layers are more alike than they would be with the rows of `b` shuffled.

    Each shuffle puts all of b's layers in one new order, and its best score is set against the grid's. The p-values
    therefore allow for picking the best of many cells.

    Parameters
    ----------
    a, b : one layer each, or several as `compare` takes them
        The same samples in their rows. A capture brings its groups and outliers. Without `b`, the layers of `a` are
        tested against each other.
    measure : str
        Any that `compare` takes, except "imd", which no shuffle changes.
    pairs : "all", "matched", "adjacent" or list of (row, column)
        As in `compare`. The fewer cells are tested, the less each is corrected.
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
    >>> test = permutation_test(capture(teacher, batches), capture(student, batches))
    >>> test.best, test.pvalue, test.calibrated
    """
    scorer = _scorer(measure, options, intervals=False)
    sample = sample_of([scorer], a, b, options, pairs=pairs, outliers=outliers, groups=groups, strata=strata)
    scorer = sample.grouped(scorer, options)
    return Shuffles(sample, permutations, seed).test(scorer, sample.scored(scorer))


def bootstrap(
    a: Any,
    b: Any = None,
    /,
    *,
    measure: str = "cka",
    pairs: Cells = "all",
    confidence: float = 0.95,
    groups: ArrayLike | None = None,
    outliers: str | None = None,
    seed: int = 0,
    **options: Any,
) -> Any:
    """A confidence interval for each score's expectation over fresh samples of this size.

    Rows drawn with replacement would inflate CKA and be their own neighbours, so each resample leaves blocks of rows
    out instead. The interval shows sampling noise only: a biased score's chance level is inside it, not removed.

    Parameters
    ----------
    a, b : one layer each, or several as `compare` takes them
        The same samples in their rows. A capture brings its groups and outliers. Without `b`, `a` is compared with
        itself.
    measure : str
        One whose intervals cover as they should in simulation. The others are refused, with the reason.
    pairs : "all", "matched", "adjacent" or list of (row, column)
        As in `compare`.
    confidence : float
        From 0.5 to 0.999. It holds for each cell alone.
    groups : array-like, optional
        A label for each row, such as its text or run. There must be at least 10 groups, of any sizes.
    outliers : {"drop", "keep"}, optional
        As in `compare`.
    seed : int
    **options
        Those of the measure.

    Returns
    -------
    ConfidenceInterval if each side is one layer, and otherwise GridInterval

    Examples
    --------
    >>> interval = bootstrap(x, y, debiased=True)
    >>> interval.low, interval.high
    >>> bootstrap(before, after, pairs="matched").plot()
    """
    scorer = _scorer(measure, options, intervals=True)
    return unvetted_bootstrap(a, b, scorer, confidence, groups, seed, options, outliers, pairs)


def unvetted_bootstrap(
    a: Any,
    b: Any,
    scorer: Scorer,
    confidence: float,
    groups: ArrayLike | None,
    seed: int,
    options: Mapping[str, Any],
    outliers: str | None = None,
    pairs: Cells = "all",
) -> Any:
    """`bootstrap` for any measure, whatever its coverage."""
    sample = sample_of([scorer], a, b, options, pairs=pairs, outliers=outliers, groups=groups)
    found = Resamples(sample, confidence, seed).intervals(scorer, sample.scored(scorer))
    if not sample.is_pair:
        return found
    return ConfidenceInterval(found.measure, found.grid[0, 0], found.low[0, 0], found.high[0, 0], found.confidence)
