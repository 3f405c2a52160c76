"""Run one row of the table and judge it."""

import contextlib
from functools import partial

import numpy as np

from bench import cache
from bench.row import NUMPY, OURS, Contender, Row
from bench.rows import ROWS
from bench.worker import Timing, Worker, WorkerError, alternate

TURN_SECONDS = 0.1
BUDGET_SECONDS = 3.0
# A peer further than this from float64 is shown but not raced. It is far looser than layersim's own promise.
RIGHT_WITHIN = 1e-4


def _prepare(key: str, index: int, source: str):
    row = ROWS[key]
    return row.contenders[index].prepare(*row.inputs(source))


def _reference(key: str, index: int, source: str) -> np.ndarray | None:
    row = ROWS[key]
    contender = row.contenders[index]
    name, compute = (OURS, row.reference) if contender.reference is True else (contender.name, contender.reference)
    if not compute:
        return None
    return cache.array(f"references/{source}/{key}-{name}", lambda: compute(*row.inputs(source)))


def _record(row: Row, contender: Contender, timing: Timing, reference: np.ndarray | None) -> dict:
    error = None
    if reference is not None:
        error = float(np.max(np.abs(timing.value - reference) / (row.error_unit(reference) if row.error_unit else 1)))
    return {
        "name": contender.name,
        "seconds": timing.seconds / contender.share,
        "rounds": [seconds / contender.share for seconds in timing.rounds],
        "memory": timing.memory,
        "error": error,
    }


def _race(row: Row, source: str, slow: bool, rounds: int) -> list[dict]:
    records, entered = {}, {}
    with contextlib.ExitStack() as stack:
        for index, contender in enumerate(row.contenders):
            if not contender.is_installed() or (contender.slow and not slow):
                reason = "needs --slow" if contender.is_installed() else "not installed"
                records[index] = {"name": contender.name, "skipped": reason}
                continue
            worker = stack.enter_context(Worker())
            try:
                entered[index] = worker, worker.load(partial(_prepare, row.key, index, source))
            except WorkerError as error:
                records[index] = {"name": contender.name, "failed": str(error)}
        alternate(list(entered.values()), rounds, TURN_SECONDS, BUDGET_SECONDS)
        for index, (worker, timing) in entered.items():
            reference = worker.run(_reference, row.key, index, source)
            records[index] = _record(row, row.contenders[index], timing, reference)
    return [records[index] for index in sorted(records)]


def judge(row: Row, contenders: list[dict], machine: dict) -> dict:
    """The ratio to the rival, the share of the arithmetic peak, and whether the row's target is met."""
    timed = {each["name"]: each for each in contenders if "seconds" in each}
    floor = timed.pop(row.floor, None)
    if floor:
        for each in (timed[one.name] for one in row.contenders if one.has_floor and one.name in timed):
            each["seconds"] -= floor["seconds"]
            each["memory"] = each["memory"] and max(each["memory"] - floor["memory"], 0)
    ours = timed.pop(OURS, None)
    if ours is None:
        return {}

    right = [each for name, each in timed.items() if name == NUMPY or (each["error"] or 0) <= RIGHT_WITHIN]
    rival = timed.get(row.rival) or min(right, key=lambda each: each["seconds"], default=None)
    verdict = {}
    if rival and min(ours["seconds"], rival["seconds"]) > 0:  # what is left above a floor can be lost in its noise
        verdict |= {"rival": rival["name"], "ratio": rival["seconds"] / ours["seconds"]}
    if row.operations:
        peak = machine["peak"][row.arithmetic]
        verdict |= {"share_of_peak": row.operations / ours["seconds"] / peak, "arithmetic": row.arithmetic}

    has_rival = rival is not None and row.rival in (None, rival["name"])
    speedup = row.speedup_unfolded if machine["unfolded"] else row.speedup
    if speedup := row.speedup_avx2 if machine["forced_avx2"] else speedup:
        verdict["target"] = f"{speedup:g}×" + (f" {row.rival}" if row.rival else "")
        verdict["met"] = verdict["ratio"] >= speedup if has_rival else None
    elif row.megabytes:
        verdict["target"] = f"under {row.megabytes:g} MB"
        verdict["met"] = None if ours["memory"] is None else ours["memory"] < row.megabytes * 1e6
    elif row.extra_seconds:
        verdict["target"] = f"at most {row.extra_seconds:g} s more"
        verdict["met"] = ours["seconds"] <= rival["seconds"] + row.extra_seconds if has_rival else None
    return verdict


def measure(row: Row, source: str, machine: dict, slow: bool, rounds: int) -> dict:
    contenders = _race(row, source, slow, 0 if row.megabytes else rounds)  # one call shows the memory
    result = {"key": row.key, "title": row.title, "inputs": source, "floor": row.floor, "contenders": contenders}
    return result | judge(row, contenders, machine)
