"""The measures of pairs of samples, to a tolerance."""

import numpy as np
import pytest
from estimates import EXACT_PROMISE, assert_calibrated, assert_estimated, decaying, true_errors
from scipy import stats
from scipy.spatial.distance import pdist

import layersim as ls
from layersim import reference

# Repeating every row equally often changes no biased score, so the reference can give that of many rows.
DISTINCT, REPEATS = 1000, 40
FEW = decaying(DISTINCT, 24, 4)
X, Y, GRAD_X, GRAD_Y = (np.tile(each, (REPEATS, 1)) for each in FEW)
LOOSE = {"tolerance": 2e-2}

BIASED = {
    "rbf": ("cka", {"kernel": "rbf"}, lambda: reference.cka(*FEW[:2], kernel="rbf")),
    "sigma": ("cka", {"kernel": "rbf", "sigma": 9.0}, lambda: reference.cka(*FEW[:2], kernel="rbf", sigma=9.0)),
    "distance": ("distance_correlation", {}, lambda: reference.distance_correlation(*FEW[:2])),
    "gradient": ("gradient_cka", {"grad_x": GRAD_X, "grad_y": GRAD_Y}, lambda: reference.gradient_cka(*FEW)),
}


@pytest.mark.parametrize("name", BIASED)
def test_errors_are_calibrated(name):
    measure, options, exact = BIASED[name]
    grids = [ls.compare(X, Y, measure=measure, seed=seed, **options, **LOOSE) for seed in range(20)]
    assert_calibrated(np.array([grid[0, 0] for grid in grids]) - exact(), [grid.error[0, 0] for grid in grids])


@pytest.mark.parametrize("metric", ["correlation", "euclidean"])
@pytest.mark.parametrize("method", ["pearson", "spearman"])
def test_rsa(method, metric):
    # Each distinct pair comes REPEATS² times, and the copies of a row are at distance 0.
    zeros = round(DISTINCT * (REPEATS - 1) / REPEATS / 2)
    both = (np.r_[pdist(each, metric), np.zeros(zeros)] for each in FEW[:2])
    exact = {"pearson": stats.pearsonr, "spearman": stats.spearmanr}[method](*both).statistic
    assert_estimated(ls.compare(X, Y, measure="rsa", method=method, metric=metric, **LOOSE), [X], [Y], exact)


def test_spearman_keeps_true_ties_and_parts_near_ones():
    classes = np.eye(4)[np.argmax(FEW[0][:, :4], axis=1)]
    zeros = round(DISTINCT * (REPEATS - 1) / REPEATS / 2)
    exact = stats.spearmanr(*(np.r_[pdist(each), np.zeros(zeros)] for each in (classes, FEW[1]))).statistic
    tied = np.tile(classes, (REPEATS, 1))
    assert_estimated(ls.compare(tied, Y, measure="rsa", metric="euclidean", **LOOSE), [tied], [Y], exact)
    # The order of these distances lies in digits that no histogram keeps, so they need the exact way.
    with ls.config(memory="200MB"), pytest.raises(MemoryError, match="ranking all pairs"):
        ls.rsa(tied + 1e-7 * X[:, :4], Y, metric="euclidean", **LOOSE)


@pytest.mark.parametrize(("measure", "debiased"), [("cka", True), ("hsic", False), ("hsic", True)])
def test_rbf_kernels_of_distinct_rows(measure, debiased):
    x, y = decaying(16_000, 24, dtype=np.float32)
    assert_estimated(ls.compare(x, y, measure=measure, kernel="rbf", debiased=debiased, **LOOSE), [x], [y])


def test_each_bandwidth_has_its_error():
    grids = ls.compare(X, Y, kernel="rbf", bandwidth=[0.4, 2.0], **LOOSE)
    for grid, bandwidth in zip(grids.values(), (0.4, 2.0), strict=True):
        assert_estimated(grid, [X], [Y], reference.cka(*FEW[:2], kernel="rbf", bandwidth=bandwidth))


def test_a_smaller_tolerance_visits_more():
    loose, tight = (ls.compare(X, Y, kernel="rbf", tolerance=tolerance) for tolerance in (2e-2, 8e-4))
    assert loose.error > 8e-4
    assert_estimated(tight, [X], [Y], reference.cka(*FEW[:2], kernel="rbf"))


def test_far_rows_are_not_left_to_chance():
    x, y = (each.copy() for each in FEW[:2])
    x[7] *= 300
    y[7] *= 100
    a, b = (np.tile(each, (REPEATS, 1)) for each in (x, y))
    grid = ls.compare(a, b, measure="distance_correlation", **LOOSE)
    assert_estimated(grid, [a], [b], reference.distance_correlation(x, y))


def test_a_few_duplicates_are_not_missed(rng):
    """They are all that these narrow kernels share, and a round of blocks would seldom hold one such pair."""
    x, y = rng.standard_normal((2, 12_000, 40), np.float32)
    x[:10], y[:10] = x[10:20], y[10:20]
    grid = ls.compare(x, y, kernel="rbf", bandwidth=0.15, debiased=True, **LOOSE)
    assert grid[0, 0] > 0.1
    assert true_errors(grid, [x], [y]) <= grid.error


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_any_scale(scale):
    grid = ls.compare(X * scale + 50 * scale, Y, kernel="rbf", **LOOSE)
    assert_estimated(grid, [X], [Y], reference.cka(*FEW[:2], kernel="rbf"))


def test_the_threads_do_not_change_the_bits():
    scores = set()
    for threads in (1, 3):
        with ls.config(threads=threads):
            scores.add(ls.cka(X, Y, kernel="rbf", **LOOSE))
    assert len(scores) == 1


@pytest.mark.parametrize("options", [{"kernel": "rbf"}, {"measure": "distance_correlation"}])
def test_dead_and_bad_layers_do_not_cost_the_shortcut(options):
    bad = Y.copy()
    bad[30_000, 2] = np.inf
    with pytest.warns(ls.UndefinedScoreWarning):
        grid = ls.compare({"x": X, "dead": np.full_like(X, 2.5), "bad": bad}, {"y": Y}, **options, **LOOSE)
    assert "is constant" in grid.undefined["dead"]
    assert "infinity at row 30000, column 2" in grid.undefined["bad"]
    assert grid.error[0, 0] > EXACT_PROMISE


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_overlap(metric):
    x, noise = decaying(16_000, 40, dtype=np.float32)
    y = x + noise[::-1] / 4
    exact = ls.neighborhood_overlap(x, y, metric=metric)
    grids = [ls.compare(x, y, measure="neighborhood_overlap", metric=metric, seed=s, tolerance=0.01) for s in range(20)]
    assert all(grid.error <= 0.01 for grid in grids)
    assert_calibrated([grid[0, 0] - exact for grid in grids], [grid.error[0, 0] for grid in grids])
    assert grids[0].chance[0, 0] == 30 / 15_999
