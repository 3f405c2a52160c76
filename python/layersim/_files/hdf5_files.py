"""HDF5 files. Their datasets stay open, and the measures read them a block at a time."""

from functools import partial
from pathlib import Path
from typing import Any

from layersim._errors import require
from layersim._files.contents import Absent, Contents, nested_contents
from layersim._names import natural_if_alphabetical


def contents(path: Path) -> Contents:
    return nested_contents(_tree(require("h5py", "files").File(path, "r"), ()))


def _tree(node: Any, ancestors: tuple[Any, ...]) -> Any:
    if not hasattr(node, "keys"):
        return partial(_readable, node) if hasattr(node, "shape") else None
    if node in ancestors:  # a link may lead back to a group above
        return {}
    return {name: _member(node, name, (*ancestors, node)) for name in natural_if_alphabetical(node)}


def _member(group: Any, name: str, ancestors: tuple[Any, ...]) -> Any:
    link = group.get(name, getlink=True)
    if hasattr(link, "path") and group.get(name) is None:
        target = f"{link.path} in {link.filename}" if hasattr(link, "filename") else link.path
        return Absent(f"a link to {target}, which does not exist")
    return _tree(group[name], ancestors)


def _readable(dataset: Any) -> Any:
    """Fail now, with the cause, if reading the dataset would fail later or give made-up values."""
    has_filter, properties = require("h5py", "files").h5z.filter_avail, dataset.id.get_create_plist()
    for code, *_ in map(properties.get_filter, range(properties.get_nfilters())):
        if not has_filter(code):
            require("hdf5plugin", "files")  # importing it registers Zstandard, Blosc, LZ4 and others
        if not has_filter(code):
            raise ValueError(
                f"it is compressed by HDF5 filter {code}, which is not installed: "
                "set HDF5_PLUGIN_PATH to the folder of that plugin, or save it with gzip"
            )
    # HDF5 reads the fill value where the source of a virtual dataset is missing. A name with % is a pattern.
    folder = Path(dataset.file.filename).parent
    for name in {source.file_name for source in dataset.virtual_sources()} if dataset.is_virtual else ():
        if "%" not in name and not any(each.exists() for each in (folder / name, Path(name), folder / Path(name).name)):
            raise ValueError(f"its values lie in {name}, which does not exist: put that file beside this one")
    return dataset
