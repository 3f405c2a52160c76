"""A process that holds one contender and times it on request."""

import contextlib
import multiprocessing
import os
import re
import statistics
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import psutil

Call = Callable[[], object]
_STATUS = Path("/proc/self/status")
_held: list[Call] = []


class WorkerError(Exception):
    """A contender raised an exception, or its process died."""


@dataclass
class Timing:
    """A contender's result, its peak memory beyond its input in bytes, and its seconds a call in each round."""

    value: np.ndarray
    memory: int | None
    rounds: list[float] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return min(self.rounds)


def _resident(kind: str) -> int:
    return 1024 * int(re.search(rf"{kind}:\s*(\d+)", _STATUS.read_text())[1])


def _first_call(prepare: Callable[[], Call]) -> Timing:
    _held.clear()
    _held.append(prepare())
    measures_memory = _STATUS.exists()
    if measures_memory:
        Path("/proc/self/clear_refs").write_text("5")  # restarts the high-water mark
        before = _resident("VmRSS")
    start = time.perf_counter()
    value = _held[0]()
    seconds = time.perf_counter() - start
    memory = max(_resident("VmHWM") - before, 0) if measures_memory else None
    return Timing(np.asarray(value, np.float64), memory, [seconds])


def _turn(duration: float, memory: int) -> float:
    """The median time of as many calls as fill the duration."""
    # A virtual machine may hand idle pages back to its host, and take a second a gigabyte to regain them. That would
    # slow the contender with the largest temporaries, so as many pages as it needs are touched and freed first.
    np.ones(memory, np.uint8)
    call, times, end = _held[0], [], time.perf_counter() + duration
    while (start := time.perf_counter()) < end or not times:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _serve(connection: Connection) -> None:
    if hasattr(os, "setpgid"):
        os.setpgid(0, 0)  # the system hangs up on a suspended group of its own when the parent is killed
    warnings.simplefilter("ignore")
    with contextlib.suppress(EOFError, ConnectionError):  # the parent has gone
        while True:
            function, arguments = connection.recv()
            try:
                connection.send((function(*arguments), None))
            except Exception:
                connection.send((None, traceback.format_exc(-3)))


class Worker(contextlib.AbstractContextManager):
    """A fresh process, suspended between requests so that its idle threads cannot spin during another's turn."""

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, remote = context.Pipe()
        self._process = context.Process(target=_serve, args=(remote,))
        self._process.start()
        remote.close()

    def run(self, function: Callable, *arguments):
        process = psutil.Process(self._process.pid)
        process.resume()
        try:
            self._connection.send((function, arguments))
            result, failure = self._connection.recv()
        except EOFError, ConnectionError:
            self._process.join()
            status = self._process.exitcode
            self._start()
            raise WorkerError(f"the process died with status {status}") from None
        process.suspend()
        if failure:
            raise WorkerError(failure.strip())
        return result

    def load(self, prepare: Callable[[], Call]) -> Timing:
        """Hold the call that `prepare` returns, and make it once."""
        return self.run(_first_call, prepare)

    def __exit__(self, *_) -> None:
        self._process.kill()
        self._process.join()


def alternate(entrants: Sequence[tuple[Worker, Timing]], rounds: int, turn: float, budget: float) -> None:
    """Add rounds to each timing, taking turns. A contender stops once its added rounds reach `budget` seconds."""
    for _ in range(rounds):
        for worker, timing in entrants:
            if sum(timing.rounds[1:]) < budget:
                timing.rounds.append(worker.run(_turn, turn, timing.memory or 0))
