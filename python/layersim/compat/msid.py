"""`msid_score` and `msid_descriptor` of github.com/xgfs/imd (Tsitsulin et al. 2020). Samples are in rows.

The original's estimate differs from run to run. These repeat exactly and are far less noisy, so `m`, `niters` and
`rademacher`, which steer its estimator, have no effect on the normalised Laplacian. Either builder gives exact graphs.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from layersim._descriptors import heat_trace, neighbors
from layersim._errors import require
from layersim._inputs import Layer, as_layer
from layersim._measures import options
from layersim._measures.formulas import TIMES
from layersim._types import Floats

__all__ = ["msid_descriptor", "msid_score"]

_SCALE = 1e6


def msid_score(
    x: Any,
    y: Any,
    ts: ArrayLike = TIMES,
    k: int = 5,
    m: int = 10,
    niters: int = 100,
    rademacher: bool = False,
    graph_builder: str = "sparse",
    msid_mode: str = "max",
    normalized_laplacian: bool = True,
    normalize: str | None = "empty",
) -> np.float64:
    """The distance between the descriptors of two sets of samples, which may differ in size.

    With `msid_mode` "max" it is their largest difference, weighted by exp(−2(t + 1/t)); with "l2", the Euclidean
    distance. The other options are those of `msid_descriptor`.
    """
    options.choice("msid_mode", msid_mode, ("max", "l2"))
    first, second = (
        msid_descriptor(layer, ts, k, m, niters, rademacher, graph_builder, normalized_laplacian, normalize)
        for layer in (as_layer(x, "x"), as_layer(y, "y"))
    )
    if msid_mode == "l2":
        return np.float64(np.linalg.norm(first - second))
    times = np.asarray(ts, np.float64)
    with np.errstate(divide="ignore"):
        return np.float64(float((np.exp(-2 * (times + 1 / times)) * np.abs(first - second)).max()))


def msid_descriptor(
    x: Any,
    ts: ArrayLike = TIMES,
    k: int = 5,
    m: int = 10,
    niters: int = 100,
    rademacher: bool = False,
    graph_builder: str = "sparse",
    normalized_laplacian: bool = True,
    normalize: str | None = "empty",
) -> Floats:
    """10⁶ times the normalised heat trace of the graph of `k` nearest neighbours, at each of the times `ts`.

    Parameters
    ----------
    normalized_laplacian : bool
        False uses degrees minus adjacency, with `m` Lanczos steps on `niters` seeded probes, and needs SciPy.
    normalize : {"empty", "complete", "er", "none", None}
        Divide by the trace of an empty, a complete or an Erdős–Rényi graph of the same size, or by nothing.
    """
    options.choice("graph_builder", graph_builder, ("sparse", "kgraph"))
    options.choice("normalize", "none" if normalize is None else normalize, ("empty", "complete", "er", "none"))
    layer, times = as_layer(x, "x"), np.asarray(ts, np.float64)
    if not (times.ndim == 1 and times.size and np.isfinite(times).all() and times.min() >= 0):
        raise ValueError("ts must be a 1-D array of times that are finite and not negative")
    if normalized_laplacian:
        per_sample = heat_trace(layer, k=k, times=times)
    else:
        steps, probes = options.integer("m", m, 1), options.integer("niters", niters, 1)
        per_sample = _unnormalised_trace(layer, options.integer("k", k, 1), times, steps, probes)
    descriptor: Floats = _SCALE * layer.n * per_sample / _reference_trace(normalize, layer.n, k, times)
    return descriptor


def _reference_trace(graph: str | None, n: int, k: int, times: Floats) -> Any:
    if graph == "complete":
        return 1 + (n - 1) * np.exp(-times * n / (n - 1))
    if graph == "er":
        spectrum = np.linspace(1 - 2 / math.sqrt(k), 1 + 2 / math.sqrt(k), n)
        return np.array([np.exp(-time * spectrum).sum() for time in times]) + 1e-6
    return n if graph == "empty" else 1


def _unnormalised_trace(layer: Layer, k: int, times: Floats, steps: int, probes: int) -> Floats:
    """Per sample. Hubs make this spectrum too wide for the core's series, so it is by Lanczos quadrature."""
    sparse, n = require("scipy.sparse", "files"), layer.n
    edges = sparse.csr_array((np.ones(n * k), neighbors(layer, k=k).ravel(), k * np.arange(n + 1)), shape=(n, n))
    laplacian = require("scipy.sparse.csgraph", "files").laplacian(edges.maximum(edges.T)).tocsr()

    current = np.random.default_rng(0).choice([-1, 1], (n, probes)) / math.sqrt(n)
    previous, length, tridiagonals = np.zeros_like(current), np.zeros(probes), np.zeros((probes, steps + 1, steps))
    for step in range(steps):
        following = laplacian @ current - length * previous
        tridiagonals[:, step, step] = np.einsum("ip,ip->p", following, current)
        following -= tridiagonals[:, step, step] * current
        tridiagonals[:, step + 1, step] = length = np.sqrt(np.einsum("ip,ip->p", following, following))
        previous, current = current, following / np.where(length > 1e-9, length, np.inf)
    nodes, vectors = np.linalg.eigh(tridiagonals[:, :steps], UPLO="L")
    trace: Floats = np.exp(-np.outer(times, nodes)) @ (vectors[:, 0] ** 2).ravel() / probes
    # The original's control variate takes the mean degree for 1, as it is once normalised, and so adds this.
    corrected: Floats = trace + times * np.exp(-times) * float(laplacian.diagonal().mean() - 1)
    return corrected
