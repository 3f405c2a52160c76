"""Inputs, lists of measures and the accuracy promise, for the tests of the core."""

import math
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

import layersim as ls
from layersim import reference

TESTS = Path(__file__).parent
SAME_WIDTHS = ("cosine", "row_cosine", "angular_distance")
SPANS = ("gulp", "eigenspace_overlap")


@dataclass(frozen=True)
class Measure:
    """A name that `compare` takes, with its options."""

    name: str
    options: dict = field(default_factory=dict)

    def __str__(self):
        return "-".join([self.name, *(f"{key}={value}" for key, value in self.options.items())])

    @property
    def whitens(self):
        return self.name in ("cca", "cca_r2", "svcca", "svcca_r2", "pwcca", "regression_r2", *SPANS)

    @property
    def pairs_columns(self):
        return self.name in SAME_WIDTHS

    @property
    def streams(self):
        linear = self.name in ("cka", "hsic") and self.options.get("kernel", "linear") == "linear"
        return (
            linear
            or (self.whitens and self.name not in SPANS)
            or self.name in (*SAME_WIDTHS, "procrustes", "match_units")
        )

    def pair(self, x, y, module=ls):
        if self.name in ("cca_r2", "svcca_r2"):
            return getattr(module, self.name.removesuffix("_r2"))(x, y, **self.options).r2
        if self.needs_gradients:
            return module.gradient_cka(x, y, gradient_of(x), gradient_of(y), **self.options)
        result = getattr(module, self.name)(x, y, **self.options)
        if self.name in ("match_units", "predictivity"):
            return result.score
        return result.mean if self.name in ("cca", "svcca") else result

    def grid(self, x, y):
        gradients = {"grad_x": {"x": gradient_of(x)}, "grad_y": {"y": gradient_of(y)}} if self.needs_gradients else {}
        return ls.compare({"x": x}, {"y": y}, measure=self.name, **self.options, **gradients)["x", "y"]

    def stream(self, x, y, batch=None):
        stream = streamed({"x": x}, {"y": y}, batch or len(x) // 3 + 1)
        return stream.compare(self.name, **self.options)["x", "y"]

    def expected(self, x, y):
        return self.pair(x, y, reference)

    @property
    def needs_gradients(self):
        return self.name == "gradient_cka"

    def tolerance(self, x, y):
        """The promised accuracy, in the units of `error`."""
        if self.name == "imd":
            return 1.0
        if self.name in ("neighborhood_overlap", "neighborhood_jaccard", "rank_similarity", "information_imbalance"):
            return 1e-14  # The neighbours are exact, so only the final mean is rounded.
        if is_narrow(x) or is_narrow(y) or self.name == "predictivity":
            return 5e-6
        return 1e-8 if self.whitens or self.name == "shape_distance" else 1e-10

    def error(self, value, x, y, expected):
        """The distance from the reference: relative for HSIC, and as a share of what is promised for IMD."""
        if value == expected:
            return 0.0
        if self.name == "imd":
            return abs(value - expected) / (0.1 + 0.02 * expected)
        if self.name == "hsic":
            return abs(value - expected) / max(self._hsic_scale(x, y, expected), sys.float_info.min)
        return abs(value - expected)

    def _hsic_scale(self, x, y, expected):
        """√(HSIC(x, x) HSIC(y, y)). Either factor alone may leave the range of float64, so HSIC / CKA stands for it."""
        if expected == 0:
            return math.sqrt(self.expected(x, x)) * math.sqrt(self.expected(y, y))
        return expected / reference.cka(x, y, **self.options)

    def check(self, x, y, *values):
        """Every value keeps the accuracy promise."""
        expected = self.expected(x, y)
        for value in values:
            assert self.error(value, x, y, expected) <= self.tolerance(x, y), f"{self} gave {values}, not {expected}"


CKA = Measure("cka")
DEBIASED_CKA = Measure("cka", {"debiased": True})
RBF_CKA = Measure("cka", {"kernel": "rbf"})
CCA = Measure("cca")
OVERLAP = Measure("neighborhood_overlap", {"k": 5})

SECOND_MOMENT_MEASURES = [
    CKA,
    DEBIASED_CKA,
    Measure("hsic"),
    Measure("hsic", {"debiased": True}),
    CCA,
    Measure("cca_r2"),
    Measure("cca", {"ridge": 0.1}),
    Measure("svcca"),
    Measure("svcca_r2", {"components": 3}),
    Measure("pwcca"),
    Measure("regression_r2"),
    Measure("procrustes"),
    Measure("cosine"),
    Measure("match_units"),
    Measure("match_units", {"one_to_one": True}),
    Measure("row_cosine"),
    Measure("angular_distance"),
]
SAMPLE_PAIR_MEASURES = [
    RBF_CKA,
    Measure("cka", {"kernel": "rbf", "debiased": True}),
    Measure("hsic", {"kernel": "rbf"}),
    Measure("hsic", {"kernel": "rbf", "debiased": True}),
    Measure("gradient_cka"),
    Measure("gradient_cka", {"debiased": True}),
    OVERLAP,
    Measure("neighborhood_overlap", {"k": 5, "metric": "cosine"}),
    Measure("neighborhood_jaccard", {"k": 5}),
    Measure("rank_similarity", {"k": 5, "metric": "euclidean"}),
    Measure("cknna", {"k": 5}),
    Measure("information_imbalance", {"k": 2}),
    Measure("imd"),
    Measure("predictivity"),
    Measure("distance_correlation"),
    Measure("rsa"),
    Measure("rsa", {"method": "pearson", "metric": "euclidean"}),
    Measure("rsa", {"method": "kendall"}),
]
REREADING_MEASURES = [
    Measure("shape_distance"),
    Measure("gulp"),
    Measure("gulp", {"ridge": 0.01}),
    Measure("eigenspace_overlap"),
]
ALL_MEASURES = SECOND_MOMENT_MEASURES + REREADING_MEASURES + SAMPLE_PAIR_MEASURES


def each(measures):
    """Run a test once for each measure."""
    return pytest.mark.parametrize("measure", measures, ids=str)


def interfaces(measure):
    """The ways to get a measure's score, each a function of two layers."""
    return [measure.pair, measure.grid, measure.stream] if measure.streams else [measure.pair, measure.grid]


def check_everywhere(measure, x, y):
    """The pair call, the grid and the stream all keep the accuracy promise."""
    measure.check(x, y, *(score(x, y) for score in interfaces(measure)))


def is_narrow(layer):
    """Whether float32 holds every value of the layer's type, which makes the promise 5e-6."""
    return np.can_cast(np.asarray(layer[:1]).dtype, np.float32)


def related(n, p, q=None, *, dtype=np.float64, seed=0):
    """Two full-rank layers that share a few factors, so that scores are neither 0 nor 1."""
    rng = np.random.default_rng(seed)
    factors = rng.standard_normal((n, 4))
    layers = (factors @ rng.standard_normal((4, w)) / 2 + rng.standard_normal((n, w)) + 1 for w in (p, q or p))
    return tuple(layer.astype(dtype) for layer in layers)


def gradient_of(layer):
    """Seeded noise to stand for a layer's gradients."""
    return np.random.default_rng(1).standard_normal(np.shape(layer), dtype=np.float32) + 1


def rotation(p, seed=0):
    return np.linalg.qr(np.random.default_rng(seed).standard_normal((p, p)))[0]


def rows_of(layers, rows):
    if layers is None:
        return None
    if isinstance(layers, dict):
        return {name: layer[rows] for name, layer in layers.items()}
    return layers[rows]


def streamed(a, b, batch, measure=None, **settings):
    """A stream that has seen two layers, or two dicts of layers, in batches."""
    stream = ls.Stream(measure, **settings)
    n = len(next(iter(a.values())) if isinstance(a, dict) else a)
    for start in range(0, n, batch):
        rows = slice(start, start + batch)
        stream.update(rows_of(a, rows), rows_of(b, rows))
    return stream


def run_python(script, *arguments, timeout=120, **environment):
    """Run a script in a fresh interpreter that can import this module, and return how it ended."""
    search_path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": search_path, **environment},
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def output_of(script, *arguments, **settings):
    """What a script prints. It must succeed."""
    result = run_python(script, *arguments, **settings)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()
