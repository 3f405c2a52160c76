"""The table of measures. `compare`, `Stream`, `verify` and the command line know no measure but through it."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from layersim._errors import unknown
from layersim._measures import formulas, geometry, links, options, prediction
from layersim._native import core


def _unsimulated(_options: Mapping[str, Any]) -> str:
    return "its coverage has not been simulated"


class Measure(NamedTuple):
    name: str
    summary: str
    ask: Callable[..., core.Query]  # from the checked options, of which it must take every one
    formula: Callable[[Any], float]  # of the cell that the query gives for a pair
    options: Mapping[str, Any] = {}  # with their defaults
    check: Callable[..., dict[str, Any]] = dict  # gives the options in a plain form, or raises
    in_reference: str = ""  # its name in layersim.reference, and the attribute to read, if that is not its own

    # What it takes
    least_rows: int = 2
    paired: bool = True  # whether the layers' rows correspond
    pairs_columns: bool = False  # whether their columns do too
    rereads: bool = False  # whether it often needs a second pass over the rows, which a stream cannot give
    takes_quick_totals: bool = False  # whether, unless it is debiased, a stream in reduced precision serves it

    # What it gives
    bounds: tuple[float, float | None] = (0.0, 1.0)
    symmetric: bool = True  # whether swapping the layers leaves the score, given the same options for both
    own_score: float | None = 1.0  # of any layer with itself, unless there is a ridge
    lower_is_alike: bool = False  # as for a distance
    normalised: bool = True  # if not, its error is relative to the layers' scores with themselves
    has_chance: bool = False  # whether its chance level is that of its cells
    double_tolerance: float = 1e-10
    own_tolerance: Callable[[float], float] | None = None  # of an estimate, given the exact value
    feels_gaps: bool = False  # whether close canonical correlations magnify its errors

    # What to warn of
    inflates: bool = True  # that many features raise the scores of unrelated layers
    weighs_by_length: bool = False  # that a few long rows decide the score

    #: Why it has no confidence interval under these options, if it has none. bench/coverage.py has the evidence.
    no_interval: Callable[[Mapping[str, Any]], str | None] = _unsimulated

    @property
    def needs_gradients(self) -> bool:
        return GRADIENTS[0] in self.options

    def promise(self, in_double: bool) -> float:
        """The error that its exact scores keep within."""
        return self.double_tolerance if in_double else core.tolerance(False)

    def checked(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Its own options among those given, with the defaults filled in."""
        return self.check(**{name: given.get(name, default) for name, default in self.options.items()})


GRADIENTS = ("grad_x", "grad_y")
_KERNEL = {"kernel": "linear", "debiased": False, "bandwidth": None, "sigma": None}
_RTOL = {"rtol": 1e-6}
_CCA = {"ridge": 0.0, **_RTOL}
_SVCCA = {"variance": 0.99, "components": None, **_RTOL}


def _covers(_options: Mapping[str, Any]) -> None:
    return None


def _covers_without_a_ridge(given: Mapping[str, Any]) -> str | None:
    return "with a ridge, 95% intervals cover unrelated layers' scores nearly every time" if given["ridge"] else None


def _covers_if_debiased(given: Mapping[str, Any]) -> str | None:
    cause = "without debiased=True, 95% intervals cover only 90% when features outnumber samples"
    return None if given["debiased"] else cause


def _covers_as_simulated(given: Mapping[str, Any]) -> str | None:
    return _unsimulated(given) if given["method"] == "kendall" or "cosine" in given["metric"] else None


def _ask_bases(figure: str, whitened: str = "both") -> Callable[..., core.Query]:
    return functools.partial(core.subspaces, figure, whitened=whitened)


def _ask_of(kernel: str, **fixed: Any) -> Callable[..., core.Query]:
    return functools.partial(core.alignments, kernel, **fixed)


_Alignment = functools.partial(Measure, no_interval=_covers)
_Canonical = functools.partial(Measure, double_tolerance=1e-8, has_chance=True)
_Cca = functools.partial(_Canonical, options=_CCA, check=options.check_cca, no_interval=_covers_without_a_ridge)
_Svcca = functools.partial(
    _Canonical,
    options=_SVCCA,
    check=options.check_svcca,
    weighs_by_length=True,
    no_interval=lambda _: "its components jump between samples, so 95% intervals cover anywhere from 83% to 100%",
)
_Links = functools.partial(Measure, options={"k": 10, "metric": "cosine"}, check=options.check_overlap, inflates=False)

# fmt: off
MEASURES: dict[str, Measure] = {measure.name: measure for measure in (
    _Alignment("cka", "centred kernel alignment", formulas.ask_kernels, formulas.cosine, _KERNEL, options.check_cka,
               takes_quick_totals=True, has_chance=True, weighs_by_length=True),
    _Alignment("hsic", "Hilbert–Schmidt independence criterion",
               functools.partial(formulas.ask_kernels, normalised=False), formulas.hsic, _KERNEL, options.check_cka,
               bounds=(0.0, None), own_score=None, normalised=False, weighs_by_length=True),
    _Alignment("cosine", "cosine between the uncentred layers", _ask_of("features"), formulas.cosine,
               pairs_columns=True, bounds=(-1.0, 1.0), inflates=False),
    Measure("row_cosine", "mean cosine between each sample's rows", core.row_angles, geometry.mean_cosine,
            pairs_columns=True, bounds=(-1.0, 1.0), inflates=False),
    Measure("angular_distance", "mean angle between each sample's rows, over π", core.row_angles, geometry.mean_angle,
            pairs_columns=True, own_score=0.0, lower_is_alike=True, inflates=False),
    _Cca("cca", "mean canonical correlation", _ask_bases("singular_values"), formulas.mean_correlation,
         in_reference="cca.mean"),
    _Cca("cca_r2", "mean squared canonical correlation", _ask_bases("squared_norm"), formulas.mean_squared_correlation,
         in_reference="cca.r2"),
    _Svcca("svcca", "mean canonical correlation of the leading principal components", _ask_bases("singular_values"),
           formulas.mean_correlation, in_reference="svcca.mean"),
    _Svcca("svcca_r2", "mean squared canonical correlation of the leading principal components",
           _ask_bases("squared_norm"), formulas.mean_squared_correlation, in_reference="svcca.r2"),
    _Canonical("pwcca", "projection-weighted mean canonical correlation", _ask_bases("projection_weights"),
               formulas.weighted_correlation, _RTOL, options.check_rtol, symmetric=False, feels_gaps=True,
               no_interval=lambda _: "its weights jump where correlations are close, so 95% intervals cover as little "
                                     "as 86%"),
    _Canonical("regression_r2", "share of the first layer's variance that the second explains",
               _ask_bases("squared_norm", "second"), formulas.explained_variance, _RTOL, options.check_rtol,
               symmetric=False, own_score=None, weighs_by_length=True, no_interval=_covers),
    Measure("procrustes", "cosine between the layers after the best rotation", _ask_bases("singular_values", "neither"),
            formulas.rotated_cosine, weighs_by_length=True,
            no_interval=lambda _: "95% intervals cover only 91% when features outnumber samples"),
    Measure("shape_distance", "angle between the layers after the best rotation",
            _ask_bases("rotated_distance", "neither"), geometry.rotated_angle, bounds=(0.0, math.pi / 2), own_score=0.0,
            lower_is_alike=True, double_tolerance=1e-8, weighs_by_length=True, rereads=True),
    Measure("gulp", "distance between the layers' ridge regressions", _ask_bases("kernel_distance"),
            geometry.kernel_distance, _CCA, options.check_cca, bounds=(0.0, None), own_score=0.0, lower_is_alike=True,
            double_tolerance=1e-8, rereads=True),
    _Canonical("eigenspace_overlap", "share of dimensions that the uncentred layers' spans have in common",
               functools.partial(core.subspaces, "squared_norm", centred=False), geometry.span_overlap, _RTOL,
               options.check_rtol, own_score=None, rereads=True),
    Measure("match_units", "mean correlation of each unit of the first layer with its best match",
            prediction.ask_matches, prediction.mean_match, {"one_to_one": False}, prediction.check_match,
            in_reference="match_units.score", bounds=(-1.0, 1.0), symmetric=False, own_score=None,
            weighs_by_length=True),
    Measure("predictivity", "held-out correlation of the first layer with its ridge regression on the second",
            prediction.ask_predictions, prediction.median_correlation, {"alphas": None, "folds": 5, "groups": None},
            prediction.check_predictivity, in_reference="predictivity.score", bounds=(-1.0, 1.0), symmetric=False,
            own_score=None, double_tolerance=5e-6, inflates=False, weighs_by_length=True),
    _Alignment("gradient_cka", "CKA of the products of feature and gradient kernels", _ask_of("gradient"),
               formulas.cosine, {**dict.fromkeys(GRADIENTS), "debiased": False}, options.check_gradient_cka,
               has_chance=True, no_interval=_covers_if_debiased),
    Measure("neighborhood_overlap", "share of nearest neighbours in common", core.neighbors, formulas.overlap,
            {"k": 30, "metric": "euclidean"}, options.check_overlap, has_chance=True, no_interval=_covers),
    _Links("neighborhood_jaccard", "Jaccard index of the nearest neighbours", functools.partial(core.links, "counts"),
           links.jaccard),
    _Links("rank_similarity", "agreement in the order of shared neighbours", functools.partial(core.links, "places"),
           links.rank_agreement),
    _Links("cknna", "CKA of the cosines of shared neighbours",
           functools.partial(core.links, "cosines", metric="cosine"), links.local_alignment, options={"k": 10},
           check=options.check_k, least_rows=4, symmetric=False),
    _Links("information_imbalance", "rank in the second layer of the first's neighbours",
           functools.partial(core.links, "ranks"), links.imbalance, options={"k": 1}, check=options.check_k,
           bounds=(0.0, 2.0), symmetric=False, own_score=None, lower_is_alike=True),
    Measure("imd", "intrinsic multi-scale distance between the neighbour graphs", formulas.ask_spectra,
            formulas.heat_distance, {"k": 5, "seed": 0}, options.check_imd, paired=False, bounds=(0.0, None),
            own_score=0.0, lower_is_alike=True, own_tolerance=lambda exact: 0.1 + 0.02 * exact, inflates=False),
    _Alignment("distance_correlation", "distance correlation", _ask_of("distance", rooted=True),
               formulas.root_cosine, weighs_by_length=True),
    _Alignment("rsa", "correlation between the dissimilarities of samples", formulas.ask_dissimilarities,
               formulas.cosine, {"method": "spearman", "metric": "correlation"}, options.check_rsa,
               least_rows=3, bounds=(-1.0, 1.0), inflates=False, no_interval=_covers_as_simulated),
)}
# fmt: on


def measure_named(name: Any) -> Measure:
    """Takes a measure's name, or the public function of that name."""
    if getattr(name, "__module__", "").startswith("layersim."):
        name = getattr(name, "__name__", name)
    if not isinstance(name, str) or name not in MEASURES:
        raise unknown("measure", name, MEASURES)
    return MEASURES[name]
