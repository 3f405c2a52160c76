"""Layers from files and folders, left on disk wherever the format allows."""

from layersim._files.contents import LABEL_COLUMNS, TableHints
from layersim._files.layers import SUFFIXES, files_of, holds_tables, is_read_in_folder, read_array, read_layers

__all__ = [
    "LABEL_COLUMNS",
    "SUFFIXES",
    "TableHints",
    "files_of",
    "holds_tables",
    "is_read_in_folder",
    "read_array",
    "read_layers",
]
