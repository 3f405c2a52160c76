"""A measure with its checked options."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from layersim._errors import unknown
from layersim._inputs import Layer
from layersim._measures.direct import question_for
from layersim._measures.options import dissimilarity_sides
from layersim._measures.scores import Scores
from layersim._measures.table import Measure, measure_named
from layersim._native import core

if TYPE_CHECKING:
    from layersim._measures.study import Study

_PLAIN = frozenset({str, int, float, bool, type(None)})


class UnknownOption(TypeError, ValueError):
    """A TypeError, as for any unexpected keyword, and a ValueError, as every misspelt name in this library is."""


class Request(NamedTuple):
    measure: Measure
    options: dict[str, Any]  # shared between calls, so never changed
    varied: str | None  # the option that was given a sequence of values
    weighs_by_length: bool  # whether outliers can decide the score, under these options
    finds_ranks: bool
    question: core.Question | None  # for the direct route

    @classmethod
    def of(cls, measure: Measure, given: Mapping[str, Any]) -> "Request":
        options = measure.checked(given)
        varied = next((name for name in ("bandwidth", "sigma") if isinstance(options.get(name), list)), None)
        by_length = measure.weighs_by_length and options.get("kernel", "linear") == "linear"
        return cls(
            measure, options, varied, by_length, "rtol" in options, question_for(measure.name, options, by_length)
        )

    @property
    def needs_samples(self) -> bool:
        return self.measure.needs == "samples" or self.options.get("kernel", "linear") != "linear"

    @property
    def takes_rough_totals(self) -> bool:
        return self.measure.takes_rough_totals and not self.options.get("debiased")

    def question_about(self, layers: Sequence[Layer]) -> core.Question | None:
        """The direct route finds ranks by `rtol` alone, which is not enough for coarsely rounded layers."""
        return None if self.finds_ranks and any(layer.rounded_as for layer in layers) else self.question

    @property
    def precomputed(self) -> list[bool]:
        """For each side, whether it is a precomputed matrix, and not a layer."""
        return [True, True] if self.options.get("kernel") == "precomputed" else dissimilarity_sides(self.options)

    def variants(self) -> list[tuple[str, dict[str, Any]]]:
        """The key and the options of each result that `score` gives."""
        if (name := self.varied) is None:
            return [(self.measure.name, self.options)]
        return [
            (f"{self.measure.name}[{name}={value!r}]", {**self.options, name: value}) for value in self.options[name]
        ]

    def check_rows(self, layers: Sequence[Layer]) -> None:
        debiased = self.options.get("debiased")
        least = 4 if debiased else self.measure.least_rows
        for layer in layers:
            if layer.n < least:
                layer.require_rows(least, f"debiased {self.measure.name}" if debiased else self.measure.name)

    def score(self, study: "Study") -> list[Scores]:
        return study.vetted(self.measure.name, lambda each: self.measure.score(each, **self.options))


def request_for(name: Any, /, **options: Any) -> Request:
    """Checking options takes as long as scoring small layers, so plain ones are checked only once."""
    plain = type(name) is str and _PLAIN.issuperset(map(type, options.values()))
    return _remembered(name, **options) if plain else _checked([name], options)[0]


@functools.lru_cache(maxsize=256, typed=True)
def _remembered(name: str, /, **options: Any) -> Request:
    return _checked([name], options)[0]


def requests_for(names: Any, options: Mapping[str, Any]) -> list[Request]:
    """Each of the measures takes the options that it knows."""
    return _checked(names, options) if isinstance(names, list | tuple) else [request_for(names, **options)]


def _checked(names: Sequence[Any], options: Mapping[str, Any]) -> list[Request]:
    measures = [measure_named(name) for name in names]
    if not measures:
        raise ValueError("measure is empty: it needs at least 1 name")
    known = {name: None for measure in measures for name in measure.options}
    for name in options:
        if name not in known:
            raise UnknownOption(*unknown(f"option of {' or '.join(m.name for m in measures)}", name, known).args)
    return [Request.of(measure, options) for measure in measures]
