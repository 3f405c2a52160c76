"""The folder, outside the repository, that keeps inputs and reference values between runs."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

_USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
ROOT = Path(os.environ.get("LAYERSIM_BENCH_CACHE") or _USER_CACHE / "layersim-bench")


def folder(name: str, make: Callable[[], Iterable[tuple[str, np.ndarray]]]) -> Path:
    """Return a folder of .npy files, filling it with the named arrays of `make` the first time."""
    path = ROOT / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        # Renamed into place when complete, so that an interrupted run leaves nothing that looks finished.
        draft = Path(tempfile.mkdtemp(dir=path.parent, prefix=".draft-"))
        try:
            for stem, array in make():
                np.save(draft / f"{stem}.npy", array)
            draft.rename(path)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return path


def array(name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Return one array, computing it the first time."""
    return np.load(folder(name, lambda: [("value", compute())]) / "value.npy")
