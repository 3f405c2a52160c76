"""Large jobs with a tolerance: time, memory and error, beside the exact score and NumPy on a subsample.

Exact times are scaled from a part. The inputs are GPT-2's and DistilGPT2's activations, which are made if need be.
"""

import argparse
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import psutil

from bench import machine, report
from bench.large_work import JOBS, Job, Way
from bench.worker import Call, Timing, Worker, alternate

ROUNDS, TURN_SECONDS, BUDGET_SECONDS = 2, 0.1, 3.0
LONG_SECONDS = 15.0  # a call that takes longer is timed once
LEAST_ROWS = 100


class Pace(NamedTuple):
    """A way's time for so many rows."""

    seconds: float
    rows: int
    power: int


def seconds_for(paces: Sequence[Pace], n: int) -> float:
    return min(pace.seconds * (n / pace.rows) ** pace.power for pace in paces)


def rows_within(paces: Sequence[Pace], seconds: float) -> int:
    return max(int(pace.rows * (seconds / pace.seconds) ** (1 / pace.power)) for pace in paces)


class Result(NamedTuple):
    n: int
    ours: Timing  # whose value holds the scores and their errors
    written: int | None  # bytes
    baseline_seconds: float
    reference: np.ndarray
    standard_error: float  # of the reference
    subsample_rows: int
    subsample_error: float


def _ours(key: str, n: int) -> Call:
    call = JOBS[key].ours(n, JOBS[key].tolerance)

    def scores_and_errors() -> np.ndarray:
        grid = call()
        return np.stack([grid.values, grid.error])

    return scores_and_errors


def _step(key: str, kind: str, way: int, step: int, n: int, rows: int) -> Call:
    prepare, _ = getattr(JOBS[key], kind)[way].steps[step]
    return prepare(*JOBS[key].rows(n, np.arange(rows)))


def _reference(key: str, n: int) -> tuple[np.ndarray, float]:
    return JOBS[key].reference(n)


def _subsample(key: str, n: int, rows: int, seed: int) -> np.ndarray:
    return JOBS[key].subsample(n, np.sort(np.random.default_rng(seed).choice(n, rows, replace=False)))


def _written() -> int | None:
    process = psutil.Process()
    return process.io_counters().write_bytes if hasattr(process, "io_counters") else None


def _timed(prepare: partial[Call]) -> tuple[Timing, int | None]:
    """With the bytes that the process wrote to disk. Contenders run one after another, since each holds gigabytes."""
    with Worker() as worker:
        before, timing, after = worker.run(_written), worker.load(prepare), worker.run(_written)
        if timing.seconds < LONG_SECONDS:
            alternate([(worker, timing)], ROUNDS, TURN_SECONDS, BUDGET_SECONDS)
    return timing, after and after - before


def _paces(key: str, kind: str, n: int, known: dict[Way, Pace]) -> list[Pace]:
    ways = getattr(JOBS[key], kind)
    for i, way in enumerate(ways):
        if way not in known:
            rows = min(way.rows or n, n)
            seconds = sum(
                count * _timed(partial(_step, key, kind, i, j, n, rows))[0].seconds
                for j, (_, count) in enumerate(way.steps)
            )
            known[way] = Pace(seconds, rows, way.power)
    return [known[way] for way in ways]


def measure(key: str, n: int, known: dict[Way, Pace]) -> Result:
    """`known` keeps the paces that several jobs share."""
    ours, written = _timed(partial(_ours, key, n))
    baseline_seconds = seconds_for(_paces(key, "baseline", n, known), n)
    rows = min(n, max(LEAST_ROWS, rows_within(_paces(key, "numpy", n, known), ours.seconds)))
    with Worker() as worker:
        reference, standard_error = worker.run(_reference, key, n)
        errors = [np.abs(worker.run(_subsample, key, n, rows, s) - reference).max() for s in range(JOBS[key].draws)]
    return Result(n, ours, written, baseline_seconds, reference, standard_error, rows, float(np.median(errors)))


def text(job: Job, result: Result) -> str:
    def megabytes(size: int | None) -> str:
        return "not measured" if size is None else f"{size / 1e6:,.0f} MB"

    def target(wording: str, is_met: bool | None) -> str:
        return f"; target {wording}: {report.VERDICTS[is_met if result.n == job.n else None]}"

    ours, (values, stated) = result.ours, result.ours.value
    ratio, true = result.baseline_seconds / ours.seconds, np.abs(values - result.reference)
    memory = megabytes(ours.memory)
    if job.megabytes:
        is_small = None if ours.memory is None else ours.memory < job.megabytes * 1e6
        memory += target(f"under {job.megabytes:,g} MB", is_small)
    if result.standard_error:
        judged = f"against a reference whose own standard error is {result.standard_error:.1e}"
    else:
        judged = f"under `error` in {np.count_nonzero(true <= stated):,} of {true.size:,} cells"
    lines = {
        "time": report.duration(ours.seconds),
        "memory": memory,
        "written to disk": megabytes(result.written),
        "baseline": f"{report.duration(result.baseline_seconds)} for {job.baseline_name}",
        "ratio": f"{ratio:.3g}×" + target(f"{job.speedup:g}×", bool(ratio >= job.speedup)),
        "worst `error`": f"{stated.max():.1e}" + target(f"{job.tolerance:g}", bool(stated.max() <= job.tolerance)),
        "worst true error": f"{true.max():.1e}, {judged}",
        "NumPy in our time": f"{result.subsample_rows:,} rows, with a worst error of {result.subsample_error:.1e}",
    }
    heading = f"{job.title}, {result.n:,} rows, tolerance={job.tolerance:g}"
    return "\n".join([heading, *(f"  {name:<19}{value}" for name, value in lines.items())])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.tolerance", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", choices=JOBS, help=f"any of {', '.join(JOBS)} (default: all)")
    parser.add_argument("--scale", type=float, default=1.0, help="run this share of the samples, and judge no target")
    machine.add_options(parser)
    options = parser.parse_args()
    keys = options.rows or list(JOBS)
    if not 0 < options.scale < np.inf or any(JOBS[key].scaled(options.scale) < LEAST_ROWS for key in keys):
        parser.error(f"--scale must leave at least {LEAST_ROWS} samples")
    machine.configure(options)
    with Worker() as worker:
        print(report.machine_text(worker.run(machine.describe)), flush=True)
    known: dict[Way, Pace] = {}
    for key in keys:
        print(f"{key}: {text(JOBS[key], measure(key, JOBS[key].scaled(options.scale), known))}\n", flush=True)


if __name__ == "__main__":
    main()
