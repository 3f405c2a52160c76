"""Whether a tolerance ever costs time: a call with one over the exact call, at sizes around where shortcuts begin."""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np

import layersim as ls
from bench.activations import load_layers, without_first_tokens

TOLERANCES = (1e-3, 1e-2)
SECONDS, LEAST_TURNS, BATCH = 0.5, 2, 256
LINEAR_SHAPES = ((50, 10), (200, 64), (2000, 768), (1000, 4096), (20_000, 256), (20_000, 768), (8000, 3072))
# Narrow layers, and streams that end just after they have fitted their sketches.
STREAM_SHAPES = ((20_000, 6), (20_000, 16), (20_000, 48), (400_000, 16), (9000, 2304))
PAIRWISE_SHAPES = ((50, 10), (200, 64), (2000, 128), (6000, 128), (12_000, 128))


def streamed(x: np.ndarray, y: np.ndarray, **options: float) -> ls.Grid:
    stream = ls.Stream("cka", **options)
    for start in range(0, len(x), BATCH):
        stream.update(x[start : start + BATCH], y[start : start + BATCH])
    return stream.compare()


CALLS: dict[str, tuple[Callable[..., object], tuple[tuple[int, int], ...]]] = {
    "cka": (ls.cka, LINEAR_SHAPES),
    "compare": (ls.compare, LINEAR_SHAPES[:3]),
    "Stream('cka')": (streamed, (*LINEAR_SHAPES, *STREAM_SHAPES)),
    "RBF cka": (partial(ls.cka, kernel="rbf"), PAIRWISE_SHAPES),
    "distance_correlation": (ls.distance_correlation, PAIRWISE_SHAPES),
    "rsa, Pearson": (partial(ls.rsa, method="pearson"), PAIRWISE_SHAPES),
    "neighborhood_overlap": (ls.neighborhood_overlap, PAIRWISE_SHAPES),
}


def best_times(calls: list[Callable[[], object]]) -> np.ndarray:
    """The calls take turns."""
    turns, end = [], time.perf_counter() + SECONDS
    while len(turns) < LEAST_TURNS or time.perf_counter() < end:
        marks = [time.perf_counter()]
        for call in calls:
            call()
            marks.append(time.perf_counter())
        turns.append(np.diff(marks))
    return np.min(turns, axis=0)


def main() -> None:
    argparse.ArgumentParser(prog="python -m bench.overhead", description=__doc__).parse_args()
    warnings.simplefilter("ignore", ls.InterpretationWarning)
    sides = [without_first_tokens(np.hstack(load_layers(name, range(1, 7)))) for name in ("gpt2", "distilgpt2")]
    print(f"{'':<42}{'exact':>12}" + "".join(f"{tolerance:>10g}" for tolerance in TOLERANCES))
    for name, (call, shapes) in CALLS.items():
        for n, width in shapes:
            exact = partial(call, *(np.resize(side[:n, -width:], (n, width)) for side in sides))
            seconds, *others = best_times([exact, *(partial(exact, tolerance=each) for each in TOLERANCES)])
            ratios = "".join(f"{each / seconds:>10.2f}" for each in others)
            print(f"{name:<24}{f'{n:,} × {width:,}':<18}{1000 * seconds:>9.3f} ms{ratios}", flush=True)


if __name__ == "__main__":
    main()
