"""Whether `grid.error` is honest: scores with a tolerance against the exact ones, over data sets, measures and seeds.

A cell took a shortcut unless its `error` is only that of its arithmetic. The next three columns are of those cells:
how often the true error is within `error`, the median of `error` over the true error, and the worst true error over
the tolerance. The last is the worst true error of the other cells.
"""

import argparse
import fnmatch
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

import layersim as ls
from bench import cache, machine
from bench.data_sets import DATA_SETS
from bench.inputs import Sides
from bench.worker import Worker

PROMISE, STREAM_ROUNDING = 5e-6, 2e-4
LOOSEST, STEPS = 2e-2, 4
BATCH = 500
KERNEL_WIDTH = 128
KERNEL_SEEDS = 3  # times as many, since those grids are smaller


class Case(NamedTuple):
    measure: str
    options: dict
    tightest: float = 1e-3
    streams: bool = False
    most_rows: int | None = None

    def tolerance(self, seed: int) -> float:
        """The seeds take the tolerances in turn."""
        return float(np.geomspace(self.tightest, LOOSEST, STEPS)[seed % STEPS])

    def arguments(self, sides: Sides) -> tuple[Sides, dict]:
        """The layers and the options of `compare`."""
        step = -(-len(sides[0][0]) // self.most_rows) if self.most_rows else 1
        a, b = sides
        if not self.streams:
            # An exact kernel takes seconds, so there are two layers a side, with neighbouring columns summed.
            a, b = (
                [x[::step].reshape(-1, KERNEL_WIDTH, x.shape[1] // KERNEL_WIDTH).sum(2) for x in (side[0], side[-1])]
                for side in sides
            )
        options = {"measure": self.measure, **self.options}
        if self.measure == "gradient_cka":  # of the loss that sums log cosh over a row
            options |= {"grad_x": list(map(np.tanh, a)), "grad_y": list(map(np.tanh, b))}
        return (a, b), options


CASES = {
    "cka": Case("cka", {}, streams=True),
    "cka-debiased": Case("cka", {"debiased": True}, streams=True),
    "hsic": Case("hsic", {}, streams=True),
    "hsic-debiased": Case("hsic", {"debiased": True}, streams=True),
    "rbf-cka": Case("cka", {"kernel": "rbf"}, 3e-3),
    "rbf-hsic": Case("hsic", {"kernel": "rbf", "debiased": True}, 5e-3),
    "distance-correlation": Case("distance_correlation", {}, 3e-3),
    "gradient-cka": Case("gradient_cka", {}, 3e-3),
    "rsa-pearson": Case("rsa", {"method": "pearson"}, 3e-3),
    # The exact score ranks every pair of rows in memory.
    "rsa-spearman": Case("rsa", {"method": "spearman"}, 5e-3, most_rows=10_240),
    "overlap": Case("neighborhood_overlap", {}, 8e-3),
}


class Group(NamedTuple):
    data_set: str
    case: str
    interface: str

    def __str__(self) -> str:
        return "/".join(self)


def exact_scores(case: Case, sides: Sides) -> np.ndarray:
    """The grid, stacked on the unit of each cell's error."""
    (a, b), options = case.arguments(sides)
    if case.measure != "hsic":
        values = ls.compare(a, b, **options).values
        return np.stack([values, np.ones_like(values)])
    values = ls.compare([*a, *b], **options).values
    own = np.sqrt(values.diagonal())
    return np.stack([values[: len(a), len(a) :], np.outer(own[: len(a)], own[len(a) :])])


def cells_of(values: np.ndarray, stated: np.ndarray, exact: np.ndarray, tolerance: float) -> np.ndarray:
    """A row of stated error, true error and tolerance for each cell that has an exact score."""
    wanted, unit = exact
    true = np.nan_to_num(np.abs(values - wanted) / unit, nan=np.inf)
    return np.stack([stated, true, np.full(true.shape, tolerance)], axis=-1)[np.isfinite(wanted)]


def _fed(sides: Sides, tolerance: float, seed: int) -> ls.Stream:
    stream = ls.Stream("cka", tolerance=tolerance, seed=seed)
    for start in range(0, len(sides[0][0]), BATCH):
        stream.update(*([layer[start : start + BATCH] for layer in side] for side in sides))
    return stream


@functools.lru_cache(1)
def _loaded(data_set: str) -> tuple[Sides, Callable[[float, int], ls.Stream]]:
    """The layers, and their stream for a tolerance and a seed, which serves all the linear measures."""
    sides = DATA_SETS[data_set]()
    return sides, functools.cache(functools.partial(_fed, sides))


def _run(group: Group, seeds: int) -> tuple[np.ndarray, float]:
    """The cells of all the seeds, and the seconds that they took."""
    (sides, stream_for), case = _loaded(group.data_set), CASES[group.case]
    exact = cache.array(f"references/calibration/{group.data_set}-{group.case}", lambda: exact_scores(case, sides))
    layers, options = case.arguments(sides)
    cells, start = [], time.perf_counter()
    for seed in range(seeds if case.streams else KERNEL_SEEDS * seeds):
        tolerance = case.tolerance(seed)
        if group.interface == "stream":
            grid = stream_for(tolerance, seed).compare(**options)
        else:
            grid = ls.compare(*layers, tolerance=tolerance, seed=seed, **options)
        cells.append(cells_of(grid.values, grid.error, exact, tolerance))
    return np.vstack(cells), time.perf_counter() - start


def figures(cells: np.ndarray) -> list[str]:
    is_exact = (cells[:, 0] <= PROMISE) | (cells[:, 0] == STREAM_ROUNDING)
    (stated, true, tolerance), others = cells[~is_exact].T, cells[is_exact, 1]
    of_shortcuts = [""] * 3
    if len(true):
        with np.errstate(divide="ignore"):
            slack = np.median(stated / true)
        of_shortcuts = [f"{np.mean(true <= stated):.1%}", f"{slack:.1f}", f"{np.max(true / tolerance):.2f}"]
    share = len(true) / max(len(cells), 1)
    return [f"{len(cells):,}", f"{share:.0%}", *of_shortcuts, f"{others.max():.0e}" if len(others) else ""]


def _line(name: str, columns: Sequence[str]) -> str:
    return f"{name:<50}" + "".join(f"{column:>12}" for column in columns)


def groups(pattern: str) -> Iterator[Group]:
    for data_set in DATA_SETS:
        for name, case in CASES.items():
            for interface in ("compare", "stream") if case.streams else ("compare",):
                if fnmatch.fnmatch(str(group := Group(data_set, name, interface)), f"*{pattern}*"):
                    yield group


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.calibration", description=__doc__)
    parser.add_argument("--seeds", type=int, default=STEPS, help="for each linear group (default: %(default)s)")
    parser.add_argument("--only", default="", metavar="PATTERN", help="part of DATA/MEASURE/INTERFACE, with wildcards")
    machine.add_options(parser)
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    if not (chosen := list(groups(options.only))):
        parser.error(f"--only matches nothing: the data are {', '.join(DATA_SETS)}; the measures {', '.join(CASES)}")
    machine.configure(options)

    results: dict[Group, tuple[np.ndarray, float]] = {}

    def show(name: str, members: Sequence[Group]) -> None:
        cells, seconds = zip(*map(results.get, members), strict=True)
        print(_line(name, [*figures(np.vstack(cells)), f"{sum(seconds):.1f}"]), flush=True)

    print(_line("", ["cells", "shortcuts", "covered", "error/true", "true/tol.", "the others", "seconds"]))
    with Worker() as worker:
        for group in chosen:
            results[group] = worker.run(_run, group, options.seeds)
            show(str(group), [group])
    for name_of in (lambda group: group.data_set, lambda group: f"{group.case}/{group.interface}", lambda _: "all"):
        print()
        for name in dict.fromkeys(map(name_of, chosen)):
            show(name, [group for group in chosen if name_of(group) == name])


if __name__ == "__main__":
    main()
