"""Layers that are large enough for int8 and int16, with a language model's heavy columns and with data against them."""

import functools

import numpy as np
import pytest
from support import OVERLAP, RBF_CKA, Measure

import layersim as ls
from layersim import reference

pytestmark = pytest.mark.filterwarnings("ignore::layersim.InterpretationWarning")


@functools.cache
def related(n, widths, factors=12):
    """Float32 layers that share a few factors, which puts some rows near each other."""
    rng = np.random.default_rng([n, *widths])
    shared = rng.standard_normal((n, factors))
    layers = (shared @ rng.standard_normal((factors, p)) + rng.standard_normal((n, p)) for p in widths)
    return tuple(layer.astype(np.float32) for layer in layers)


def with_massive_rows(x):
    x = x.copy()
    x[::8, [3, 77]] += np.float32([20_000, 5000])
    return x


def with_heavy_columns(x):
    return x * np.where(np.isin(np.arange(x.shape[1]), [0, 64, 127]), 300, 1).astype(np.float32)


def with_repeated_columns(x):
    """Half its singular values are zero, and noise adds to each of those."""
    return x[:, np.arange(x.shape[1]) // 2]


def with_near_copies(x):
    return x[:, :1] + x * np.float32(2e-3)


def with_repeated_rows(x):
    return x[np.arange(len(x)) // 7]


def with_one_sign(x):
    """Every term of a row's product with itself is as large as it may be, and so is the sum."""
    return np.sign(x[:, :1]) + x * np.float32(0.02)


@pytest.mark.parametrize(
    "change", [np.copy, with_massive_rows, with_heavy_columns, with_repeated_columns, with_near_copies]
)
@pytest.mark.parametrize(
    "measure", [Measure("procrustes"), Measure("cca"), Measure("cca_r2"), Measure("cca", {"ridge": 0.01})], ids=str
)
def test_grids_of_singular_values(measure, change):
    x, y, z = related(8200, (160, 160, 131))
    layers = {"x": change(x), "y": change(y), "z": z}
    grid = ls.compare(layers, measure=measure.name, **measure.options)
    for first, second in ("xy", "zx", "yy"):
        measure.check(layers[first], layers[second], grid[first, second])


def test_a_pair_gives_each_correlation_exactly():
    x, y, _ = related(8200, (160, 160, 131))
    np.testing.assert_allclose(ls.cca(x, y).correlations, reference.cca(x, y).correlations, atol=1e-8, rtol=0)


@pytest.mark.parametrize("debiased", [False, True])
@pytest.mark.parametrize("change", [np.copy, with_massive_rows, with_heavy_columns, with_near_copies])
def test_hsic_without_the_own_norms(change, debiased):
    x, y = map(change, related(20_000, (256, 200)))
    own = [ls.hsic(*[layer.astype(np.float64)] * 2, debiased=debiased) for layer in (x, y)]
    exact = ls.hsic(x.astype(np.float64), y.astype(np.float64), debiased=debiased)
    assert abs(ls.hsic(x, y, debiased=debiased) - exact) <= 5e-6 * np.sqrt(np.prod(own))


@pytest.mark.parametrize("shape", [(450, 200), (300, 3000)])
@pytest.mark.parametrize("change", [with_massive_rows, with_heavy_columns])
@pytest.mark.parametrize(
    "measure",
    [
        RBF_CKA,
        Measure("hsic", {"kernel": "rbf", "bandwidth": 0.1, "debiased": True}),
        Measure("distance_correlation"),
        Measure("rsa", {"method": "pearson"}),
        OVERLAP,
        Measure("cknna"),
        Measure("information_imbalance"),
    ],
    ids=str,
)
def test_heavy_columns_held_apart(measure, change, shape):
    n, p = shape
    x, y = map(change, related(n, (p, p + 5)))
    with ls.config(memory="6MB"):
        in_bands = measure.pair(x, y)
    measure.check(x, y, measure.pair(x, y), measure.pair(np.asfortranarray(x), y), in_bands)


@pytest.mark.parametrize(
    "change", [np.copy, np.sign, with_massive_rows, with_repeated_rows, with_near_copies, with_one_sign]
)
@pytest.mark.parametrize(
    "measure",
    [RBF_CKA, Measure("cka", {"kernel": "rbf", "bandwidth": 0.3, "debiased": True}), Measure("distance_correlation")],
    ids=str,
)
def test_distances_in_int16(measure, change):
    x, y = map(change, related(700, (600, 515), factors=4))
    with ls.config(memory="12MB"):
        in_bands = measure.pair(x, y)
    measure.check(x, y, measure.pair(x, y), in_bands)


def test_a_median_that_most_distances_share_is_not_blurred_by_int16():
    corners = np.eye(3, 400, dtype=np.float32)[np.arange(900) % 3] + np.linspace(0, 1, 400, dtype=np.float32)
    y = corners + related(900, (400,))[0] * np.float32(0.005)
    RBF_CKA.check(corners, y, RBF_CKA.pair(corners, y))


def test_neighbors_of_rows_whose_rounding_errors_are_unlike_those_of_the_first_few():
    """A row that repeats 16 values repeats their errors too, so these come near their bounds."""
    x = related(3000, (768,), factors=6)[0].copy()
    rare = np.arange(20, 3000, 70)[:, None] + np.arange(2)
    x[rare.ravel()] = np.tile(x[rare.ravel(), :16] / 3 + 3 * x[0, :16], 48)
    np.testing.assert_array_equal(ls.neighbors(x, k=3), reference.neighbors(x, k=3))


@pytest.mark.parametrize("change", [np.copy, with_massive_rows, with_repeated_rows, with_one_sign])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_neighbors_screened_in_bytes(change, metric):
    x, y = map(change, related(3000, (300, 261), factors=6))
    measure = Measure("rank_similarity", {"k": 2, "metric": metric})
    measure.check(x, y, measure.pair(x, y))


@pytest.mark.parametrize("change", [np.copy, with_massive_rows, with_repeated_columns, with_near_copies])
def test_matches_screened_in_bytes(change):
    x, y = map(change, related(301, (1030, 1100), factors=6))
    found, expected = ls.match_units(x, y), reference.match_units(x, y)
    np.testing.assert_allclose(found.correlations, expected.correlations, atol=1e-10, rtol=0)
    np.testing.assert_array_equal(found.indices, expected.indices)
