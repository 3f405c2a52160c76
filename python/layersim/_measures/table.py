"""The table of measures. `compare`, `Stream`, `verify` and the command line know no measure but through it."""

import functools
import importlib
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from layersim._errors import unknown
from layersim._measures import options
from layersim._measures.scores import Scores


class Measure(NamedTuple):
    name: str
    summary: str
    function: str  # its module and name here. Small work never needs it, so it is imported on first use.
    needs: Literal["norms", "blocks", "samples"]  # with the default options: norms of moments, moments, or all rows
    options: Mapping[str, Any] = {}  # with their defaults
    check: Callable[..., dict[str, Any]] = dict  # gives the options in a plain form, or raises
    bounds: tuple[float, float | None] = (0.0, 1.0)
    in_reference: str = ""  # its name in layersim.reference, and the attribute to read, if that is not its own
    least_rows: int = 2
    paired: bool = True  # whether the layers' rows correspond
    pairs_columns: bool = False  # whether their columns do too
    symmetric: bool = True  # whether swapping the layers leaves the score, given the same options for both
    own_score: float | None = 1.0  # of any layer with itself, unless there is a ridge
    reduces_first: bool = True  # whether the first layer has a rank, if the second has
    inflates: bool = True  # whether to warn that many features raise the scores of unrelated layers
    weighs_by_length: bool = False  # whether to warn that a few long rows decide the score
    double_tolerance: float = 1e-10

    @property
    def streams(self) -> bool:
        return self.needs != "samples"

    @property
    def score(self) -> Callable[..., list[Scores]]:
        """Of a study and checked options. It gives one result for each bandwidth, and otherwise just one."""
        return _imported(self.function)

    def checked(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Its own options among those given, with the defaults filled in."""
        return self.check(**{name: given.get(name, default) for name, default in self.options.items()})

    def reference(self, x: Any, y: Any, **given: Any) -> Any:
        from layersim import reference

        name, _, attribute = (self.in_reference or self.name).partition(".")
        gradients = [given.pop(key) for key in GRADIENTS if key in given]
        result = getattr(reference, name)(x, y, *gradients, **given)
        return getattr(result, attribute) if attribute else result


@functools.cache
def _imported(function: str) -> Callable[..., list[Scores]]:
    module, _, name = function.partition(".")
    return getattr(importlib.import_module(f"layersim._measures.{module}"), name)  # type: ignore[no-any-return]


GRADIENTS = ("grad_x", "grad_y")
_KERNEL = {"kernel": "linear", "debiased": False, "bandwidth": None, "sigma": None}
_RTOL = {"rtol": 1e-6}
_CCA = {"ridge": 0.0, **_RTOL}
_SVCCA = {"variance": 0.99, "components": None, **_RTOL}
_Canonical = functools.partial(Measure, needs="blocks", double_tolerance=1e-8)


# fmt: off
MEASURES: dict[str, Measure] = {measure.name: measure for measure in (
    Measure("cka", "centred kernel alignment", "alignment.cka", "norms", _KERNEL, options.check_cka,
            weighs_by_length=True),
    Measure("hsic", "Hilbert–Schmidt independence criterion", "alignment.hsic", "norms", _KERNEL, options.check_cka,
            bounds=(0.0, None), own_score=None, weighs_by_length=True),
    Measure("cosine", "cosine between the uncentred layers", "cosine.cosine", "norms", bounds=(-1.0, 1.0),
            pairs_columns=True, inflates=False),
    _Canonical("cca", "mean canonical correlation", "canonical.mean",
               options=_CCA, check=options.check_cca, in_reference="cca.mean"),
    _Canonical("cca_r2", "mean squared canonical correlation", "canonical.mean_square",
               options=_CCA, check=options.check_cca, in_reference="cca.r2"),
    _Canonical("svcca", "mean canonical correlation of the leading principal components", "canonical.mean",
               options=_SVCCA, check=options.check_svcca, in_reference="svcca.mean", weighs_by_length=True),
    _Canonical("svcca_r2", "mean squared canonical correlation of the leading principal components",
               "canonical.mean_square", options=_SVCCA, check=options.check_svcca, in_reference="svcca.r2",
               weighs_by_length=True),
    _Canonical("pwcca", "projection-weighted mean canonical correlation", "canonical.pwcca",
               options=_RTOL, check=options.check_rtol, symmetric=False),
    _Canonical("regression_r2", "share of the first layer's variance that the second explains",
               "canonical.regression_r2", options=_RTOL, check=options.check_rtol, symmetric=False,
               own_score=None, reduces_first=False, weighs_by_length=True),
    Measure("procrustes", "cosine between the layers after the best rotation", "canonical.procrustes", "blocks",
            weighs_by_length=True),
    Measure("gradient_cka", "CKA of the products of feature and gradient kernels", "alignment.gradient_cka", "samples",
            {**dict.fromkeys(GRADIENTS), "debiased": False}, options.check_gradient_cka),
    Measure("neighborhood_overlap", "share of nearest neighbours in common", "graphs.neighborhood_overlap", "samples",
            {"k": 30, "metric": "euclidean"}, options.check_overlap),
    Measure("imd", "intrinsic multi-scale distance between the neighbour graphs", "graphs.imd", "samples",
            {"k": 5, "seed": 0}, options.check_imd, bounds=(0.0, None), own_score=0.0, paired=False,
            inflates=False),
    Measure("distance_correlation", "distance correlation", "alignment.distance_correlation", "samples",
            weighs_by_length=True),
    Measure("rsa", "correlation between the dissimilarities of samples", "rsa.rsa", "samples",
            {"method": "spearman", "metric": "correlation"}, options.check_rsa, bounds=(-1.0, 1.0), least_rows=3,
            inflates=False),
)}
# fmt: on


def measure_named(name: Any) -> Measure:
    """Takes a measure's name, or the public function of that name."""
    if getattr(name, "__module__", "").startswith("layersim."):
        name = getattr(name, "__name__", name)
    if not isinstance(name, str) or name not in MEASURES:
        raise unknown("measure", name, MEASURES)
    return MEASURES[name]
