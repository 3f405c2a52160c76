"""Multiplying over samples and multiplying over features give the same scores."""

import numpy as np
import pytest
from support import DEBIASED_CKA, SECOND_MOMENT_MEASURES, Measure, each, related, rotation

import layersim as ls
from layersim._routes import cross, linear, precision, subspaces

CENTRED = [measure for measure in SECOND_MOMENT_MEASURES if measure.name != "cosine"]


@pytest.fixture(params=["feature route", "sample route"])
def _forced_route(request, monkeypatch, general_routes):
    over_samples, asked = request.param == "feature route", []
    monkeypatch.setattr(linear, "takes_feature_route", lambda *_, **__: asked.append(True) or over_samples)
    monkeypatch.setattr(subspaces, "is_wide", lambda _: asked.append(True) or not over_samples)
    yield
    assert asked, "the planner was never consulted, so no route was forced"


def of_rank_12(n, p, q, dtype):
    """Integer weights keep the rank exact in float32, so that the CCA family is defined at any width."""
    rng = np.random.default_rng(0)
    return (
        ((8 * z).round() @ rng.integers(-4, 5, (12, w))).astype(dtype)
        for z, w in zip(related(n, 12), (p, q), strict=True)
    )


@pytest.mark.usefixtures("_forced_route")
@each(CENTRED)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(200, 1, 7), (200, 30, 20), (60, 60, 59), (40, 250, 3), (40, 200, 250)], ids=str)
def test_either_route_keeps_the_promise(measure, shape, dtype):
    x, y = of_rank_12(*shape, dtype)
    measure.check(x, y, measure.pair(x, y), measure.grid(x, y))


@pytest.mark.usefixtures("_forced_route")
@pytest.mark.parametrize("measure", ["cka", "cca_r2"])
def test_either_route_gives_the_chance_level(measure):
    x, y = of_rank_12(50, 70, 9, np.float64)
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


@pytest.mark.usefixtures("general_routes")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(900, 30, 20), (340, 200, 10), (300, 4, 700)], ids=["tall", "squarish", "wide"])
@pytest.mark.parametrize("outlier", [1, 1e7])
def test_a_debiased_hsic_skips_the_own_norms_unless_a_row_cancels(outlier, shape, dtype, monkeypatch):
    x, y = related(*shape, dtype=dtype)
    x[3] *= outlier
    y[3] *= outlier
    found, products = [], cross.products
    monkeypatch.setattr(cross, "products", lambda *arguments: found.append(products(*arguments)) or found[-1])
    measure = Measure("hsic", {"debiased": True})
    measure.check(x, y, measure.pair(x, y))
    assert [each is not None for each in found] == [outlier == 1]


@pytest.fixture
def passes(monkeypatch):
    """The arithmetic and the number of layers of each pass over the linear kernels of more than a few rows."""
    if not precision.INT16_PAYS:
        pytest.skip("this instruction set never takes int16")
    made, tile_products = [], linear._tile_products

    def recorded(grams, *arguments):
        if grams.n > 100:
            made.append((grams.arithmetic, len(grams)))
        return tile_products(grams, *arguments)

    monkeypatch.setattr(linear, "_tile_products", recorded)
    return made


def test_debiased_noise_wastes_no_pass_in_int16(passes, rng):
    x, y = rng.standard_normal((2, 500, 4000), np.float32)
    DEBIASED_CKA.check(x, y, DEBIASED_CKA.pair(x, y))
    assert passes == [("float32", 2)]


def test_a_debiased_grid_does_again_only_the_pairs_that_int16_was_too_coarse_for(passes, rng):
    shared = rng.standard_normal((500, 4))
    layers = [shared @ rng.standard_normal((4, 4000)) + rng.standard_normal((500, 4000)) for _ in range(6)]
    layers = [layer.astype(np.float32) for layer in (*layers, rng.standard_normal((500, 4000)))]
    scores = ls.compare(layers, debiased=True, pairs=[(0, 1), (2, 3), (4, 5), (5, 6)]).values
    for i, j in [(0, 1), (5, 6)]:
        DEBIASED_CKA.check(layers[i], layers[j], scores[i, j])
    assert passes == [("int16", 7), ("float32", 2)]


def test_a_large_covariance_is_contiguous_and_right():
    x, y = related(60, 501, 333)
    found = ls.covariance(x, y)
    assert found.flags.c_contiguous
    np.testing.assert_allclose(found, ls.reference.covariance(x, y), atol=1e-12)
