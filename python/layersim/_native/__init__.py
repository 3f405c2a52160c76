"""Imports the build of the C++ core that suits this CPU, and tells it how many cores the job may use."""

import importlib
import importlib.util
import os
from types import ModuleType
from typing import TYPE_CHECKING

from layersim._native import _cpu
from layersim._system import cgroups

LEVELS = ("portable", "avx2", "avxvnni", "avx512", "dotprod")
_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY")


def available_levels() -> list[str]:
    """The instruction sets that this CPU has and that were built, best last."""
    return [level for level in _cpu.levels() if importlib.util.find_spec(f"{__name__}._core_{level}")]


def _load() -> ModuleType:
    levels = available_levels()
    level = os.environ.get("LAYERSIM_ISA", "").lower() or next(reversed(levels), "portable")
    if level not in levels:
        cause = "this CPU or build lacks it" if level in LEVELS else "there is no such instruction set"
        raise ImportError(f"LAYERSIM_ISA is {level!r}, but {cause}: choose from {', '.join(levels)}")
    if any(name in os.environ for name in _BINDING_VARIABLES):
        # OpenMP binds this thread as it loads. A BLAS that loaded later would believe that there is one core.
        importlib.import_module("numpy")
    module = importlib.import_module(f"{__name__}._core_{level}")
    module.set_cpu_quota(cgroups.cpu_quota() or 0)
    if not module.has_openmp:
        from layersim._native import threadpool

        threadpool.register(module)
    return module


if TYPE_CHECKING:
    from layersim._native import _core as core
else:
    core = _load()

__all__ = ["available_levels", "core"]
