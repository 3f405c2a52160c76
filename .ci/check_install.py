"""Check an installed layersim that has none of its extras. Run it in an empty folder outside the checkout.

Arguments such as "OpenMP=False" say what `layersim info` must report.
"""

import importlib
import json
import subprocess
import sys
from collections.abc import Callable
from importlib import resources
from pathlib import Path

import numpy as np

import layersim as ls


def command(line: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([Path(sys.executable).with_name("layersim"), *line.split()], capture_output=True, text=True)


def complaint_of(use: Callable[[], object]) -> str:
    try:
        use()
    except ModuleNotFoundError as error:
        return str(error)
    return ""


def check_package(expected: list[str]) -> None:
    assert Path(ls.__file__).is_relative_to(sys.prefix), ls.__file__
    assert all(resources.files(ls).joinpath(name).is_file() for name in ("py.typed", "_native/_core.pyi"))
    info = json.loads(command("info --json").stdout)
    for name, _, value in (each.partition("=") for each in expected):
        assert value.lower() in str(info[name]).lower(), f"{name} is {info[name]}, not {value}"


def check_main_job() -> ls.Grid:
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(3000, 40))
    a, b = ({f"layer{i}": np.float32(signal + i * rng.normal(size=signal.shape)) for i in (1, 2)} for _ in "ab")
    np.savez("a.npz", **a)
    np.savez("b.npz", **b)
    result = command("compare a.npz b.npz --measure cka --measure cca --verify --json")
    assert result.returncode == 0, result.stderr
    grid = ls.compare(a, b)
    np.testing.assert_allclose(json.loads(result.stdout)[0]["values"], grid.values, atol=5e-6)
    np.savetxt("a.csv", a["layer1"], delimiter=",")
    table = command("compare a.csv b.npz --json")
    assert table.returncode == 0, table.stderr
    np.testing.assert_allclose(json.loads(table.stdout)[0]["values"][0], grid["layer1"], atol=5e-6)
    return grid


def check_extras_are_named(grid: ls.Grid) -> None:
    uses = {"plot": grid.plot, "torch": lambda: importlib.import_module("layersim.torch")}
    for extra, use in uses.items():
        assert f"layersim[{extra}]" in complaint_of(use), extra
    extras = dict.fromkeys(["h5", "mat", "safetensors", "xlsx", "parquet"], "files") | {"pt": "torch"}
    for suffix, extra in extras.items():
        Path(f"x.{suffix}").write_text("unread")
        assert f"layersim[{extra}]" in command(f"compare x.{suffix}").stderr, suffix
    assert "layersim[plot]" in command("compare a.npz --out grid.png").stderr


if __name__ == "__main__":
    check_package(sys.argv[1:])
    check_extras_are_named(check_main_job())
    print("The main job runs, and each missing extra is named.")
