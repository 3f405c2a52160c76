"""What a row of the benchmark table consists of."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bench.inputs import Sides
from bench.worker import Call

Reference = Callable[[list, list], np.ndarray]
OURS, NUMPY = "layersim", "NumPy"


@dataclass(frozen=True)
class Contender:
    """One way to do a row's work. `prepare(a, b)` does the untimed set-up and returns the call to time."""

    name: str
    prepare: Callable[[list, list], Call]
    requires: str | None = None
    slow: bool = False
    # The call does this share of the row's work, and its time is scaled up to the whole.
    share: float = 1.0
    # For a contender that computes another quantity than the row's, or none (False).
    reference: Reference | bool = True
    # Whether its call includes the work of the row's floor, which is then taken off.
    has_floor: bool = True

    def is_installed(self) -> bool:
        try:
            return self.requires is None or importlib.util.find_spec(self.requires) is not None
        except ModuleNotFoundError:
            return False


@dataclass(frozen=True)
class Row:
    """A piece of work, those who do it (layersim first), and what layersim should reach."""

    key: str
    title: str
    inputs: Callable[[str], Sides]
    contenders: list[Contender]
    reference: Reference | None
    # The fewest multiplications and additions that symmetric products need, and the fastest type that could do them.
    operations: float | None = None
    arithmetic: str = "int16"
    speedup: float | None = None
    speedup_avx2: float | None = None
    speedup_unfolded: float | None = None
    megabytes: float | None = None
    extra_seconds: float | None = None
    # The contender that the targets are set against, when that is not the fastest right peer.
    rival: str | None = None
    # A contender that does only what all the others also do; its time and memory are subtracted from theirs.
    floor: str | None = None
    # Errors are absolute, except in units of this function of the reference.
    error_unit: Callable[[np.ndarray], np.ndarray] | None = None
    needs_models: bool = False


def calling(name: str, function: Callable[..., object], **fields) -> Contender:
    """A contender that calls `function(x, y)` on a row's one pair of layers."""
    return Contender(name, lambda a, b: lambda: function(a[0], b[0]), **fields)
