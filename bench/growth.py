"""How time and memory grow from the table's sizes to ten times them, beside what the formulas say.

It needs 16 GB of memory and about five minutes.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import layersim as ls
from bench import machine, report
from bench.worker import Call, Timing, Worker, alternate

FACTOR = 10


class Work(NamedTuple):
    title: str
    call: Callable[..., object]  # of its layers
    shape: tuple[int, int]
    power: int = 1  # of the growing side, in the count of operations
    axis: int = 0
    layers: int = 2


def _stream(measure: str | None, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    stream = ls.Stream(measure)
    for start in range(0, len(x), 256):
        stream.update(x[start : start + 256], y[start : start + 256])
    return stream.compare().values


TALL = (20_480, 768)
WORKS = [
    Work("linear CKA", ls.cka, TALL),
    Work("linear CKA", ls.cka, (327_680, 48)),
    Work("CKA grid, 13 × 7 layers", lambda *layers: ls.compare(layers[:13], layers[13:]).values, TALL, layers=20),
    Work('`Stream("cka")`', partial(_stream, "cka"), TALL),
    Work("`Stream()`", partial(_stream, None), TALL),
    Work("mean CCA", lambda x, y: ls.cca(x, y).mean, TALL),
    Work("SVCCA", lambda x, y: ls.svcca(x, y).mean, TALL),
    Work("`covariance`", ls.covariance, TALL, layers=1),
    Work("linear CKA, growing in features", ls.cka, (1280, 12_288), axis=1),
    Work("RBF CKA", partial(ls.cka, kernel="rbf"), (10_000, 768), power=2),
    Work("neighbourhood overlap", ls.neighborhood_overlap, TALL, power=2),
    Work("IMD", ls.imd, (10_000, 768), power=2),
]


def _prepare(index: int, factor: int) -> Call:
    work, rng = WORKS[index], np.random.default_rng(0)
    n, p = (size * (factor if axis == work.axis else 1) for axis, size in enumerate(work.shape))
    latent = rng.standard_normal((n, 32), np.float32)
    layers = [latent @ rng.standard_normal((32, p), np.float32) for _ in range(work.layers)]
    for layer in layers:
        layer += rng.random((n, p), np.float32) * 10
    return partial(work.call, *layers)


def _measure(index: int, factor: int) -> Timing:
    with Worker() as worker:
        timing = worker.load(partial(_prepare, index, factor))
        if timing.seconds < 5:  # a first call also pays for its imports and pages
            alternate([(worker, timing)], 3, 0.1, 3.0)
    return timing


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.growth", description=__doc__)
    machine.add_options(parser)
    machine.configure(parser.parse_args())
    print("| work | from | time | grows by | formula | memory, MB |\n|---|---|---|---|---|---|")
    for index, work in enumerate(WORKS):
        small, large = _measure(index, 1), _measure(index, FACTOR)
        times = " → ".join(report.duration(each.seconds) for each in (small, large))
        memory = " → ".join(f"{(each.memory or np.nan) / 1e6:,.0f}" for each in (small, large))
        shape, growth = "{:,} × {:,}".format(*work.shape), large.seconds / small.seconds
        print(f"| {work.title} | {shape} | {times} | {growth:.1f}× | {FACTOR**work.power}× | {memory} |", flush=True)


if __name__ == "__main__":
    main()
