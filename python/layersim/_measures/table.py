"""The table of measures. `compare`, `Stream`, `verify` and the command line know no measure but through it."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal

from layersim._errors import unknown
from layersim._measures import alignment, canonical, cosine, graphs, options, rsa
from layersim._measures.study import Scores


@dataclasses.dataclass(frozen=True)
class Measure:
    name: str
    summary: str
    score: Callable[..., list[Scores]]  # of a study and checked options; one for each bandwidth, and otherwise just one
    needs: Literal["norms", "blocks", "samples"]  # with the default options: norms of moments, moments, or all rows
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # with their defaults
    check: Callable[..., dict[str, Any]] = dict  # gives the options in a plain form, or raises
    bounds: tuple[float, float | None] = (0.0, 1.0)
    in_reference: str = ""  # its name in layersim.reference, and the attribute to read, if that is not its own
    least_rows: int = 2
    paired: bool = True  # whether the layers' rows correspond
    inflates: bool = True  # whether to warn that many features raise the scores of unrelated layers
    double_tolerance: float = 1e-10

    @property
    def streams(self) -> bool:
        return self.needs != "samples"

    def checked(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Its own options among those given, with the defaults filled in."""
        return self.check(**{name: given.get(name, default) for name, default in self.options.items()})

    def reference(self, x: Any, y: Any, **given: Any) -> Any:
        from layersim import reference

        name, _, attribute = (self.in_reference or self.name).partition(".")
        gradients = [given.pop(key) for key in GRADIENTS if key in given]
        result = getattr(reference, name)(x, y, *gradients, **given)
        return getattr(result, attribute) if attribute else result


GRADIENTS = ("grad_x", "grad_y")
_KERNEL = {"kernel": "linear", "debiased": False, "bandwidth": None, "sigma": None}
_RTOL = {"rtol": 1e-6}
_CCA = {"ridge": 0.0, **_RTOL}
_SVCCA = {"variance": 0.99, "components": None, **_RTOL}
_mean = functools.partial(canonical.mean_correlation, squared=False)
_mean_square = functools.partial(canonical.mean_correlation, squared=True)
_Canonical = functools.partial(Measure, needs="blocks", double_tolerance=1e-8)


def _check_gradient_cka(debiased: Any, **_: Any) -> dict[str, Any]:
    return {"debiased": options.flag("debiased", debiased)}


# fmt: off
MEASURES: dict[str, Measure] = {measure.name: measure for measure in (
    Measure("cka", "centred kernel alignment", alignment.cka, "norms", _KERNEL, alignment.check),
    Measure("hsic", "Hilbert–Schmidt independence criterion", alignment.hsic, "norms", _KERNEL, alignment.check,
            bounds=(0.0, None)),
    Measure("cosine", "cosine between the uncentred layers", cosine.cosine, "norms", bounds=(-1.0, 1.0),
            inflates=False),
    _Canonical("cca", "mean canonical correlation", _mean,
               options=_CCA, check=canonical.check_cca, in_reference="cca.mean"),
    _Canonical("cca_r2", "mean squared canonical correlation", _mean_square,
               options=_CCA, check=canonical.check_cca, in_reference="cca.r2"),
    _Canonical("svcca", "mean canonical correlation of the leading principal components", _mean,
               options=_SVCCA, check=canonical.check_svcca, in_reference="svcca.mean"),
    _Canonical("svcca_r2", "mean squared canonical correlation of the leading principal components", _mean_square,
               options=_SVCCA, check=canonical.check_svcca, in_reference="svcca.r2"),
    _Canonical("pwcca", "projection-weighted mean canonical correlation", canonical.pwcca,
               options=_RTOL, check=canonical.check_rtol),
    _Canonical("regression_r2", "share of the first layer's variance that the second explains", canonical.regression_r2,
               options=_RTOL, check=canonical.check_rtol),
    Measure("procrustes", "cosine between the layers after the best rotation", canonical.procrustes, "blocks"),
    Measure("gradient_cka", "CKA of the products of feature and gradient kernels", alignment.gradient_cka, "samples",
            {**dict.fromkeys(GRADIENTS), "debiased": False}, _check_gradient_cka),
    Measure("neighborhood_overlap", "share of nearest neighbours in common", graphs.neighborhood_overlap, "samples",
            {"k": 30, "metric": "euclidean"}, graphs.check_overlap),
    Measure("imd", "intrinsic multi-scale distance between the neighbour graphs", graphs.imd, "samples",
            {"k": 5, "seed": 0}, graphs.check_imd, bounds=(0.0, None), paired=False, inflates=False),
    Measure("distance_correlation", "distance correlation", alignment.distance_correlation, "samples"),
    Measure("rsa", "correlation between the dissimilarities of samples", rsa.rsa, "samples",
            {"method": "spearman", "metric": "correlation"}, rsa.check, bounds=(-1.0, 1.0), least_rows=3),
)}
# fmt: on


def measure_named(name: Any) -> Measure:
    """Takes a measure's name, or the public function of that name."""
    if getattr(name, "__module__", "").startswith("layersim."):
        name = getattr(name, "__name__", name)
    if not isinstance(name, str) or name not in MEASURES:
        raise unknown("measure", name, MEASURES)
    return MEASURES[name]
