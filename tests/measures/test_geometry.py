"""Distances between shapes, the overlap of spans, a layer's dimensions, and Kendall's RSA."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist, squareform
from support import Measure, each, related, rotation

import layersim as ls
from layersim import reference

DISTANCES = SHAPE, GULP, RIDGED = [Measure("shape_distance"), Measure("gulp"), Measure("gulp", {"ridge": 0.01})]
OVERLAP = Measure("eigenspace_overlap")
DIMENSIONS = pytest.mark.parametrize("name", ["participation_ratio", "effective_rank"])
X, Y = related(200, 12, 9, seed=3)
CATEGORIES = pdist((np.arange(40) % 3)[:, None], "hamming")


@pytest.mark.parametrize("module", [ls, reference], ids=["core", "reference"])
def test_the_peers_numbers(module):
    def rsa(method, metric):
        return module.rsa(X[:40], CATEGORIES if "precomputed" in metric else Y[:40], method=method, metric=metric)

    scores_and_theirs = [
        # netrep at 0186b8a, LinearMetric(alpha=1)
        (module.shape_distance(X, Y), 0.9892956870831007),
        (module.shape_distance(*related(200, 12, seed=4)), 1.0259375480138762),
        # ReSi at 24ab9e5
        (module.gulp(X, Y) ** 2, 16.38530532151735),
        (module.gulp(X, Y, ridge=0.01) ** 2, 11.525359620521398),
        (module.eigenspace_overlap(X, Y), 0.2491233022041566),
        # rsatoolbox 1.0.0, given SciPy's cosine distances
        (rsa("kendall", "correlation"), 0.32683585135446497),
        (rsa("kendall", ("correlation", "precomputed")), -0.0032684901747802903),
        (rsa("kendall", "cosine"), 0.22904446858233765),
        (rsa("spearman", "cosine"), 0.3401846232741747),
        (rsa("pearson", "cosine"), 0.33628846181155597),
    ]
    assert_allclose(*zip(*scores_and_theirs, strict=True), rtol=0, atol=1e-11)


def with_singular_values(values, n, p, seed=0):
    """A layer whose centred singular values are these."""
    rng = np.random.default_rng(seed)
    left = np.linalg.qr(np.hstack([np.ones((n, 1)), rng.standard_normal((n, len(values)))]))[0][:, 1:]
    return left * values @ np.linalg.qr(rng.standard_normal((p, len(values))))[0].T


# Distances


@pytest.mark.parametrize("width", [8, 300], ids=["tall", "wide"])
@pytest.mark.parametrize("angle", [0, 1e-10, 1e-7, 1e-4, 1e-2, 1])
def test_distances_keep_their_digits(angle, width):
    """The last of eight orthogonal directions turns, by this angle, towards a ninth."""
    z = with_singular_values(np.ones(9), 60, 9)
    turned = np.column_stack([z[:, :7], z[:, 7] * np.cos(angle) + z[:, 8] * np.sin(angle)])
    x, y = z[:, :8] @ rotation(width)[:8], 3 * turned @ rotation(width + 2, seed=1)[:8] + 1
    chord = 2 * np.sin(angle / 2) / 8**0.5
    expected = [2 * np.arcsin(chord / 2), 2**0.5 * np.sin(angle), 2**0.5 * np.sin(angle) / (1 + 8 * 0.01)]
    for measure, distance in zip(DISTANCES, expected, strict=True):
        assert_allclose([measure.pair(x, y), measure.expected(x, y)], distance, rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("least", [1e-2, 1e-5])
@each([*DISTANCES, Measure("gulp", {"ridge": 1e-12})])
def test_ill_conditioned_layers_that_lie_close(measure, least, dtype, tmp_path):
    x = with_singular_values(np.geomspace(1, least, 20), 500, 20).astype(dtype)
    y = (x @ rotation(20) + 1e-6 * least * related(500, 20)[0]).astype(dtype)
    with pytest.importorskip("h5py").File(tmp_path / "layers.h5", "w") as file:
        measure.check(x, y, measure.pair(x, y), measure.pair(file.create_dataset("x", data=x), y))
    assert measure.pair(x, x.copy()) < 1e-9


@each(DISTANCES)
def test_a_grid_of_distances_is_a_metric(measure):
    layers = [*related(200, 6, 9), *related(200, 6, 3, seed=1), X, X + 1e-9]
    grid = ls.compare(layers, measure=measure.name, **measure.options)
    d = squareform(squareform(grid.values))  # SciPy takes only an exactly symmetric matrix with a zero diagonal
    assert (d[:, None] <= d[:, :, None] + d[None] + 1e-6).all()
    assert d[4, 5] < 1e-6 < 0.1 < d[0, 1]


@pytest.mark.parametrize("shape", [(3000, 70, 70), (500, 20, 31), (30, 100, 100)], ids=str)
def test_swapping_changes_no_bit_of_a_shape_distance(shape):
    x, y = related(*shape, dtype=np.float32)
    if x.shape == y.shape:
        y[:20] = x[:20]
    assert ls.shape_distance(x, y) == ls.shape_distance(y, x) == ls.shape_distance(list(y), x)
    assert ls.shape_distance(x, y) == pytest.approx(math.acos(reference.procrustes(x, y)), abs=5e-6)
    for pair, culprit in (((x, 0 * y), "y"), ((0 * y, x), "x")):
        with pytest.raises(ValueError, match=f"^{culprit} is constant"):
            ls.shape_distance(*pair)


@pytest.mark.parametrize("ridge", [0, 1e-3, 10])
def test_gulp_is_its_formula_of_traces(ridge):
    x, y = ((z - z.mean(0)) / np.linalg.norm(z - z.mean(0)) for z in (X, Y))
    a, b, c = x.T @ x, y.T @ y, x.T @ y
    a_inverse, b_inverse = (np.linalg.pinv(m + ridge * np.eye(len(m))) for m in (a, b))
    terms = a @ a_inverse @ a @ a_inverse, b @ b_inverse @ b @ b_inverse, -2 * a_inverse @ c @ b_inverse @ c.T
    assert ls.gulp(X, Y, ridge=ridge) == pytest.approx(math.sqrt(sum(map(np.trace, terms))), rel=1e-10)


@each([GULP, OVERLAP])
def test_a_span_that_fills_the_space_is_refused(measure):
    x, y = related(20, 40, 3)
    with pytest.raises(ValueError, match=r"x has rank (19|20) on 20 samples.*ranks alone.*gulp\(ridge"):
        measure.pair(x, y)
    RIDGED.check(x, y, RIDGED.pair(x, y))


def test_many_dimensions_draw_a_warning_though_few_hold_the_variance():
    x, y = (z * np.geomspace(1, 1e-3, 100) for z in np.random.default_rng(0).standard_normal((2, 200, 100)))
    for measure in (GULP, OVERLAP):
        with pytest.warns(ls.InterpretationWarning, match=r"chance level .* is 0\.50"):
            measure.pair(x, y)


# Spans about the origin


def test_the_mean_belongs_to_the_span():
    axes = np.eye(10)
    assert ls.eigenspace_overlap(axes[:, :4], axes[:, 2:5] @ rotation(3)) == pytest.approx(2 / 4, abs=1e-14)
    assert ls.eigenspace_overlap(np.full((10, 2), [1e-200, 0]), axes[:, :2]) == pytest.approx(2 / 10 / 2, abs=1e-14)
    with pytest.raises(ValueError, match="x is all zeros"):
        ls.eigenspace_overlap(0 * axes, axes[:, :2])


@pytest.mark.parametrize("offset", [0, 1, 3e3])
@pytest.mark.parametrize("width", [3, 40], ids=["tall", "wide"])
def test_the_overlaps_chance_level_is_its_mean_over_all_shuffles(width, offset):
    x, y = related(6, 3, 2)
    x = (x + offset) @ rotation(width)[:3]
    grid = ls.compare(x, y, measure="eigenspace_overlap")
    OVERLAP.check(x, y, grid[0, 0])
    bases = np.linalg.svd(x)[0][:, :3], np.linalg.qr(y)[0][list(itertools.permutations(range(6)))]
    assert grid.chance[0, 0] == pytest.approx(((bases[0].T @ bases[1]) ** 2).sum() / 720 / width, abs=1e-8)


@each([SHAPE, GULP, OVERLAP])
def test_a_stream_refuses_what_may_need_a_second_pass(measure):
    with pytest.raises(ValueError, match=f"cannot serve {measure.name}, which may need a second pass"):
        measure.stream(X, Y)


def test_a_span_that_a_mean_has_drowned():
    OVERLAP.check(X + 1.2e5, Y, OVERLAP.pair(X + 1.2e5, Y))


# A layer's dimensions


@pytest.mark.parametrize("shape", [(400, 30), (400, 50), (40, 300)], ids=str)
@pytest.mark.parametrize("least", [1, 1e-3, 1e-12])
def test_dimensions_of_a_known_spectrum(shape, least):
    values = np.geomspace(1, least, 30)
    x, shares = with_singular_values(values, *shape), values / values.sum()
    for module in (ls, reference):
        assert module.participation_ratio(x) == pytest.approx((values @ values) ** 2 / np.sum(values**4), rel=1e-10)
        assert module.effective_rank(1e100 * x) == pytest.approx(np.exp(-shares @ np.log(shares)), rel=1e-10)


@DIMENSIONS
@pytest.mark.parametrize("shape", [(2, 5), (300, 1), (9000, 100), (200, 3000), (100, 110)], ids=str)
def test_dimensions_of_float32(name, shape, tmp_path):
    x = related(*shape, dtype=np.float32)[0]
    x[:, shape[1] // 2 :] = x[:, :1] + 100
    with pytest.importorskip("h5py").File(tmp_path / "layers.h5", "w") as file:
        values = [getattr(ls, name)(layer) for layer in (x, file.create_dataset("x", data=x))]
    assert_allclose(values, getattr(reference, name)(x), rtol=5e-6)


@DIMENSIONS
def test_a_mapping_gives_a_dict(name):
    function = getattr(ls, name)
    assert function({3: X, "y": Y[:50]}) == {3: function(X), "y": function(Y[:50])}
    assert function([X, Y]) == {0: function(X), 1: function(Y)}
    with pytest.warns(ls.UndefinedScoreWarning, match="layer 'dead' of x is constant"):
        assert_array_equal(list(function({"dead": 0 * X, "x": X}).values()), [np.nan, function(X)])
    for bad, cause in ((0 * X, "x is constant"), (X[:1], "at least 2 rows"), (X * np.nan, "NaN"), ({}, "no layers")):
        with pytest.raises(ValueError, match=cause):
            function(bad)


@DIMENSIONS
def test_outliers_that_decide_a_dimension_are_named(name):
    x = X.copy()
    x[::50] *= 1000
    with pytest.warns(ls.InterpretationWarning, match="outliers decide the score of x"):
        getattr(ls, name)(x)
    expected = getattr(reference, name)(np.delete(x, np.s_[::50], axis=0))
    assert getattr(ls, name)(x, outliers="drop") == pytest.approx(expected, rel=1e-10)


# Kendall's τ-a


def tau_a(a, b):
    return np.sum(np.sign(a[:, None] - a) * np.sign(b[:, None] - b)) / (len(a) * (len(a) - 1))


def kendall(a, b, module=ls):
    return module.rsa(a, b, method="kendall", metric="precomputed")


@pytest.mark.parametrize("n", [3, 7, 50])
@pytest.mark.parametrize("levels", [(2, 2), (3, 10**6), (10**6, 5), (300, 300), (10**6, 10**6)], ids=str)
def test_kendall_counts_every_pair(n, levels, rng):
    a, b = (np.append([0, 1], rng.integers(count, size=math.comb(n, 2) - 2)) * 1.0 for count in levels)
    assert kendall(a, b) == pytest.approx(tau_a(a, b), abs=1e-15)
    assert kendall(a, b, reference) == pytest.approx(tau_a(a, b), abs=1e-15)


@pytest.mark.parametrize("levels", [3, 10**5, 10**9])
def test_kendall_of_more_values_than_one_task_sorts(levels, rng):
    a = rng.integers(levels, size=math.comb(560, 2))
    b = (a + rng.integers(levels, size=len(a))) // 2
    assert kendall(a, b) == pytest.approx(kendall(a, b, reference), abs=1e-15)


def test_ties_lower_kendalls_score_of_a_layer_with_itself():
    grid = ls.compare({"model": squareform(CATEGORIES)}, measure="rsa", method="kendall", metric="precomputed")
    assert grid[0, 0] == pytest.approx(tau_a(CATEGORIES, CATEGORIES), abs=1e-15)
    assert grid[0, 0] < 0.5


def test_shuffles_give_kendalls_own_scores():
    """Four samples have few enough orders to list."""
    a, b = (squareform(np.array(each, float)) for each in ([1, 2, 3, 5, 8, 13], [2, 1, 1, 7, 9, 4]))
    orders = map(list, itertools.permutations(range(4)))
    expected = {round(tau_a(squareform(a), squareform(b[order][:, order])), 12) for order in orders}
    test = ls.permutation_test(a, b, measure="rsa", method="kendall", metric="precomputed", permutations=400)
    assert set(test.null.round(12)) == expected
    for options in ({"method": "kendall"}, {"metric": "cosine"}, {"metric": ("euclidean", "cosine")}):
        with pytest.raises(ValueError, match="coverage has not been simulated"):
            ls.bootstrap(X, Y, measure="rsa", **options)


def test_kendall_stays_exact_under_a_tolerance_and_refuses_too_many_pairs():
    x, y = related(3100, 8, dtype=np.float32)
    options = {"method": "kendall", "metric": "euclidean"}
    with ls.config(memory="20MB"), pytest.raises(MemoryError, match="ordering all pairs of 3,100 samples"):
        ls.rsa(x, y, tolerance=0.05, **options)
    assert ls.rsa(x[:300], y[:300], tolerance=0.05, **options) == ls.rsa(x[:300], y[:300], **options)
    with pytest.raises(ValueError, match="at most 65,536 samples"):
        ls.rsa(np.arange(65_537), np.arange(65_537), **options)


def test_cosine_dissimilarities_tie_and_need_directions(rng):
    x = rng.integers(1, 4, (60, 3)) * rng.uniform(0.1, 10, (60, 1))
    for method in ("spearman", "kendall"):
        expected = ls.rsa(pdist(x, "cosine").round(10), Y[:60], method=method, metric=("precomputed", "cosine"))
        assert ls.rsa(x, Y[:60], method=method, metric="cosine") == pytest.approx(expected, abs=1e-12)
    x[4] = 0
    with pytest.raises(ValueError, match="no direction in row 4"):
        ls.rsa(x, Y[:60], metric="cosine")
