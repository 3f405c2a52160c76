"""A sweep case's layers, in any shape, type and layout: synthetic ones, or a language model's with their outliers."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench import inputs
from bench.inputs import SAMPLES, WIDTH
from bench.large_work import mixtures
from bench.sweep_cases import Case

LATENT_FEATURES = 8
HEAVIEST, COLUMNS_A_HEAVY_ONE = 3, 16


def _dtype(name: str) -> np.dtype:
    if name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name)


def _paths(case: Case, folder: Path) -> list[list[tuple[Path, int]]]:
    """The file and width of each layer: of a and b, then of their gradients if the measure takes them."""
    sides = case.widths * (2 if case.measure == "gradient_cka" else 1)
    return [[(folder / f"{i}-{j}.npy", width) for j, width in enumerate(side)] for i, side in enumerate(sides)]


def _synthetic(rng: np.random.Generator, n: int, layers: list[tuple[int, int]]) -> Iterator[np.ndarray]:
    """They share a few latent features under noise, with uneven scales and means away from zero."""
    latent = rng.standard_normal((n, LATENT_FEATURES), np.float32)
    for _, width in layers:
        x = rng.random((n, width), np.float32)
        x += latent @ (rng.standard_normal((LATENT_FEATURES, width), np.float32) / 8)
        yield x * rng.uniform(0.3, 2, width).astype(np.float32)


def _real(rng: np.random.Generator, n: int, layers: list[tuple[int, int]]) -> Iterator[np.ndarray]:
    """A narrow layer keeps its heaviest columns, a wide one has several tokens a row, and a long one mixes tokens."""
    starts = rng.choice(SAMPLES, min(n, SAMPLES), replace=False)
    for side, width in layers:
        depth = rng.integers(1, inputs.DEPTHS[side])
        states = np.load(inputs.folder("real", side) / f"layer{depth}.npy")
        if width < WIDTH:
            columns = np.argsort(-states[:1024].var(0))
            rng.shuffle(columns[min(HEAVIEST, width // COLUMNS_A_HEAVY_ONE) :])
            states = states[:, np.sort(columns[:width])]
        tokens = (starts[:, None] + np.arange(-(-width // WIDTH))) % SAMPLES
        x = states[tokens].reshape(len(starts), -1)[:, :width]
        # Integers need a usual spread near 1.
        x = x / np.median(np.abs(x[:1024] - np.median(x[:1024], 0))) / 2
        yield x if n <= SAMPLES else mixtures(x, n, np.arange(n))


def write(case: Case, folder: Path) -> None:
    rng, dtype = np.random.default_rng([case.seed, case.index, 1]), _dtype(case.dtype)
    files = [(path, (i % 2, width)) for i, side in enumerate(_paths(case, folder)) for path, width in side]
    paths, layers = zip(*files, strict=True)
    make = _real if case.source == "real" else _synthetic
    for path, x in zip(paths, make(rng, case.n, list(layers)), strict=True):
        if dtype.kind == "b":
            x = x > np.median(x[:1024], 0)
        elif dtype.kind in "iu":
            x = np.clip(x * 30 + (60 if dtype.kind == "u" else 0), np.iinfo(dtype).min, np.iinfo(dtype).max)
        x = np.ascontiguousarray(x, dtype)
        np.save(path, x.view(np.uint16) if case.dtype == "bfloat16" else x)


def _laid_out(x: np.ndarray, layout: str) -> np.ndarray:
    n, p = x.shape
    if layout == "memory map":
        return x
    view = {
        "C": lambda: np.empty((n, p), x.dtype),
        "Fortran": lambda: np.empty((n, p), x.dtype, "F"),
        "row slice": lambda: np.empty((2 * n, p), x.dtype)[::2],
        "column slice": lambda: np.empty((n, p + 7), x.dtype)[:, 3 : p + 3],
        "strided": lambda: np.empty((n, 2 * p), x.dtype)[:, ::2],
    }[layout]()
    view[...] = x
    return view


def load(case: Case, folder: Path) -> tuple[list[np.ndarray], list[np.ndarray], dict]:
    a, b, *gradients = (
        [_laid_out(np.load(path, mmap_mode="r").view(_dtype(case.dtype)), case.layout) for path, _ in side]
        for side in _paths(case, folder)
    )
    return a, b, case.options | dict(zip(("grad_x", "grad_y"), gradients, strict=False))
