"""Small grids of layers on which a shortcut could go wrong, each in its own way."""

import numpy as np

from bench.activations import activations, load_layers, without_first_tokens
from bench.baselines.arrays import centred
from bench.inputs import SAMPLES, Sides

WIDTH = 1024  # of the synthetic layers
# How much each synthetic layer of a side has in common with the others. The last is unrelated to all.
_SHARES = (0.9, 0.5, 0.0)


def tokens_with_outliers() -> Sides:
    """Hidden states, in which each text's first token is many times as long as the rest."""
    return load_layers("gpt2", (1, 6, 12)), load_layers("distilgpt2", (1, 3, 5))


def tokens() -> Sides:
    a, b = ([without_first_tokens(layer) for layer in side] for side in tokens_with_outliers())
    return a, b


def mlp_units() -> Sides:
    """Sparse, skewed and 3,072 wide, with a slowly falling spectrum."""
    return load_layers("gpt2-mlp", (2, 10)), load_layers("distilgpt2-mlp", (1, 4))


def flattened_maps() -> Sides:
    """Four stages of ResNet-50 on 8,192 small crops, with 2,048 to 8,192 features."""
    stages = [np.load(activations("resnet-50-crops") / f"stage{depth}.npy") for depth in (0, 3, 2, 4)]
    return stages[:2], stages[2:]


def whitened_noise(n: int = SAMPLES, width: int = WIDTH) -> Sides:
    """No direction leads: every layer's covariance is the identity."""
    rng = np.random.default_rng(0)
    common = rng.standard_normal((n, width), np.float32)

    def layer(share: float) -> np.ndarray:
        x = centred(share**0.5 * common + (1 - share) ** 0.5 * rng.standard_normal((n, width), np.float32))
        # The eigenvectors also turn each layer another way.
        variances, directions = np.linalg.eigh(x.T @ x / n)
        return x @ (directions / np.sqrt(variances))

    return [layer(share) for share in _SHARES], [layer(share) for share in _SHARES]


def one_hot(n: int = SAMPLES, width: int = WIDTH) -> Sides:
    """Classes as unevenly frequent as words, so that most columns are nearly empty and most distances tie."""
    rng, frequencies = np.random.default_rng(0), 1 / np.arange(1, width + 1)

    def classes() -> np.ndarray:
        return rng.choice(width, n, p=frequencies / frequencies.sum())

    def layer(share: float) -> np.ndarray:
        return rng.permutation(np.eye(width, dtype=np.float32))[np.where(rng.random(n) < share, common, classes())]

    common = classes()
    return [layer(share) for share in _SHARES], [layer(share) for share in _SHARES]


def sorted_by_length() -> Sides:
    """The shortest rows of a middle layer come first, and all the outliers last."""
    sides = tokens_with_outliers()
    order = np.argsort(np.linalg.norm(sides[0][1], axis=1))
    a, b = ([layer[order] for layer in side] for side in sides)
    return a, b


def other_start() -> Sides:
    """The first fifth of the rows have their columns reversed, so their leading directions are not the others'."""
    a, b = tokens()
    for layer in (*a, *b):
        start = layer[: len(layer) // 5]
        start[:] = start[:, ::-1]
    return a, b


DATA_SETS = {
    make.__name__: make
    for make in (
        tokens_with_outliers,
        tokens,
        mlp_units,
        flattened_maps,
        whitened_noise,
        one_hot,
        sorted_by_length,
        other_start,
    )
}
