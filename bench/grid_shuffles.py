"""The row of the table for a grid's permutation test. Each contender gives the best CKA of every shuffle."""

import numpy as np
from numpy.linalg import norm

import layersim as ls
from bench.inputs import DEPTHS, WIDTH, Layers
from bench.row import NUMPY, OURS, Contender, Row

SAMPLES, SHUFFLES = 1024, 200
PEER_SHUFFLES = 1  # beside the grid as given, and scaled up to them all


def numpy_null(a, b, shuffles: int = SHUFFLES) -> np.ndarray:
    """Builds each Gram matrix once, shuffles the side with fewer, and takes all the cells in one product."""

    def unit_grams(side):
        grams = np.array([x @ x.T for x in (layer - layer.mean(0) for layer in side)])
        return grams / norm(grams, axis=(1, 2), keepdims=True)

    rng = np.random.default_rng(0)
    orders = [rng.permutation(len(a[0])) for _ in range(shuffles)]
    if len(a) < len(b):
        a, b, orders = b, a, map(np.argsort, orders)
    fixed, moved = unit_grams(a).reshape(len(a), -1), unit_grams(b)
    return np.array([(fixed @ moved.take(o, 1).take(o, 2).reshape(len(b), -1).T).max() for o in orders])


def _calibrated_similarity(a, b):
    """It takes the measure as a function of two layers, which is here the cheaper form of linear CKA."""
    import torch
    from calibrated_similarity import calibrate_layers

    def cka(x, y):
        x, y = x - x.mean(0), y - y.mean(0)
        return (x.T @ y).square().sum() / (x.T @ x).norm() / (y.T @ y).norm()

    a, b = ([torch.from_numpy(x) for x in side] for side in (a, b))
    return lambda: calibrate_layers(a, b, cka, K=PEER_SHUFFLES)[0]


ROW = Row(
    "22",
    f"{SHUFFLES} shuffles of a 13 × 7 CKA grid, {SAMPLES:,} × {WIDTH}",
    Layers(SAMPLES, depths=tuple(tuple(range(depth)) for depth in DEPTHS)),
    [
        Contender(OURS, lambda a, b: lambda: ls.permutation_test(a, b, permutations=SHUFFLES).null),
        Contender(NUMPY, lambda a, b: lambda: numpy_null(a, b)),
        Contender(
            "calibrated-similarity",
            _calibrated_similarity,
            "calibrated_similarity",
            slow=True,
            share=(PEER_SHUFFLES + 1) / (SHUFFLES + 1),
            reference=False,
        ),
    ],
    lambda a, b: numpy_null(*([x.astype(np.float64) for x in side] for side in (a, b))),
    speedup=8,
)
