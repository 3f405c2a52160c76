"""The .safetensors format."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layersim._errors import require
from layersim._files.contents import Contents, natural_key
from layersim._files.maps import Bytes, array_over, map_file

_DTYPES = {
    "BOOL": "?",
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"<i{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"<u{bits // 8}" for bits in (8, 16, 32, 64)},
}


def contents(path: Path) -> Contents:
    # The library checks the file, but gives NumPy only copies. The header that it has checked says where to map.
    with require("safetensors", "files").safe_open(path, framework="numpy") as file:
        names = sorted(file.keys(), key=natural_key)
    whole = map_file(path)
    header_end = 8 + int.from_bytes(whole[:8].tobytes(), "little")
    header = json.loads(whole[8:header_end].tobytes())
    return {name: partial(_tensor, whole[header_end:], header[name]) for name in names}


def _tensor(data: Bytes, entry: dict[str, Any]) -> NDArray[Any]:
    code, (start, stop) = entry["dtype"], entry["data_offsets"]
    dtype = require("ml_dtypes", "files").bfloat16 if code == "BF16" else _DTYPES.get(code)
    if dtype is None:
        raise ValueError(f"its dtype, {code}, is not supported: save it as real numbers of 16 bits or more")
    return array_over(data[start:stop], np.dtype(dtype), tuple(entry["shape"]))
