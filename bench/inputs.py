"""The layers that the table's rows are cut from: 13 of one network and 7 of another, each 20,480 × 768."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench import cache
from bench.activations import TEXTS, TOKENS, activations

SOURCES = ("real", "synthetic")
SAMPLES, WIDTH = TEXTS * TOKENS, 768
MODELS, DEPTHS = ("gpt2", "distilgpt2"), (13, 7)
Sides = tuple[list[np.ndarray], list[np.ndarray]]


def _synthetic_layers(side: int) -> Iterator[tuple[str, np.ndarray]]:
    """A random residual network with a decaying spectrum. Both sides get the same input."""
    state = np.random.default_rng(0).standard_normal((SAMPLES, WIDTH), np.float32)
    state *= np.arange(1, WIDTH + 1, dtype=np.float32) ** -0.5
    rng = np.random.default_rng([1, side])
    for depth in range(DEPTHS[side]):
        weights = rng.standard_normal((WIDTH, WIDTH), np.float32) / WIDTH**0.5
        state = state + np.maximum(state @ weights, 0) + rng.random(state.shape, np.float32) / 10
        yield f"layer{depth}", state


def folder(source: str, side: int) -> Path:
    if source == "real":
        return activations(MODELS[side])
    return cache.folder(f"synthetic{side}", lambda: _synthetic_layers(side))


def default_source() -> str:
    """Real activations once they have been made, so that nothing is downloaded unasked."""
    return "real" if all((cache.ROOT / name).exists() for name in MODELS) else "synthetic"


@dataclass(frozen=True)
class Layers:
    """Chosen layers of both networks, with their values reshaped, cut short or repeated to n × p."""

    n: int = SAMPLES
    p: int = WIDTH
    dtype: str = "float32"
    depths: tuple[tuple[int, ...], tuple[int, ...]] = ((6,), (3,))

    def paths(self, source: str) -> list[list[Path]]:
        return [[folder(source, side) / f"layer{depth}.npy" for depth in self.depths[side]] for side in (0, 1)]

    def __call__(self, source: str) -> Sides:
        a, b = ([self._shaped(np.load(path, mmap_mode="r")) for path in side] for side in self.paths(source))
        return a, b

    def _shaped(self, layer: np.ndarray) -> np.ndarray:
        if self.n <= SAMPLES and self.p <= WIDTH:
            return np.array(layer[: self.n, : self.p], self.dtype)
        return np.resize(np.asarray(layer), (self.n, self.p)).astype(self.dtype, copy=False)


@dataclass(frozen=True)
class SideBySide:
    """A wider layer of each network, from its first few blocks."""

    p: int

    def __call__(self, source: str) -> Sides:
        depths = tuple(range(1, 1 + -(-self.p // WIDTH)))
        a, b = (np.ascontiguousarray(np.hstack(side)[:, : self.p]) for side in Layers(depths=(depths, depths))(source))
        return [a], [b]


def resnet_stages(_source: str) -> Sides:
    """ResNet-50's stem and first stage against its other three, flattened."""
    stages = [np.load(activations("resnet-50") / f"stage{depth}.npy") for depth in range(5)]
    return stages[:2], stages[2:]
