"""The matrices and descriptors behind the measures, for those who want them."""

from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from layersim._inputs import Layer, as_layer, check_same_rows
from layersim._inputs.classes import class_numbers
from layersim._measures import formulas, options
from layersim._native import core
from layersim._passes.choice import ask_core
from layersim._types import Floats


def covariance(x: Any, y: Any = None, /, *, ddof: int = 1) -> Floats:
    """The covariance of the features of `x` with those of `y`, or with themselves.

    Parameters
    ----------
    x, y : array-like
        Samples in rows, which is the transpose of what ``numpy.cov`` takes.
    ddof : int
        The divisor is n − ddof.

    Returns
    -------
    ndarray of shape (p, q)
        In float64, whatever the input.
    """
    ddof = options.integer("ddof", ddof, 0)
    layers = [as_layer(x, "x")] if y is None else [as_layer(x, "x"), as_layer(y, "y")]
    check_same_rows(layers)
    layers[0].require_rows(max(2, ddof + 1), f"covariance with ddof={ddof}")
    return ask_core(core.covariance, layers, layers[0].n - ddof)


def gram(
    x: Any,
    /,
    *,
    kernel: str = "linear",
    center: bool = True,
    bandwidth: float | None = None,
    sigma: float | None = None,
) -> Floats:
    """The n × n kernel matrix of a layer, in float64. No measure needs it.

    Parameters
    ----------
    x : array-like
    kernel : {"linear", "rbf"}
    center : bool
        Give HKH, whose rows and columns sum to zero.
    bandwidth, sigma : float, optional
        As in `cka`.
    """
    width = options.check_kernel(options.choice("kernel", kernel, ("linear", "rbf")), bandwidth, sigma)
    del width["kernel"]
    if list in map(type, width.values()):
        raise TypeError("gram takes one bandwidth or sigma, not a sequence")
    options.flag("center", center)
    layer = as_layer(x, "x")
    layer.require_rows(2, "gram")
    return ask_core(core.gram, [layer], *formulas.bandwidths_of(**width), bool(center))


def _lists(layer: Layer, k: int, metric: str) -> NDArray[np.int32]:
    layer.require_neighbors(k)
    return ask_core(core.neighbor_lists, [layer], core.neighbors(k=k, metric=metric))


def neighbors(x: Any, /, *, k: int = 30, metric: str = "euclidean") -> NDArray[np.intp]:
    """The indices of each sample's k nearest neighbours, in increasing order of index: an n × k array.

    They are exactly those of float64 distances. The options are those of `neighborhood_overlap`.
    """
    return _lists(as_layer(x, "x"), **options.check_overlap(k, metric)).astype(np.intp)


@overload
def label_overlap(
    x: Any, labels: ArrayLike, /, *, k: int = ..., metric: str = ..., per_sample: Literal[False] = ...
) -> float: ...
@overload
def label_overlap(
    x: Any, labels: ArrayLike, /, *, k: int = ..., metric: str = ..., per_sample: Literal[True]
) -> Floats: ...
def label_overlap(
    x: Any, labels: ArrayLike, /, *, k: int = 30, metric: str = "euclidean", per_sample: bool = False
) -> Any:
    """The mean share of a sample's k nearest neighbours that have its label.

    `labels` has one entry for each sample, of any type. The options are those of `neighborhood_overlap`.
    """
    layer = as_layer(x, "x")
    codes = class_numbers(labels, "labels", layer.n)
    check_same_rows([layer], labels=labels)
    shares = (codes[_lists(layer, **options.check_overlap(k, metric))] == codes[:, None]).mean(axis=1)
    return shares if per_sample else float(shares.mean())


def heat_trace(x: Any, /, *, k: int = 5, seed: int = 0, times: ArrayLike | None = None) -> Floats:
    """The descriptor that `imd` compares: tr(exp(−tL)) / n for the normalised Laplacian of the neighbour graph.

    Parameters
    ----------
    x : array-like
    k, seed : int
        As in `imd`.
    times : 1-D array-like, optional
        From 0 to 10,000. By default, ``numpy.logspace(-1, 1, 256)``.
    """
    chosen = None if times is None else np.asarray(times, dtype=np.float64)
    if chosen is not None and not (
        chosen.ndim == 1 and chosen.size and 0 <= chosen.min() <= chosen.max() <= formulas.LONGEST_TIME
    ):
        raise ValueError(f"times must be a 1-D array of values from 0 to {formulas.LONGEST_TIME:,.0f}")
    layer, checked = as_layer(x, "x"), options.check_imd(k, seed)
    layer.require_neighbors(checked["k"])
    series = formulas.usual_heat_series() if chosen is None else formulas.heat_series(chosen)
    return formulas.heat_trace(
        ask_core(core.graph_spectrum, [layer], formulas.ask_spectra(**checked, series=series)), series
    )
