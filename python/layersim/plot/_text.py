"""The names of layers as a picture shows them, and the room that they take."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

from layersim import _grid_formats

# Matplotlib would otherwise typeset a name such as $x$, or fail on one such as $\x$.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
FONT_SIZE = 9
_LONGEST_NAME = 64

# Lengths in inches, at the font size above.
_CHARACTER = 0.075
LINE = 0.17


def _shared_path(names: Sequence[str]) -> str:
    """The leading parts that several names share, up to a dot or a slash, and never a whole name."""
    shared = os.path.commonprefix([name[:-1] for name in names]) if len(names) > 1 else ""  # noqa: RUF071
    return shared[: max(shared.rfind("."), shared.rfind("/")) + 1]


def tick_labels(names: Sequence[str]) -> list[str]:
    start = len(_shared_path(names))
    return short(name[start:] for name in names)


def axis_label(label: str, names: Sequence[str]) -> str:
    path = _shared_path(names)
    return "\n".join(filter(None, [label, _grid_formats.printable(f"{path}*") if path else ""]))


def short(names: Iterable[str]) -> list[str]:
    """Long names lose their middle: module paths differ at their ends."""
    half = _LONGEST_NAME // 2
    shown = map(_grid_formats.layer_label, names)
    return [name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}" for name in shown]


def text_width(lines: Iterable[str]) -> float:
    return _CHARACTER * max(map(len, lines))
