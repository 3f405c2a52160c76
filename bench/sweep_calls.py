"""The calls of layersim, of NumPy and of the float64 reference on a sweep case."""

import json
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import layersim as ls
from bench import baselines, models
from bench.baselines import geometry, kernels, published
from bench.sweep_cases import CORRELATIONS, DIMENSIONS, PREDICTIONS, SPANS, Case
from bench.sweep_data import load
from bench.worker import Call

MODEL_BATCHES = 8
EPSILON = 1e-10
_NUMPY_SCRIPT = """
import json, sys, numpy
from bench import baselines
x, y = (numpy.load(path, mmap_mode="r") for path in sys.argv[1:3])
print(baselines.score(x, y, sys.argv[3], **json.loads(sys.argv[4])))
"""


def _batches(x: np.ndarray, y: np.ndarray, rows: int):
    return ((x[i : i + rows], y[i : i + rows]) for i in range(0, len(x), rows))


def _python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return json.loads(subprocess.run(command, capture_output=True, check=True, cwd=Path(__file__).parents[1]).stdout)


def _our_stream(case: Case, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    stream = ls.Stream("cka" if case.measure == "cka" else None)
    for batch in _batches(x, y, case.batch):
        stream.update(*batch)
    return stream.compare(case.measure, **case.options).values


def _replaying(a: list, b: list) -> tuple:
    """Two models that give these layers, and their batches."""
    import torch

    return *models.replaying(a, b)[:2], torch.arange(len(a[0]))[:, None].chunk(MODEL_BATCHES)


def _our_models(case: Case, a: list, b: list) -> Call:
    from layersim.torch import compare_models

    first, second, batches = _replaying(a, b)
    options = case.options | {"measure": case.measure, "layers": type(first[0])}
    return lambda: compare_models(first, second, batches, **options).values


def _numpy_models(case: Case, a: list, b: list) -> Call:
    *both, batches = _replaying(a, b)

    def call() -> np.ndarray:
        sides = ([np.concatenate([module(batch).numpy() for batch in batches]) for module in each] for each in both)
        return baselines.compare(*sides, case.measure, **case.options)

    return call


def _our_drop_in(name: str, x: np.ndarray, y: np.ndarray) -> Call:
    from layersim.compat import cca_core, kornblith, msid
    from layersim.compat import numpy as compat_numpy

    return {
        "feature_space_linear_cka": lambda: kornblith.feature_space_linear_cka(x, y),
        "gram_rbf": lambda: kornblith.gram_rbf(x, 0.5),
        "get_cca_similarity": lambda: cca_core.get_cca_similarity(x.T, y.T, EPSILON, verbose=False)["cca_coef1"],
        "cov": lambda: compat_numpy.cov(x, rowvar=False),
        "corrcoef": lambda: compat_numpy.corrcoef(x, rowvar=False),
        "msid_score": lambda: msid.msid_score(x, y),
    }[name]


def ours(case: Case, folder: Path) -> Call:
    a, b, options = load(case, folder)
    x, y = a[0], b[0]
    if case.interface == "grid":
        return lambda: ls.compare(a, b, measure=case.measure, **options).values
    if case.interface == "stream":
        return partial(_our_stream, case, x, y)
    if case.interface == "models":
        return _our_models(case, a, b)
    if case.interface == "drop-in":
        return _our_drop_in(case.measure, x, y)
    if case.interface == "command":
        flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items()]
        command = ["-m", "layersim", "compare", x.filename, y.filename, "--json", "--measure", case.measure, *flags]
        return lambda: _python(*command)[0]["values"]
    gradients = [options.pop(name)[0] for name in ("grad_x", "grad_y") if name in options]
    data = [x] if case.measure in ("gram", *DIMENSIONS) else [x, y, *gradients]
    call = partial(getattr(ls, case.measure), *data, **options)
    if case.measure in PREDICTIONS:
        return lambda: call().score
    return (lambda: call().mean) if case.measure in ("cca", "svcca") else call


def _numpy_gram(x, _, kernel: str = "linear", bandwidth: float = 0.5) -> np.ndarray:
    if kernel == "linear":
        return kernels.linear_gram(x, np.float64)
    return kernels.centre(kernels.rbf_gram(x, bandwidth, np.float64))


# Results that are more than a score. layersim promises float64 for these, so the baseline is also the reference.
_FLOAT64: dict[str, Callable[..., np.ndarray]] = {
    "covariance": baselines.covariance,
    "gram": _numpy_gram,
    "gram_rbf": lambda x, _: kernels.rbf_gram(x, 0.5, np.float64),
    "get_cca_similarity": lambda x, y: published.get_cca_similarity(x.T, y.T, EPSILON)["cca_coef1"],
    "cov": lambda x, _: np.cov(x, rowvar=False),
    "corrcoef": lambda x, _: np.corrcoef(x, rowvar=False),
}


def numpy(case: Case, folder: Path) -> Call:
    a, b, options = load(case, folder)
    x, y = a[0], b[0]
    if case.measure in _FLOAT64:
        return partial(_FLOAT64[case.measure], x, y, **options)
    if case.measure in DIMENSIONS:
        return partial(getattr(geometry, case.measure), x)
    if case.interface == "models":
        return _numpy_models(case, a, b)
    if case.interface == "grid":
        return partial(baselines.compare, a, b, case.measure, **options)
    if case.interface == "stream":
        return lambda: baselines.stream(_batches(x, y, case.batch), case.measure, **options)
    if case.interface == "command":
        return partial(_python, "-c", _NUMPY_SCRIPT, x.filename, y.filename, case.measure, json.dumps(options))
    return partial(baselines.score, x, y, case.like, **options)


def error_and_tolerance(case: Case, folder: Path, value: np.ndarray, numpy_value: np.ndarray) -> tuple[float, float]:
    """How far `value` is from float64 NumPy, and how far layersim promises that it can be."""
    a, b, options = load(case, folder)
    is_double = case.dtype in ("float64", "int32", "int64")
    is_decomposed = case.like in (*CORRELATIONS, *SPANS, "shape_distance", "predictivity")
    tolerance = 5e-6 if not is_double else 1e-8 if is_decomposed else 1e-10
    if case.measure in _FLOAT64 or case.like in CORRELATIONS:
        expected = numpy_value
    elif case.measure in DIMENSIONS:
        expected = getattr(geometry, case.measure)(a[0].astype(np.float64))
    else:
        expected = baselines.float64_grid(a, b, case.like, **options)

    unit = 1.0
    if case.like == "hsic":
        x_hsic, y_hsic = ([baselines.score(x, x, "hsic", **options) for x in side] for side in (a, b))
        unit = np.sqrt(np.outer(x_hsic, y_hsic))
    elif case.measure == "covariance":
        unit, tolerance = np.outer(*(side[0].astype(np.float64).std(0, ddof=1) for side in (a, b))), 1e-10
    elif case.measure in ("gram", "cov"):
        lengths = np.sqrt(np.diag(np.atleast_2d(expected)))
        unit, tolerance = np.outer(lengths, lengths), 1e-10
    elif case.measure in DIMENSIONS:
        unit = expected
    elif case.like == "imd":
        unit, tolerance = 0.1 + 0.02 * expected, 1.0
    return float(np.max(np.abs(value - expected) / unit)), tolerance
