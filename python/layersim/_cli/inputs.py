"""From the arguments to the layers of each side and the options of the measures."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from layersim._features import features
from layersim._files import CsvHints, files_of, read_array, read_layers
from layersim._measures.table import GRADIENTS, MEASURES

MEASURE_OPTIONS = tuple(dict.fromkeys(option for measure in MEASURES.values() for option in measure.options))
_CSV_HINTS = ("header", "index_column", "decimal")
_SIDED = ("layers", "features", "channel_axis", "mask", "segments", "size", *_CSV_HINTS)


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def read_sides(arguments: Namespace) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """The layers of A and of B, with None for B if it is A again."""
    a = _read_side(arguments, "a", arguments.a)
    if arguments.b is None and _settings(arguments, "a") == _settings(arguments, "b"):
        return a, None
    return a, _read_side(arguments, "b", arguments.b or arguments.a)


def measure_options(arguments: Namespace, measures: list[str]) -> dict[str, Any]:
    """The options that were given, refusing any that would have no effect."""
    options = {}
    for option in MEASURE_OPTIONS:
        if (value := getattr(arguments, option)) is None:
            continue
        takers = [name for name, measure in MEASURES.items() if option in measure.options]
        if not set(takers) & set(measures):
            raise ValueError(f"{flag(option)} is not an option of {' or '.join(measures)}, but of {', '.join(takers)}")
        options[option] = value
    return options


def read_gradients(arguments: Namespace, a: dict[str, Any], b: dict[str, Any] | None) -> dict[str, Any]:
    """The options that are themselves layers, treated as the layers of their side are."""
    options = {}
    for option, side, layers in zip(GRADIENTS, "ab", (a, b), strict=True):
        if (path := getattr(arguments, option)) is None:
            continue
        if layers is None:
            raise ValueError(f"{flag(option)} gives the gradients of B, but there is no B")
        gradients = _read_side(arguments, side, path)
        if len(layers) == len(gradients) == 1:  # lone arrays are named after their files, so the names differ
            gradients = dict(zip(layers, gradients.values(), strict=True))
        options[option] = gradients
    return options


def title(path: Path) -> str:
    """What a picture calls one side: the end of its path, since run1/layers.npz and run2/layers.npz share a name."""
    return str(Path(*path.parts[-2:]))


def input_files(arguments: Namespace) -> list[Path]:
    """Every file that the command may read."""
    return [file for path in vars(arguments).values() if isinstance(path, Path) for file in files_of(path)]


def _settings(arguments: Namespace, side: str) -> dict[str, Any]:
    own = {name: getattr(arguments, f"{name}_{side}") for name in _SIDED}
    return {name: getattr(arguments, name) if value is None else value for name, value in own.items()}


def _read_side(arguments: Namespace, side: str, path: Path) -> dict[str, Any]:
    settings = _settings(arguments, side)
    hints = CsvHints(*map(settings.pop, _CSV_HINTS))
    layers = read_layers(path, settings.pop("layers") or (), hints)
    if all(value is None for value in settings.values()):
        return layers
    how = settings.pop("features") or "flatten"
    for name in ("mask", "segments"):
        settings[name] = settings[name] and read_array(settings[name], CsvHints(hints.header))[:]
    for name, layer in layers.items():
        try:
            layers[name] = features(layer, how, **settings)
        except (ValueError, TypeError) as error:
            raise ValueError(f"layer {name!r} of {path}: {error}") from error
    return layers
