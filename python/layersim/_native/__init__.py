"""Imports the build of the C++ core that suits this CPU."""

import importlib
import importlib.util
import os
from types import ModuleType
from typing import TYPE_CHECKING

from layersim._native import _cpu

LEVELS = ("portable", "avx2", "avx512")


def available_levels() -> list[str]:
    """The instruction sets that this CPU has and that were built, best last."""
    return [level for level in _cpu.levels() if importlib.util.find_spec(f"{__name__}._core_{level}")]


def _load() -> ModuleType:
    levels = available_levels()
    level = os.environ.get("LAYERSIM_ISA", "").lower() or next(reversed(levels), "portable")
    if level not in levels:
        cause = "this CPU or build lacks it" if level in LEVELS else "there is no such instruction set"
        raise ImportError(f"LAYERSIM_ISA is {level!r}, but {cause}: choose from {', '.join(levels)}")
    return importlib.import_module(f"{__name__}._core_{level}")


if TYPE_CHECKING:
    from layersim._native import _core as core
else:
    core = _load()

__all__ = ["available_levels", "core"]
