"""Layers of deficient or saturated rank, and scores that are undefined."""

import tracemalloc

import numpy as np
import pytest
from support import ALL_MEASURES, CCA, RBF_CKA, Measure, check_everywhere, each, interfaces, related, streamed

import layersim as ls

WHITENING = [measure for measure in ALL_MEASURES if measure.whitens]
SATURATING = [CCA, Measure("cca_r2"), Measure("svcca", {"variance": 1.0}), Measure("pwcca"), Measure("regression_r2")]

DEFICIENT = {
    "dead": (lambda x: np.c_[x[:, :9], np.zeros((len(x), 3))], 9),
    "constant": (lambda x: np.c_[np.full((len(x), 3), 0.1), x[:, :9]], 9),
    "duplicated": (lambda x: np.c_[x[:, :8], x[:, :4]], 8),
    "rows sum to zero": (lambda x: x - x.mean(axis=1, keepdims=True), 11),
    "layer norm": (lambda x: (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) * np.arange(1, 13) + 0.5, 11),
}


def assert_undefined(measure, x, y, name, cause):
    """The pair call raises, and a grid and a stream give NaN and name the layer."""
    with pytest.raises(ValueError, match=cause):
        measure.pair(x, y)
    for score in interfaces(measure)[1:]:
        with pytest.warns(ls.InterpretationWarning) as caught:
            assert np.isnan(score(x, y))
        assert any(repr(name) in str(warning.message) for warning in caught)


@pytest.mark.parametrize("n", [200, 6000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", DEFICIENT)
def test_cca_stops_at_the_rank_and_reports_it(kind, dtype, n):
    change, rank = DEFICIENT[kind]
    x, y = related(n, 12, 15)
    x, y = change(x).astype(dtype), y.astype(dtype)
    result = ls.cca(x, y)
    assert result.ranks == (rank, 15)
    assert len(result.correlations) == rank
    assert ls.compare(x, y, measure="cca").ranks == streamed(x, y, 150).compare("cca").ranks == ((rank,), (15,))
    for measure in WHITENING:
        check_everywhere(measure, y, x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("weakest", "rank"), [(1e-5, 30), (1e-7, 29)])
def test_the_cut_falls_at_rtol(weakest, rank, dtype):
    x, y = related(5000, 30)
    u, _, vt = np.linalg.svd(x - x.mean(0), full_matrices=False)
    x = ((u * np.r_[np.ones(29), weakest]) @ vt).astype(dtype)
    assert ls.cca(x, y.astype(dtype)).ranks == (rank, 30)
    assert ls.cca(x, y.astype(dtype), rtol=1e-3).ranks == (29, 30)


def test_the_rank_ignores_the_columns_scales():
    x, y = related(200, 12)
    scaled = x * np.geomspace(1e-30, 1e30, 12)
    for score in interfaces(CCA):
        CCA.check(x, y, score(scaled, y))


def test_a_layer_against_one_of_its_columns():
    x = related(200, 12)[0]
    assert ls.cca(x, x[:, 4]).correlations == pytest.approx([1], abs=1e-12)
    for score in interfaces(CCA):
        assert 1 - 1e-12 <= score(x, x[:, 4]) <= 1


def test_two_single_columns_give_the_absolute_pearson_r(rng):
    x, noise = rng.standard_normal((2, 200))
    for score in interfaces(CCA):
        assert score(x, noise - x) == pytest.approx(-np.corrcoef(x, noise - x)[0, 1], abs=1e-12)


@pytest.mark.parametrize("widths", [(20, 50), (50, 20)])
def test_pwcca_of_unequal_widths_ignores_an_offset(widths):
    measure = Measure("pwcca")
    x, y = related(1000, *widths)
    measure.check(x, y, *(score(x + offset, y - offset) for score in interfaces(measure) for offset in (0, 100)))


def test_pwcca_with_forced_ties_ignores_the_order_of_the_rows(rng):
    measure = Measure("pwcca")
    x, y = related(100, 60)
    orders = [rng.permutation(100) for _ in range(3)]
    measure.check(x, y, *(score(x[order], y[order]) for score in interfaces(measure) for order in orders))


def test_cca_of_wide_layers_names_the_remedies(rng):
    x, y = rng.standard_normal((2, 64, 3136))
    with pytest.raises(ValueError, match="rank") as caught:
        ls.cca(x, y)
    for remedy in "cka(debiased=True)", "svcca(components=", "ridge":
        assert remedy in str(caught.value)


def test_ridge_cca_of_wide_layers_needs_no_square_of_the_width(rng):
    measure = Measure("cca", {"ridge": 0.1})
    x, y = rng.standard_normal((2, 64, 3136))
    tracemalloc.start()
    try:
        with ls.config(memory="30MB"):  # One p × p array takes 79 MB.
            values = measure.pair(x, y), measure.grid(x, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 30e6
    measure.check(x, y, *values)


@each(SATURATING)
def test_a_rank_of_n_minus_one_is_undefined(measure):
    x, y = related(20, 5, 19)
    assert_undefined(measure, x, y, "y", "rank")
    check_everywhere(measure, x, y[:, :18])


def test_regression_takes_a_target_of_any_rank():
    check_everywhere(Measure("regression_r2"), *related(20, 40, 5))


TAKE_CONSTANTS = ("hsic", "cosine", "row_cosine", "angular_distance", "eigenspace_overlap", "gradient_cka")


@each([measure for measure in ALL_MEASURES if measure.name not in TAKE_CONSTANTS])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_constant_layer_is_undefined(measure, dtype):
    x = related(60, 6, dtype=dtype)[0]
    assert_undefined(measure, x, np.tile(x[0], (60, 1)), "y", "constant|same dissimilarity")


@each([measure for measure in ALL_MEASURES if measure.name == "hsic"])
def test_the_hsic_of_a_constant_layer_is_zero(measure):
    for score in interfaces(measure):
        assert score(related(60, 6)[0], np.full((60, 6), 0.1)) == 0


def test_the_cosine_of_a_zero_layer_is_undefined():
    assert_undefined(Measure("cosine"), np.zeros((60, 6)), related(60, 6)[1], "x", "zero")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("layer", [np.eye(30), 3 * np.eye(30) + 0.5, np.eye(30, 1)], ids=["eye", "shifted", "one row"])
def test_a_u_centred_norm_of_zero_is_undefined(layer, dtype):
    y = related(30, 6, dtype=dtype)[1]
    assert_undefined(Measure("cka", {"debiased": True}), layer.astype(dtype), y, "x", "debiased")


def test_a_median_distance_of_zero_names_sigma():
    x, y = related(10, 4)
    x[:8] = x[0]
    assert_undefined(RBF_CKA, x, y, "x", r"median.*zero.*sigma")
    check_everywhere(Measure("cka", {"kernel": "rbf", "sigma": 1.0}), x, y)


@each([measure for measure in ALL_MEASURES if measure.name not in ("hsic", "gradient_cka")])
@pytest.mark.parametrize("fault", [0.0, np.nan], ids=["constant", "nan"])
def test_an_undefined_layer_spoils_only_its_own_cells(measure, fault):
    x, y = related(150, 4)
    bad = np.zeros_like(x)
    bad[70, 1] = fault
    a, b = {"first": x, "broken": bad, "last": y}, {"left": y, "right": x + y}
    sources = [lambda: ls.compare(a, b, measure=measure.name, **measure.options)]
    if measure.streams and fault == 0:
        sources.append(lambda: streamed(a, b, 40).compare(measure.name, **measure.options))
    for source in sources:
        with pytest.warns(ls.InterpretationWarning) as caught:
            grid = source()
        assert sum("broken" in str(warning.message) for warning in caught) == 1
        assert list(grid.undefined) == ["broken"]
        assert np.isnan(grid["broken"]).all()
        for row in "first", "last":
            for column in b:
                measure.check(a[row], b[column], grid[row, column])


@pytest.mark.parametrize("scale", [1, 0.1, 1e100])
@pytest.mark.parametrize("n", [4, 30])
def test_a_debiased_rbf_score_of_equidistant_rows_is_undefined(n, scale):
    x, y = related(n, 6)
    y[1] *= 3000
    for layer in np.eye(n, 41, 3) * scale, (np.eye(n, 41, 3) + x[0, 0]) * scale:
        assert_undefined(Measure("cka", {"kernel": "rbf", "debiased": True}), layer, y, "x", "debiased")


@pytest.mark.parametrize("method", ["spearman", "pearson"])
def test_rsa_of_rows_that_all_correlate_perfectly_is_undefined(method):
    x, y = related(50, 2, 6)
    assert_undefined(Measure("rsa", {"method": method}), np.sort(x, axis=1), y, "x", "same dissimilarity")


def test_forced_ties_stay_tied_in_an_ill_conditioned_stream():
    x, y = related(34, 18, 19)
    x = x[np.arange(34) % 7] + 5e-5 * x
    check_everywhere(Measure("pwcca"), x.astype(np.float32), y.astype(np.float32))


@each([CCA, Measure("pwcca"), Measure("regression_r2"), Measure("svcca", {"variance": 1.0})])
def test_an_ill_conditioned_stream_says_why_it_has_no_score(measure, rng):
    strong, weak, noise = rng.standard_normal((3, 300, 1))
    x, y = weak + noise / 2, np.c_[strong, strong + 8e-7 * weak]
    measure = Measure(measure.name, {**measure.options, "rtol": 1e-7})
    stream = streamed({"x": x, "sound": strong}, {"y": y, "sound": strong + weak}, 100)
    with pytest.warns(ls.UndefinedScoreWarning, match="'y' of b has a condition number of .e.06.*pass whole arrays"):
        grid = stream.compare(measure.name, **measure.options)
    assert list(grid.undefined) == ["y"]
    assert np.isnan(grid["x", "y"])
    measure.check(x, strong + weak, grid["x", "sound"])
    measure.check(x, y, measure.pair(x, y))


def test_no_ill_conditioned_stream_is_wrong_by_luck():
    for seed in range(200):
        strong, weak, noise = np.random.default_rng(seed).standard_normal((3, 300, 1))
        stream = streamed(weak + noise / 2, np.c_[strong, strong + 8e-7 * weak], 100)
        assert np.isnan(stream.compare("cca", rtol=1e-7)[0, 0]), seed


def test_a_weak_direction_that_does_not_matter_keeps_its_stream_score(rng):
    strong, weak, noise = rng.standard_normal((3, 300, 1))
    x, y = strong + noise / 2, np.c_[strong, strong + 1e-5 * weak]
    assert CCA.stream(x, y) == pytest.approx(CCA.expected(x, y), abs=5e-7)


@pytest.mark.parametrize("name", ["cka", "hsic"])
def test_a_debiased_stream_that_cancels_says_so(name, rng):
    x, y = np.eye(200) + 1e-6 * rng.standard_normal((200, 200)), rng.standard_normal((200, 5))
    with pytest.warns(ls.UndefinedScoreWarning, match="'x' of a has rows so nearly orthogonal"):
        assert np.isnan(streamed({"x": x}, {"y": y}, 50).compare(name, debiased=True)["x", "y"])


def test_pwcca_with_a_correlation_of_zero_ignores_the_order_of_rows_and_features(rng):
    basis = np.linalg.qr(np.c_[np.ones(200), rng.standard_normal((200, 8))])[0][:, 1:]
    x, y = basis[:, :5] @ rng.standard_normal((5, 5)), np.c_[basis[:, 0] + basis[:, 5], basis[:, 6]]
    rows = rng.permutation(200)
    check_everywhere(Measure("pwcca"), x, y)
    assert ls.pwcca(x[rows, ::-1], y[rows]) == pytest.approx(ls.pwcca(x, y), abs=1e-10)
    assert 0.1 < ls.pwcca(x, y) < 0.7


def test_the_rank_survives_a_last_pivot_that_rounds_to_almost_nothing():
    # Whether the Cholesky factor of a singular matrix exists, and how small its last pivot is, turns on the last bits.
    for seed in range(3000):
        x = np.random.default_rng(seed).standard_normal((30, 3 + seed % 3))
        x -= x.mean(axis=1, keepdims=True)
        assert ls.cca(x, x[:, 0]).ranks[0] == x.shape[1] - 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("options", [{"components": 20}, {"variance": 0.5}])
def test_svcca_keeps_a_tie_whole(rng, dtype, options):
    x = rng.normal(size=(500, 40))
    y = x[:, :30] * np.geomspace(10, 1, 30) + rng.normal(size=(500, 30))
    whitened = np.linalg.qr(x - x.mean(0))[0].astype(dtype)
    expected = ls.reference.svcca(whitened, y, **options)
    assert expected.ranks[0] == 40
    for order in (np.arange(500), rng.permutation(500)):
        result = ls.svcca(whitened[order], y[order], **options)
        assert (result.ranks, result.mean) == (expected.ranks, pytest.approx(expected.mean, abs=1e-8))
