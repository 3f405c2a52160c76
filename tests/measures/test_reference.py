"""The reference judges the core, so it is itself judged against arithmetic with 80 digits."""

import inspect
import tracemalloc
from decimal import Decimal, localcontext

import numpy as np
import pytest
from support import ALL_MEASURES, SECOND_MOMENT_MEASURES, each, related

import layersim as ls
from layersim import reference

exactly = np.frompyfunc(Decimal, 1, 1)


@pytest.fixture(autouse=True)
def eighty_digits():
    with localcontext() as context:
        context.prec, context.Emin = 80, -(10**15)
        yield


def linear_kernel(x):
    x = exactly(x.astype(np.float64))
    return x @ x.T


def squared_distances(x):
    k = linear_kernel(x)
    return np.diag(k)[:, None] + np.diag(k) - 2 * k


def rbf_kernel(x, bandwidth):
    distances = squared_distances(x)
    ordered = np.sort(distances.ravel())
    median = (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2
    return np.exp(-distances / (2 * Decimal(bandwidth) ** 2 * median))


def centered(k, debiased):
    n = len(k)
    if not debiased:
        return k - k.sum(0) / n - k.sum(1)[:, None] / n + k.sum() / n**2
    np.fill_diagonal(k, 0)
    k = k - k.sum(0) / (n - 2) - k.sum(1)[:, None] / (n - 2) + k.sum() / ((n - 1) * (n - 2))
    np.fill_diagonal(k, 0)
    return k


def exact_cka(kx, ky, debiased=False):
    kx, ky = centered(kx, debiased), centered(ky, debiased)
    return float((kx * ky).sum() / ((kx * kx).sum() * (ky * ky).sum()).sqrt())


def with_outlier(x, y, factor=1e6):
    x[7] *= factor
    y[7] *= factor
    return x, y


HARD = {
    "offset": lambda x, y: (x + 1e12, y - 1e9),
    "scale": lambda x, y: (x * 1e300, y * 1e-300),
    "outlying row": with_outlier,
    "far clusters": lambda x, y: (x + 1e7 * (np.arange(len(x)) % 5 == 0)[:, None], y),
    "huge constant column": lambda x, y: (np.c_[x, np.full(len(x), 2.0**60)], y),
}


@pytest.mark.parametrize("debiased", [False, True])
@pytest.mark.parametrize("kind", HARD)
def test_linear_cka(kind, debiased):
    x, y = HARD[kind](*related(30, 4, 3))
    expected = exact_cka(linear_kernel(x), linear_kernel(y), debiased)
    assert reference.cka(x, y, debiased=debiased) == pytest.approx(expected, abs=1e-13)


def test_debiased_linear_cka_of_many_rows_with_an_outlier():
    x, y = with_outlier(*related(530, 2))
    expected = exact_cka(linear_kernel(x), linear_kernel(y), debiased=True)
    assert reference.cka(x, y, debiased=True) == pytest.approx(expected, abs=1e-13)


@pytest.mark.parametrize("debiased", [False, True])
@pytest.mark.parametrize("bandwidth", [0.02, 0.5, 1000])
@pytest.mark.parametrize("kind", HARD)
def test_rbf_cka(kind, bandwidth, debiased):
    x, y = HARD[kind](*related(16, 40, 30))
    expected = exact_cka(rbf_kernel(x, bandwidth), rbf_kernel(y, bandwidth), debiased)
    score = reference.cka(x, y, kernel="rbf", bandwidth=bandwidth, debiased=debiased)
    assert score == pytest.approx(expected, abs=1e-11)


@pytest.mark.parametrize("kind", HARD)
def test_distances(kind):
    x, y = HARD[kind](*related(30, 4, 3))
    dx, dy = squared_distances(x), squared_distances(y)
    assert reference.distance_correlation(x, y) ** 2 == pytest.approx(exact_cka(np.sqrt(dx), np.sqrt(dy)), abs=1e-13)
    nearest = np.sort(np.argsort(dx, axis=1)[:, 1:4])
    np.testing.assert_array_equal(reference.neighbors(x, k=3), nearest)


@each([measure for measure in ALL_MEASURES if measure.name != "hsic"])
def test_powers_of_two_change_nothing(measure):
    x, y = related(40, 6)
    assert measure.expected(x * 2.0**1000, y * 2.0**-1000) == measure.expected(x, y)


@each(SECOND_MOMENT_MEASURES)
def test_second_moments_need_no_matrix_of_all_pairs(measure):
    x, y = related(20_000, 4)
    tracemalloc.start()
    try:
        measure.expected(x, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20 * x.nbytes


@each([measure for measure in ALL_MEASURES if measure.name != "hsic"])
def test_undefined_scores_raise(measure):
    x, y = related(40, 6)
    with pytest.raises(ValueError, match=r"undefined"):
        measure.expected(x, np.zeros_like(y))
    x[3, 2] = np.nan
    with pytest.raises(ValueError, match="row 3, column 2"):
        measure.expected(x, y)


@pytest.mark.parametrize("name", [name for name in reference.__all__ if name.islower()])
def test_signatures_are_those_of_the_core(name):
    def parameters(function):
        return [(each.name, each.default) for each in inspect.signature(function).parameters.values()]

    assert parameters(getattr(reference, name)) == parameters(getattr(ls, name))
