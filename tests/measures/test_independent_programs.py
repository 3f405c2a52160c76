"""The core and the reference against programs that other people wrote."""

import numpy as np
import pytest
from support import related

import layersim as ls
from layersim import reference

pytestmark = pytest.mark.parametrize("ours", [ls, reference], ids=["core", "reference"])

X, Y = related(150, 9, 6)


def close_to(expected):
    return pytest.approx(expected, abs=1e-10)


def test_covariance_and_hsic_match_numpy(ours):
    joint = np.cov(X, Y, rowvar=False)
    assert ours.covariance(X) == close_to(joint[:9, :9])
    assert ours.covariance(X, Y) == close_to(joint[:9, 9:])
    assert ours.covariance(X, ddof=0) == close_to(np.cov(X, rowvar=False, ddof=0))
    assert ours.hsic(X, Y) == close_to(np.sum(joint[:9, 9:] ** 2))


def test_cosine_matches_scipy(ours):
    distance = pytest.importorskip("scipy.spatial.distance")
    assert ours.cosine(X[:, :6], Y) == close_to(1 - distance.cosine(X[:, :6].ravel(), Y.ravel()))


def test_cca_gives_the_cosines_of_scipys_subspace_angles(ours):
    linalg = pytest.importorskip("scipy.linalg")
    angles = linalg.subspace_angles(X - X.mean(0), Y - Y.mean(0))
    assert ours.cca(X, Y).correlations == close_to(np.cos(angles)[::-1])


def test_svcca_is_cca_after_scikit_learns_pca(ours):
    linalg, decomposition = pytest.importorskip("scipy.linalg"), pytest.importorskip("sklearn.decomposition")
    x, y = (decomposition.PCA(0.8, svd_solver="full").fit_transform(layer) for layer in (X, Y))
    result = ours.svcca(X, Y, variance=0.8)
    assert result.ranks == (x.shape[1], y.shape[1])
    assert result.correlations == close_to(np.cos(linalg.subspace_angles(x, y))[::-1])


def test_regression_matches_scikit_learn(ours):
    models, metrics = pytest.importorskip("sklearn.linear_model"), pytest.importorskip("sklearn.metrics")
    predicted = models.LinearRegression().fit(Y, X).predict(Y)
    assert ours.regression_r2(X, Y) == close_to(metrics.r2_score(X, predicted, multioutput="variance_weighted"))


def test_procrustes_matches_scipys_disparity(ours):
    disparity = pytest.importorskip("scipy.spatial").procrustes(X[:, :6], Y)[2]
    assert 1 - ours.procrustes(X[:, :6], Y) ** 2 == close_to(disparity)


def test_kernels_match_scikit_learn(ours):
    pairwise = pytest.importorskip("sklearn.metrics.pairwise")
    center = pytest.importorskip("sklearn.preprocessing").KernelCenterer().fit_transform
    kx, ky = (pairwise.rbf_kernel(layer, gamma=1 / (2 * 3.0**2)) for layer in (X, Y))
    assert ours.gram(X, kernel="rbf", sigma=3.0, center=False) == close_to(kx)
    assert ours.gram(X, kernel="rbf", sigma=3.0) == close_to(center(kx))
    assert ours.gram(X) == close_to(center(pairwise.linear_kernel(X)))
    assert ours.hsic(X, Y, kernel="rbf", sigma=3.0) == close_to(np.sum(center(kx) * center(ky)) / 149**2)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_neighbors_match_scikit_learn(ours, metric):
    search = pytest.importorskip("sklearn.neighbors").NearestNeighbors(n_neighbors=7, metric=metric)
    expected = np.sort(search.fit(X).kneighbors(return_distance=False))
    np.testing.assert_array_equal(ours.neighbors(X, k=7, metric=metric), expected)


def test_heat_trace_matches_scipys_exponential_of_the_laplacian(ours):
    linalg, csgraph = pytest.importorskip("scipy.linalg"), pytest.importorskip("scipy.sparse.csgraph")
    graph = pytest.importorskip("sklearn.neighbors").kneighbors_graph(X, 5).toarray()
    laplacian = csgraph.laplacian(np.maximum(graph, graph.T), normed=True)
    times = [0.1, 1.0, 3.0]
    assert ours.heat_trace(X, times=times) == close_to([np.trace(linalg.expm(-t * laplacian)) / 150 for t in times])


@pytest.mark.parametrize("metric", ["correlation", "euclidean"])
@pytest.mark.parametrize("method", ["spearman", "pearson"])
def test_rsa_matches_scipy(ours, method, metric):
    stats, distance = pytest.importorskip("scipy.stats"), pytest.importorskip("scipy.spatial.distance")
    expected = getattr(stats, f"{method}r")(distance.pdist(X, metric), distance.pdist(Y, metric)).statistic
    assert ours.rsa(X, Y, method=method, metric=metric) == close_to(expected)


def test_rsa_averages_ties_as_scipy_does(ours):
    stats, distance = pytest.importorskip("scipy.stats"), pytest.importorskip("scipy.spatial.distance")
    x, y = X.round(), Y.round()
    expected = stats.spearmanr(distance.pdist(x), distance.pdist(y)).statistic
    assert ours.rsa(x, y, metric="euclidean") == close_to(expected)


@pytest.mark.slow  # dcor compiles itself on import.
@pytest.mark.filterwarnings("ignore:::numba", "ignore:::dcor")
def test_distance_correlation_and_u_centering_match_dcor(ours):
    dcor = pytest.importorskip("dcor")
    assert ours.distance_correlation(X, Y) == close_to(dcor.distance_correlation(X, Y))
    dx, dy = (dcor.distances.pairwise_distances(layer) for layer in (X, Y))
    assert ours.hsic(dx, dy, kernel="precomputed", debiased=True) == close_to(dcor.u_distance_covariance_sqr(X, Y))
    assert ours.cka(dx, dy, kernel="precomputed", debiased=True) == close_to(dcor.u_distance_correlation_sqr(X, Y))
