"""What the examples on scikit-learn's handwritten digits share: the data, a small network and its activations."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier
from threadpoolctl import ThreadpoolController

WIDTHS = (96,) * 6
EPOCHS = 40

_pools = ThreadpoolController()
_digits = load_digits()  # 1,797 images of 8 x 8 pixels; they come with scikit-learn
IMAGES, LABELS = (_digits.data / 16).astype(np.float32), _digits.target
TRAINING, HELD_OUT = np.split(np.random.default_rng(0).permutation(len(IMAGES)), [1400])


def training(seed: int) -> Iterator[MLPClassifier]:
    """One network, after each of its epochs."""
    network = MLPClassifier(WIDTHS, batch_size=100, random_state=np.random.RandomState(seed))
    for _ in range(EPOCHS):
        with _pools.limit(limits=1):  # products this small only lose by threads
            network.partial_fit(IMAGES[TRAINING], LABELS[TRAINING], classes=range(10))
        yield network


def train(seed: int) -> MLPClassifier:
    *_, network = training(seed)
    return network


def accuracy(network: MLPClassifier) -> float:
    return network.score(IMAGES[HELD_OUT], LABELS[HELD_OUT])


def activations(network: MLPClassifier) -> dict[str, np.ndarray]:
    """The output of each hidden layer on all the images, with one row an image."""
    layers, x = {}, IMAGES
    for depth, (weights, bias) in enumerate(zip(network.coefs_[:-1], network.intercepts_[:-1], strict=True), start=1):
        layers[f"layer{depth}"] = x = np.maximum(x @ weights + bias, 0)
    return layers


def picture_path(description: str, default: str) -> Path:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, default=default, help="the picture to write (default: %(default)s)")
    return parser.parse_args().out
