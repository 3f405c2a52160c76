"""A measure with its checked options."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from layersim._errors import unknown
from layersim._inputs import Layer
from layersim._measures.study import Scores, Study
from layersim._measures.table import Measure, measure_named


class UnknownOption(TypeError, ValueError):
    """A TypeError, as for any unexpected keyword, and a ValueError, as every misspelt name in this library is."""


class Request(NamedTuple):
    measure: Measure
    options: dict[str, Any]

    @property
    def needs_samples(self) -> bool:
        return self.measure.needs == "samples" or self.options.get("kernel", "linear") != "linear"

    @property
    def varied(self) -> str | None:
        """The option that was given a sequence of values, if any."""
        return next((name for name in ("bandwidth", "sigma") if isinstance(self.options.get(name), list)), None)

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
        name = f"debiased {self.measure.name}" if debiased else self.measure.name
        for layer in layers:
            layer.require_rows(least, name)

    def score(self, study: Study) -> list[Scores]:
        return study.vetted(self.measure.name, lambda each: self.measure.score(each, **self.options))


def requests_for(names: Any, options: Mapping[str, Any]) -> list[Request]:
    """Each of the measures takes the options that it knows."""
    measures = [measure_named(name) for name in (names if isinstance(names, list | tuple) else [names])]
    if not measures:
        raise ValueError("measure is empty: it needs at least 1 name")
    known = {name: None for measure in measures for name in measure.options}
    for name in options:
        if name not in known:
            raise UnknownOption(*unknown(f"option of {' or '.join(m.name for m in measures)}", name, known).args)
    return [Request(measure, measure.checked(options)) for measure in measures]
