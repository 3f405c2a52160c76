"""Multiplying over samples and multiplying over features give the same scores."""

import numpy as np
import pytest
from support import DEBIASED_CKA, SECOND_MOMENT_MEASURES, Measure, each, related, rotation

import layersim as ls

CENTRED = [measure for measure in SECOND_MOMENT_MEASURES if not measure.pairs_columns]


def of_rank_12(n, p, q, dtype):
    """Integer weights keep the rank exact in float32, so that the CCA family is defined at any width."""
    rng = np.random.default_rng(0)
    return (
        ((8 * z).round() @ rng.integers(-4, 5, (12, w))).astype(dtype)
        for z, w in zip(related(n, 12), (p, q), strict=True)
    )


@each(CENTRED)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "shape", [(200, 1, 7), (200, 30, 20), (60, 60, 59), (40, 250, 3), (40, 200, 250), (40, 900, 700)], ids=str
)
def test_either_route_keeps_the_promise(measure, shape, dtype):
    x, y = of_rank_12(*shape, dtype)
    measure.check(x, y, measure.pair(x, y), measure.grid(x, y))


@pytest.mark.parametrize("measure", ["cka", "cca_r2"])
@pytest.mark.parametrize("widths", [(14, 9), (900, 400)], ids=["feature route", "sample route"])
def test_either_route_gives_the_chance_level(measure, widths):
    x, y = of_rank_12(50, *widths, np.float64)
    kx, ky = ls.reference.gram(x), ls.reference.gram(y)
    expected = {"cka": np.trace(kx) * np.trace(ky) / np.linalg.norm(kx) / np.linalg.norm(ky), "cca_r2": 12}[measure]
    assert ls.compare(x, y, measure=measure).chance[0, 0] == pytest.approx(expected / 49, abs=1e-10)


@pytest.mark.parametrize(
    ("shape", "measure"),
    [((300_000, 4), "cka"), ((300_000, 4), "cca"), ((16, 100_000), "cka"), ((16, 100_000), "procrustes")],
)
def test_the_planner_avoids_the_square_that_would_not_fit(shape, measure):
    x, y = related(*shape, dtype=np.float32)
    with ls.config(memory="50MB"):
        score = Measure(measure).pair(x, y)
    Measure(measure).check(x, y, score)


@pytest.mark.parametrize("least", [[0.0], [1e-4, 3e-5, 1e-6], [0.0, 0.0, 1e-9]], ids=["zero", "apart", "crowded"])
def test_procrustes_with_tiny_singular_values(least, rng):
    basis = np.linalg.qr(np.c_[np.ones(300), rng.standard_normal((300, 60))])[0][:, 1:]
    values = np.r_[np.linspace(1, 0.5, 60 - len(least)), least]
    x, y = basis * values @ rotation(60, 1), basis @ rotation(60, 2)
    assert ls.procrustes(x, y) == pytest.approx(values.sum() / np.linalg.norm(values) / 60**0.5, abs=2e-11)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", ["hsic", "procrustes", "regression_r2"])
def test_a_measure_alone_gives_the_grid_that_it_gives_among_others(name, dtype):
    x, y = related(700, 70, 20, dtype=dtype)
    layers = {"x": x, "y": y, "both": np.c_[x, y]}
    alone, among = (ls.compare(layers, {"y": y, "x": x}, measure=names)[name] for names in ([name], [name, "cca"]))
    np.testing.assert_allclose(alone.values, among.values, rtol=1e-10 if dtype is np.float64 else 5e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(900, 30, 20), (340, 200, 10), (300, 4, 700)], ids=["tall", "squarish", "wide"])
@pytest.mark.parametrize("outlier", [1, 1e7])
def test_a_debiased_hsic_is_right_whether_or_not_a_row_cancels(outlier, shape, dtype):
    x, y = related(*shape, dtype=dtype)
    x[3] *= outlier
    y[3] *= outlier
    measure = Measure("hsic", {"debiased": True})
    measure.check(x, y, measure.pair(x, y))


def test_a_debiased_grid_is_right_where_int16_is_too_coarse_for_some_pairs(rng):
    shared = rng.standard_normal((500, 4))
    layers = [shared @ rng.standard_normal((4, 4000)) + rng.standard_normal((500, 4000)) for _ in range(6)]
    layers = [layer.astype(np.float32) for layer in (*layers, rng.standard_normal((500, 4000)))]
    scores = ls.compare(layers, debiased=True, pairs=[(0, 1), (2, 3), (4, 5), (5, 6)]).values
    for i, j in [(0, 1), (5, 6)]:
        DEBIASED_CKA.check(layers[i], layers[j], scores[i, j])


def test_a_large_covariance_is_contiguous_and_right():
    x, y = related(60, 501, 333)
    found = ls.covariance(x, y)
    assert found.flags.c_contiguous
    np.testing.assert_allclose(found, ls.reference.covariance(x, y), atol=1e-12)
