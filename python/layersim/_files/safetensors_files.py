"""The .safetensors format. The shards of one checkpoint are one file."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layersim._errors import require
from layersim._files.contents import SHARD, Contents
from layersim._files.maps import Bytes, array_over, map_file
from layersim._names import natural_key

_DTYPES = {
    "BOOL": "?",
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"<i{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"<u{bits // 8}" for bits in (8, 16, 32, 64)},
}
_ML_DTYPES = {
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
}


def contents(path: Path) -> Contents:
    tensors: Contents = {}
    for shard in _shards(path):
        if not shard.exists():
            raise ValueError(f"its shard {shard.name} is missing: put it beside the others")
        own = _tensors_in(shard)
        if repeated := own.keys() & tensors.keys():
            raise ValueError(f"several shards hold a tensor named {min(repeated)!r}: join its parts, and save it once")
        tensors |= own
    return {name: tensors[name] for name in sorted(tensors, key=natural_key)}


def _shards(path: Path) -> list[Path]:
    """All of them, given the index or any one."""
    if path.suffix.lower() == ".json":
        return [path.with_name(name) for name in sorted(set(json.loads(path.read_bytes())["weight_map"].values()))]
    if not (shard := SHARD.search(path.name)):
        return [path]
    before, after = path.name[: shard.start("place")], path.name[shard.end("place") :]
    shards = [path.with_name(f"{before}{i:0{len(shard['place'])}}{after}") for i in range(int(shard["count"]) + 1)]
    if not shards[0].exists():
        return shards[1:]
    return shards if shards[-1].exists() else shards[:-1]  # some writers count from 0


def _tensors_in(path: Path) -> Contents:
    # The library checks the file, but gives NumPy only copies. The header that it has checked says where to map.
    with require("safetensors", "files").safe_open(path, framework="numpy") as file:
        names = file.keys()
    whole = map_file(path)
    header_end = 8 + int.from_bytes(whole[:8].tobytes(), "little")
    header = json.loads(whole[8:header_end].tobytes())
    return {name: partial(_tensor, whole[header_end:], header[name]) for name in names}


def _tensor(data: Bytes, entry: dict[str, Any]) -> NDArray[Any]:
    code, (start, stop) = entry["dtype"], entry["data_offsets"]
    dtype = getattr(require("ml_dtypes", "files"), _ML_DTYPES[code]) if code in _ML_DTYPES else _DTYPES.get(code)
    if dtype is None:
        raise ValueError(f"its dtype, {code}, is not supported: save it as real numbers of 16 bits or more")
    return array_over(data[start:stop], np.dtype(dtype), tuple(entry["shape"]))
