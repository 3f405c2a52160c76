"""How many dimensions a layer uses, from the spectrum of its covariance."""

from collections.abc import Mapping
from typing import Any, overload

from layersim._each_layer import Folder, of_each_layer
from layersim._inputs import Layer
from layersim._measures.geometry import perplexity
from layersim._native import core
from layersim._passes.choice import ask_core


@overload
def participation_ratio(x: Mapping[Any, Any] | Folder, /, *, outliers: str | None = ...) -> dict[Any, float]: ...
@overload
def participation_ratio(x: Any, /, *, outliers: str | None = ...) -> float: ...
def participation_ratio(x: Any, /, *, outliers: str | None = None) -> Any:
    """(Σλ)² / Σλ² for the eigenvalues λ of a layer's covariance: about how many components hold its variance.

    Parameters
    ----------
    x : array-like, mapping of names to layers, or the folder of a saved capture
    outliers : {"drop", "keep"}, optional
        As in `compare`, but each plain array loses only its own.

    Returns
    -------
    float, or a dict of them for several layers
        In a dict, a layer that has no score is NaN, with a warning.

    Examples
    --------
    >>> participation_ratio([[1, 0], [-1, 0], [0, 1], [0, -1]])
    2.0
    """
    return of_each_layer("participation_ratio", _participation_ratio, x, outliers)


def _participation_ratio(layer: Layer) -> float:
    return float(min(max(1, ask_core(core.linear_dimension, [layer])), layer.width, layer.n - 1))


@overload
def effective_rank(x: Mapping[Any, Any] | Folder, /, *, outliers: str | None = ...) -> dict[Any, float]: ...
@overload
def effective_rank(x: Any, /, *, outliers: str | None = ...) -> float: ...
def effective_rank(x: Any, /, *, outliers: str | None = None) -> Any:
    """The exponential of the entropy of the centred layer's singular values, as shares (Roy and Vetterli 2007).

    Weak directions count for more than in `participation_ratio`, whose arguments and results it has.
    """
    return of_each_layer("effective_rank", lambda each: perplexity(ask_core(core.singular_values, [each])), x, outliers)
