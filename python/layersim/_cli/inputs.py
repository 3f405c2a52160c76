"""From the arguments to the layers of each side and the options of the measures."""

import re
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from layersim._activations import Activations, saved_origins
from layersim._errors import unknown
from layersim._features import features
from layersim._files import LABEL_COLUMNS, TableHints, files_of, holds_tables, read_array, read_layers
from layersim._measures.options import dissimilarity_sides
from layersim._measures.table import GRADIENTS, MEASURES

MEASURE_OPTIONS = tuple(
    dict.fromkeys(option for measure in MEASURES.values() for option in measure.options if option != "groups")
)
_RECIPE = ("channel_axis", "mask", "segments", "size")
_TABLES = ("header", "index_column", "no_index", "no_totals", "by_position", "decimal")
_SIDED = ("layers", "split", "features", *_RECIPE, *_TABLES)
# The flags that would harm a side that did not need them. A column's name would not, since a table may lack it.
_SIDED_FLAG = re.compile(r"--(header|no-header|no-index|decimal|split|index-column(?= \d))(?![\w-])")


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def read_sides(arguments: Namespace) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """The layers of A and of B, with None for B if it is A again."""
    paths = {"a": arguments.a}
    if arguments.b is not None or _settings(arguments, "a") != _settings(arguments, "b"):
        paths["b"] = arguments.b or arguments.a
    sides, errors = {}, {}
    for side, path in paths.items():
        try:
            sides[side] = _read_side(arguments, side, path)
        except ValueError as error:
            errors[side] = error
    if errors:
        raise ValueError(_joined(errors, paths)) from next(iter(errors.values()))
    _check_index_columns(arguments.index_column, [layer for layers in sides.values() for layer in layers.values()])
    for side, path in paths.items():
        _check_index_columns(getattr(arguments, f"index_column_{side}"), sides[side].values())
        origins = saved_origins({file.stem: file for file in files_of(path) if file.suffix == ".npy"}, sides[side])
        sides[side] = layers = Activations(_as_features(arguments, side, path, sides[side]))
        layers.origins = origins
    return sides["a"], sides.get("b")


def _joined(errors: dict[str, ValueError], paths: dict[str, Path]) -> str:
    """The faults of both sides at once, with each remedy confined to its side unless it suits both."""
    messages = {side: str(error) for side, error in errors.items()}
    remedies = {message.rpartition(": ")[2] for message in messages.values()}
    if len(remedies) == 1 and not any(holds_tables(path) for side, path in paths.items() if side not in errors):
        return "; and ".join(dict.fromkeys(messages.values()))
    return "; and ".join(_SIDED_FLAG.sub(rf"\g<0>-{side}", message) for side, message in messages.items())


def _is_table(layer: Any) -> bool:
    return hasattr(layer, "iloc")


def _check_index_columns(names: list[str] | None, layers: Iterable[Any]) -> None:
    """Not every table need have the column, but a name that none has is misspelt."""
    tables = list(filter(_is_table, layers))
    labels = [name for table in tables for name in table.attrs[LABEL_COLUMNS]]
    for name in names or ():
        if name.lower() not in labels:
            columns = [*labels, *(column for table in tables for column in getattr(table, "columns", ()))]
            raise unknown("index column", name, dict.fromkeys(each for each in columns if each and type(each) is str))


def resamples(arguments: Namespace) -> bool:
    return arguments.permutations is not None or arguments.confidence is not None


def check_labels_are_used(arguments: Namespace) -> None:
    if arguments.strata and arguments.permutations is None:
        raise ValueError("--strata serves only --permutations")
    if arguments.groups and not resamples(arguments):
        raise ValueError("--groups serves only --permutations and --confidence")


def measure_options(arguments: Namespace, measures: list[str]) -> dict[str, Any]:
    """The options that were given, refusing any that would have no effect."""
    options = {} if arguments.tolerance is None else {"tolerance": arguments.tolerance, "seed": arguments.seed or 0}
    for option in MEASURE_OPTIONS:
        if (value := getattr(arguments, option)) is None or option in options:
            continue
        takers = [name for name, measure in MEASURES.items() if option in measure.options]
        if not set(takers) & set(measures):
            if option == "seed" and resamples(arguments):
                continue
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
        gradients = _as_features(arguments, side, path, _read_side(arguments, side, path))
        if len(layers) == len(gradients) == 1:  # lone arrays are named after their files, so the names differ
            gradients = dict(zip(layers, gradients.values(), strict=True))
        options[option] = gradients
    return options


def title(path: Path) -> str:
    """What a picture calls one side: the end of its path, since run1/layers.npz and run2/layers.npz share a name."""
    return str(Path(*path.parts[-2:]))


def input_paths(arguments: Namespace) -> list[Path]:
    """Every file and folder that the command may read."""
    return [path for path in vars(arguments).values() if isinstance(path, Path)]


def _settings(arguments: Namespace, side: str) -> Namespace:
    own = {name: getattr(arguments, f"{name}_{side}") for name in _SIDED}
    settings = Namespace(**{name: getattr(arguments, name) if value is None else value for name, value in own.items()})
    settings.index_column = [*(arguments.index_column or ()), *(own["index_column"] or ())]
    return settings


def _hints(settings: Namespace) -> TableHints:
    """Those that a side's mask and segments share with its layers."""
    return TableHints(settings.header, no_index=bool(settings.no_index), no_totals=bool(settings.no_totals))


def _read_side(arguments: Namespace, side: str, path: Path) -> dict[str, Any]:
    settings = _settings(arguments, side)
    given = dict(zip("ab", dissimilarity_sides(vars(arguments)), strict=True))
    hints = _hints(settings)._replace(index_columns=settings.index_column, decimal=settings.decimal)
    layers = read_layers(path, settings.layers or (), hints._replace(blank_is_nan=given[side]))
    if given[side]:
        from layersim._cli.stacks import split_stacks

        return split_stacks(layers, settings.split, path)
    if settings.split is not None and not any(given.values()):
        raise ValueError("only precomputed dissimilarities can be split: add --measure rsa --metric precomputed")
    return layers


def _as_features(arguments: Namespace, side: str, path: Path, layers: dict[str, Any]) -> dict[str, Any]:
    settings = _settings(arguments, side)

    def placed(layer: Any) -> Any:
        return np.asarray(layer) if settings.by_position and _is_table(layer) else layer

    layers = {name: placed(layer) for name, layer in layers.items()}
    recipe = {name: getattr(settings, name) for name in _RECIPE}
    if settings.features is None and all(value is None for value in recipe.values()):
        return layers
    for name in ("mask", "segments"):
        recipe[name] = recipe[name] and placed(read_array(recipe[name], _hints(settings)))[:]
    for name, layer in layers.items():
        try:
            layers[name] = features(layer, settings.features or "flatten", **recipe)
        except (ValueError, TypeError) as error:
            raise ValueError(f"layer {name!r} of {path}: {error}") from error
    return layers
