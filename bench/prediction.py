"""The rows of the table for matching units and for predictivity."""

import numpy as np

import layersim as ls
from bench.activations import activations
from bench.baselines import prediction
from bench.inputs import MODELS, SAMPLES, WIDTH, Layers, Sides
from bench.row import NUMPY, OURS, Contender, Row, calling

UNITS, BLOCKS = 4 * WIDTH, (6, 4)
ALPHAS = np.logspace(-1, 7, 9)
WINDOW = 8  # tokens, whose units side by side make one wide sample


def _units(source: str, side: int) -> np.ndarray:
    """The 3,072 units within a block, after its nonlinearity."""
    if source == "real":
        return np.load(activations(f"{MODELS[side]}-mlp") / f"layer{BLOCKS[side]}.npy", mmap_mode="r")
    weights = np.random.default_rng([2, side]).standard_normal((WIDTH, UNITS), np.float32) / WIDTH**0.5
    layer = Layers()(source)[side][0]
    return np.maximum((layer - layer.mean(0)) @ weights, 0)


def _both_units(source: str) -> Sides:
    return [np.array(_units(source, 0))], [np.array(_units(source, 1))]


def _tall(source: str) -> Sides:
    return [np.array(_units(source, 1)[:8000, :2000])], Layers(8000)(source)[0]


def _wide(source: str) -> Sides:
    tokens = 2000 * WINDOW
    target = np.array(_units(source, 1)[WINDOW - 1 : tokens : WINDOW, :1000])
    return [target], [np.array(_units(source, 0)[:tokens]).reshape(2000, -1)]


def _scikit_learn(a, b):
    from sklearn.linear_model import RidgeCV
    from sklearn.model_selection import KFold

    def fold(y, x, train, test):
        guess, truth = RidgeCV(ALPHAS).fit(x[train], y[train]).predict(x[test]), y[test]
        guess, truth = guess - guess.mean(0), truth - truth.mean(0)
        return (guess * truth).sum(0) / np.linalg.norm(guess, axis=0) / np.linalg.norm(truth, axis=0)

    def call():
        y, x = a[0].astype(np.float64), b[0].astype(np.float64)
        return np.array([fold(y, x, *rows) for rows in KFold(5).split(x)])

    return call


def _predictivity(key: str, title: str, inputs, speedup: float) -> Row:
    contenders = [
        calling(OURS, lambda y, x: ls.predictivity(y, x, alphas=ALPHAS).correlations),
        calling(NUMPY, lambda y, x: prediction.correlations([y], x, ALPHAS)[0]),
        Contender("scikit-learn", _scikit_learn, "sklearn", slow=True),
    ]
    return Row(
        key, title, inputs, contenders, lambda a, b: prediction.correlations(a, b[0], ALPHAS)[0], speedup=speedup
    )


ROWS = [
    Row("25", "best matches of units, 20,480 × 3,072", _both_units,
        [calling(OURS, lambda x, y: ls.match_units(x, y).correlations), calling(NUMPY, prediction.best_matches)],
        lambda a, b: prediction.best_matches(a[0].astype(np.float64), b[0].astype(np.float64)),
        2 * SAMPLES * UNITS**2, "int8", speedup=2.5),
    _predictivity("26", "predictivity of 2,000 targets from 8,000 × 768, 9 alphas", _tall, 4),
    _predictivity("27", "predictivity of 1,000 targets from 2,000 × 24,576, 9 alphas", _wide, 2),
]  # fmt: skip
