"""What `torch.save` wrote: a tensor, or dicts and lists of tensors."""

import pickle
import zipfile
from pathlib import Path

from layersim._errors import require
from layersim._files.contents import Contents, nested_contents


def contents(path: Path) -> Contents:
    torch = require("torch", "torch")
    if torch.__version__ < (2, 6):
        raise ValueError(f"torch {torch.__version__} can run code from a file even when loading only weights: upgrade")
    try:
        # Only the zip format, the default since torch 1.6, can be mapped.
        saved = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        raise ValueError(
            "it is damaged or holds pickled objects other than tensors, which can run code: "
            "save a tensor, or a dict or list of tensors"
        ) from error
    return nested_contents(saved)
