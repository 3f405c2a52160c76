"""Layers on which a tolerance takes a shortcut, and how to tell that it did and was honest."""

import numpy as np

import layersim as ls

EXACT_PROMISE = 5e-6


def decaying(n, width, count=2, seed=0, dtype=np.float64):
    """Related layers with a spectrum like a network's, each in a basis of its own and with a mean."""
    rng = np.random.default_rng(seed)
    factors = min(width, 200)
    scales = np.arange(1, factors + 1, dtype=np.float32) ** -0.7
    signal = rng.standard_normal((n, factors), np.float32)
    mixed = ((signal + 0.6 * rng.standard_normal(signal.shape, np.float32)) * scales for _ in range(count))
    return [(each @ rng.standard_normal((factors, width), np.float32) + 3).astype(dtype) for each in mixed]


def true_errors(grid, a, b, exact=None):
    """Beside the exact call's scores, in the units of `grid.error`."""
    options = {name: value for name, value in grid.options.items() if name not in ("tolerance", "seed")}
    exact = ls.compare(a, b, measure=grid.measure, **options).values if exact is None else exact
    errors = np.abs(grid.values - exact)
    if grid.measure != "hsic":
        return errors
    first, second = ([ls.hsic(x, x, **options) for x in side] for side in (a, b))
    return errors / np.sqrt(first)[:, None] / np.sqrt(second)


def assert_estimated(grid, a, b, exact=None):
    """A shortcut was taken, and its error is within the tolerance and holds."""
    assert np.all(grid.error > EXACT_PROMISE)
    assert np.all(grid.error <= grid.options["tolerance"])
    assert np.all(true_errors(grid, a, b, exact) <= grid.error)


def assert_calibrated(deviations, errors):
    """Over seeds: the estimates centre on the exact score, and their errors are about three standard deviations."""
    deviations, spread = np.array(deviations), np.std(deviations)
    assert abs(deviations.mean()) < 4 * spread / np.sqrt(len(deviations))
    assert 2.2 < np.median(errors) / spread < 5
    assert np.mean(np.abs(deviations) > errors) <= 0.05
