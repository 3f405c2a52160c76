"""The wording of errors and warnings that several modules share."""

import importlib
import sys
import warnings
from collections.abc import Iterable
from types import FrameType, ModuleType


class InterpretationWarning(UserWarning):
    """A score is exact but likely to mislead."""


class UndefinedScoreWarning(InterpretationWarning):
    """Some cells of a grid are NaN, because the measure is undefined for a layer."""


def warn(message: str, category: type[Warning] = InterpretationWarning) -> None:
    """Warn from the line of the user's code that called the library."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "layersim":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def unknown(kind: str, name: object, valid: Iterable[object]) -> ValueError:
    """The error for a misspelt name, listing the nearest valid ones."""
    import difflib

    names = [str(each) for each in valid]
    if not names:
        return ValueError(f"unknown {kind} {name!r}: there are none to choose from")
    nearest = difflib.get_close_matches(str(name), names, n=3, cutoff=0.5)
    if nearest:
        return ValueError(f"unknown {kind} {name!r}: did you mean {' or '.join(map(repr, nearest))}?")
    listed = ", ".join(map(repr, names[:20])) + (", …" if len(names) > 20 else "")
    return ValueError(f"unknown {kind} {name!r}: choose from {listed}")


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        message = f"this needs {package}: install it, or install layersim with its extra, layersim[{extra}]"
        raise ModuleNotFoundError(message, name=package) from error
