"""Exact, fast similarity of neural-network layers.

Start with `compare`, for grids of layers, or `cka`, for one pair. `Stream` takes batches, and `layersim.torch` models.
"""

import importlib
from typing import TYPE_CHECKING

from layersim import _native as _native  # an instruction set that is not there is an error at once
from layersim._version import __version__ as __version__

if TYPE_CHECKING:
    from layersim import plot, reference
    from layersim._activations import Activations
    from layersim._cca import CCA
    from layersim._compare import compare
    from layersim._config import config, show_config
    from layersim._descriptors import covariance, gram, heat_trace, label_overlap, neighbors
    from layersim._errors import InterpretationWarning, UndefinedScoreWarning
    from layersim._features import features
    from layersim._functions import (
        cca,
        cka,
        cosine,
        distance_correlation,
        gradient_cka,
        hsic,
        imd,
        neighborhood_overlap,
        procrustes,
        pwcca,
        regression_r2,
        rsa,
        svcca,
    )
    from layersim._geometry import angular_distance, eigenspace_overlap, gulp, row_cosine, shape_distance
    from layersim._grid import Grid
    from layersim._neighborhoods import (
        cknna,
        information_imbalance,
        intrinsic_dimension,
        neighborhood_jaccard,
        rank_similarity,
    )
    from layersim._prediction import Predictivity, UnitMatches, match_units, predictivity
    from layersim._resampling import ConfidenceInterval, GridInterval, PermutationTest, bootstrap, permutation_test
    from layersim._spectra import effective_rank, participation_ratio
    from layersim._stream import Stream
    from layersim._verify import Verification, verify
else:
    _HOMES = {
        "_activations": ("Activations",),
        "_cca": ("CCA",),
        "_compare": ("compare",),
        "_config": ("config", "show_config"),
        "_descriptors": ("covariance", "gram", "heat_trace", "label_overlap", "neighbors"),
        "_errors": ("InterpretationWarning", "UndefinedScoreWarning"),
        "_features": ("features",),
        "_geometry": ("angular_distance", "eigenspace_overlap", "gulp", "row_cosine", "shape_distance"),
        "_grid": ("Grid",),
        "_neighborhoods": (
            "cknna",
            "information_imbalance",
            "intrinsic_dimension",
            "neighborhood_jaccard",
            "rank_similarity",
        ),
        "_prediction": ("Predictivity", "UnitMatches", "match_units", "predictivity"),
        "_resampling": ("ConfidenceInterval", "GridInterval", "PermutationTest", "bootstrap", "permutation_test"),
        "_spectra": ("effective_rank", "participation_ratio"),
        "_stream": ("Stream",),
        "_verify": ("Verification", "verify"),
    }

    def __getattr__(name: str) -> object:
        """Each part is imported on first use, which keeps the command line quick to start."""
        if name not in __all__:
            raise AttributeError(f"module 'layersim' has no attribute {name!r}")
        if name in ("plot", "reference"):
            return importlib.import_module(f"layersim.{name}")
        home = next((module for module, names in _HOMES.items() if name in names), "_functions")
        return globals().setdefault(name, getattr(importlib.import_module(f"layersim.{home}"), name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "CCA",
    "Activations",
    "ConfidenceInterval",
    "Grid",
    "GridInterval",
    "InterpretationWarning",
    "PermutationTest",
    "Predictivity",
    "Stream",
    "UndefinedScoreWarning",
    "UnitMatches",
    "Verification",
    "angular_distance",
    "bootstrap",
    "cca",
    "cka",
    "cknna",
    "compare",
    "config",
    "cosine",
    "covariance",
    "distance_correlation",
    "effective_rank",
    "eigenspace_overlap",
    "features",
    "gradient_cka",
    "gram",
    "gulp",
    "heat_trace",
    "hsic",
    "imd",
    "information_imbalance",
    "intrinsic_dimension",
    "label_overlap",
    "match_units",
    "neighborhood_jaccard",
    "neighborhood_overlap",
    "neighbors",
    "participation_ratio",
    "permutation_test",
    "plot",
    "predictivity",
    "procrustes",
    "pwcca",
    "rank_similarity",
    "reference",
    "regression_r2",
    "row_cosine",
    "rsa",
    "shape_distance",
    "show_config",
    "svcca",
    "verify",
]
