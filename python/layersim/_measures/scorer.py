"""A measure with its checked options."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from layersim._errors import unknown
from layersim._inputs import Layer
from layersim._measures.options import Tolerance, check_tolerance, dissimilarity_sides
from layersim._measures.prediction import RowLabels
from layersim._measures.table import Measure, measure_named
from layersim._native import core

_LEAST_DEBIASED_ROWS = 4
_PLAIN = frozenset({str, int, float, bool, type(None)})


class UnknownOption(TypeError, ValueError):
    """A TypeError, as for any unexpected keyword, and a ValueError, as every misspelt name in this library is."""


class Scorer(NamedTuple):
    measure: Measure
    options: dict[str, Any]  # shared between calls, so never changed
    varied: str | None  # the option that was given a sequence of values
    variants: list[tuple[str, dict[str, Any]]]  # the key and the options of each result
    query: core.Query
    needs: str  # the rows' "angles", "norms" of moments, their "blocks", or all the "samples"
    weighs_by_length: bool  # whether outliers can decide the score, under these options
    precomputed: list[bool]  # for each side, whether it is a precomputed matrix, and not a layer
    matrix_kind: str  # what such a matrix is, if there is one
    tolerance: Tolerance | None

    @classmethod
    def of(cls, measure: Measure, given: Mapping[str, Any]) -> Scorer:
        options = measure.checked(given)
        varied = next((name for name in ("bandwidth", "sigma") if isinstance(options.get(name), list)), None)
        tolerance = check_tolerance(given.get("tolerance"), given.get("seed", 0))
        if tolerance and measure.own_tolerance:
            raise ValueError(f"{measure.name} is an estimate with an accuracy of its own, so it takes no tolerance")
        labels = options | tolerance._asdict() if tolerance else options
        variants = [(measure.name, labels)]
        if varied:
            variants = [(f"{measure.name}[{varied}={each!r}]", {**labels, varied: each}) for each in options[varied]]
        by_length = measure.weighs_by_length and options.get("kernel", "linear") == "linear"
        inflates = measure.inflates and not options.get("debiased")
        query = measure.ask(**options).with_caveats(measure.has_chance, inflates, by_length)
        query = query.within(*tolerance) if tolerance else query
        of_kernels = options.get("kernel") == "precomputed"
        sides = [True, True] if of_kernels else dissimilarity_sides(options)
        kind = "kernel" if of_kernels else "dissimilarity matrix" if any(sides) else ""
        return cls(measure, options, varied, variants, query, query.needs, by_length, sides, kind, tolerance)

    @property
    def needs_samples(self) -> bool:
        return self.needs == "samples"

    @property
    def takes_quick_totals(self) -> bool:
        is_finer = self.tolerance is not None and self.tolerance.tolerance < self.measure.promise(in_double=False)
        return self.measure.takes_quick_totals and not self.options.get("debiased") and not is_finer

    def for_rows(self, kept: Any) -> Scorer:
        """The same once only the rows with these marks are left, or all if there are none."""
        given = self.variants[0][1]
        if kept is None or not (labels := {k: v.among(kept) for k, v in given.items() if isinstance(v, RowLabels)}):
            return self
        return Scorer.of(self.measure, given | labels)

    def check_rows(self, layers: Sequence[Layer]) -> None:
        debiased = self.options.get("debiased")
        least = _LEAST_DEBIASED_ROWS if debiased else self.measure.least_rows
        for layer in layers:
            if layer.n < least:
                layer.require_rows(least, f"debiased {self.measure.name}" if debiased else self.measure.name)
            if "k" in self.options:
                layer.require_neighbors(self.options["k"])


def scorer_for(name: Any, /, **options: Any) -> Scorer:
    """Checking options takes as long as scoring small layers, so plain ones are checked only once."""
    plain = type(name) is str and _PLAIN.issuperset(map(type, options.values()))
    return _remembered(name, **options) if plain else _checked([name], options)[0]


@functools.lru_cache(maxsize=256, typed=True)
def _remembered(name: str, /, **options: Any) -> Scorer:
    return _checked([name], options)[0]


def scorers_for(names: Any, options: Mapping[str, Any]) -> list[Scorer]:
    """Each of the measures takes the options that it knows."""
    return _checked(names, options) if isinstance(names, list | tuple) else [scorer_for(names, **options)]


def _checked(names: Sequence[Any], options: Mapping[str, Any]) -> list[Scorer]:
    measures = [measure_named(name) for name in names]
    if not measures:
        raise ValueError("measure is empty: it needs at least 1 name")
    known = {name: None for measure in measures for name in (*measure.options, *Tolerance._fields)}
    for name in options:
        if name not in known:
            raise UnknownOption(*unknown(f"option of {' or '.join(m.name for m in measures)}", name, known).args)
    return [Scorer.of(measure, options) for measure in measures]
