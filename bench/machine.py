"""The settings that contenders start under, and a description of what they run on."""

import argparse
import importlib.metadata
import os
import platform
import re
from pathlib import Path

import psutil
import threadpoolctl

PACKAGES = ["layersim", "numpy", "scipy", "torch", "pytorch-cka", "ckatorch", "cca-zoo", "scikit-learn", "faiss-cpu"]
ARITHMETICS = ["int8", "int16", "float32", "float64"]


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--avx2", action="store_true", help="force AVX2 on layersim, OpenBLAS and torch")
    parser.add_argument("--no-fold", action="store_true", help="take the plain kernels, as Intel's and Arm's cores do")
    parser.add_argument("--threads", type=int, help="threads of every contender (default: each library's own choice)")


def configure(options: argparse.Namespace) -> None:
    """Set the environment that workers inherit."""
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they would hold NumPy back
        os.environ.pop(name, None)
    os.environ |= {"TQDM_DISABLE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "TRANSFORMERS_VERBOSITY": "error"}
    if options.avx2:
        os.environ |= {"LAYERSIM_ISA": "avx2", "OPENBLAS_CORETYPE": "Haswell"}
        os.environ |= {"ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
    if options.no_fold:
        os.environ["LAYERSIM_FOLD"] = "0"
    if options.threads:
        for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
            os.environ[name] = str(options.threads)


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    found = dict(re.findall(r"(?m)^(model name|cpu family)\s*: (.*)$", cpuinfo.read_text())) if cpuinfo.exists() else {}
    if len(found) < 2:
        return platform.processor() or platform.machine()
    return f"{found['model name']} (family {found['cpu family']})"


def describe() -> dict:
    """To be run in a worker, whose libraries were loaded under `configure`'s settings."""
    import layersim
    from layersim import _config, _native

    blas = next((pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"), {})
    installed = {dist.name.replace("_", "-"): dist.version for dist in importlib.metadata.distributions()}
    installed["layersim"] = layersim.__version__
    config = _config.describe()
    return {
        "processor": _processor(),
        "cores": psutil.cpu_count(),
        "isa": config["instruction set"],
        "threads": config["threads"],
        "blas": " ".join(str(blas[key]) for key in ("internal_api", "version", "architecture") if key in blas),
        "blas_threads": blas.get("num_threads"),
        "peak": {kind: max(_native.core.peak_rate(kind, config["threads"]) for _ in range(3)) for kind in ARITHMETICS},
        "versions": {"python": platform.python_version()} | {p: installed[p] for p in PACKAGES if p in installed},
    }
