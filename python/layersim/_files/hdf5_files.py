"""HDF5 files. Their datasets stay open, and the measures read them a block at a time."""

from pathlib import Path
from typing import Any

from layersim._errors import require
from layersim._files.contents import Contents, natural_key, nested_contents


def contents(path: Path) -> Contents:
    return nested_contents(_tree(require("h5py", "files").File(path, "r"), ()))


def names_in(group: Any) -> list[str]:
    """A group's names in the order of their creation, if the file tracks that, and otherwise in natural order."""
    names = list(group)
    return sorted(names, key=natural_key) if names == sorted(names) else names


def _tree(node: Any, ancestors: tuple[Any, ...]) -> Any:
    if not hasattr(node, "keys"):
        return node
    # A link may lead back to a group above.
    return {} if node in ancestors else {name: _tree(node[name], (*ancestors, node)) for name in names_in(node)}
