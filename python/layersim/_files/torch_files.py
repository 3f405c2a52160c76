"""What `torch.save` wrote: a tensor, or dicts and lists of tensors."""

import pickle
import re
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

from layersim._errors import require
from layersim._files.contents import Contents, Loader, nested_contents


def contents(path: Path) -> Contents:
    torch = require("torch", "torch")
    if torch.__version__ < (2, 6):
        raise ValueError(f"torch {torch.__version__} can run code from a file even when loading only weights: upgrade")
    # torch fills only plain dicts, so one stands in for a defaultdict. Its factory is only named, and never called.
    factories = [(_never_called, f"builtins.{name}") for name in ("list", "dict", "tuple", "int", "float")]
    try:
        with torch.serialization.safe_globals([(_plain_dict, "collections.defaultdict"), *factories]):
            # Only the zip format, the default since torch 1.6, can be mapped.
            saved = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        named = re.search(r"GLOBAL (\S+)", str(error))
        cause = f"holds a pickled {named[1]}" if named else "is damaged or holds pickled objects other than tensors"
        raise ValueError(
            f"it {cause}, and a pickle can run code: save a tensor, or a dict or list of tensors"
        ) from error
    return {name: partial(_detached, load) for name, load in nested_contents(saved).items()}


def _detached(load: Loader) -> Any:
    """Saved parameters come back in need of a gradient."""
    value = load()
    return value.detach() if hasattr(value, "detach") else value


def _plain_dict(factory: object = None) -> dict[Any, Any]:
    return {}


def _never_called(*arguments: object) -> None:
    raise pickle.UnpicklingError("a factory was called")
