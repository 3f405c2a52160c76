"""A figure of one layer alone, or of each of several: their forms, their outliers and their warnings."""

import math
import os
from collections.abc import Callable
from typing import Any

from layersim import _outliers
from layersim._activations import opened, origin_in
from layersim._errors import UndefinedScoreWarning, warn
from layersim._inputs import Layer, Undefined, as_layer, named_layers
from layersim._measures import advice
from layersim._measures.scores import FirstOutliers, Scores

type Folder = str | os.PathLike[str]


def of_each_layer(
    name: str, figure: Callable[[Layer], float], x: Any, outliers: str | None, *, weighs_by_length: bool = True
) -> Any:
    """Warns if a few long rows decide a figure that `weighs_by_length`. A mapping or a list gives a dict."""
    x = opened(x)
    keys: dict[str, Any] = {}
    if hasattr(x, "keys") and not hasattr(x, "shape"):
        keys = {str(key): key for key in x.keys()}  # noqa: SIM118
    elif isinstance(x, list | tuple) and any(len(getattr(item, "shape", ())) > 1 for item in x):
        keys = {str(place): place for place in range(len(x))}
    given = named_layers(x, "x") if keys or isinstance(x, dict) else {"": as_layer(x, "x")}
    origins = [origin_in(x, key) for key in given]
    layers, _, dropped = _outliers.screen(
        list(given.values()), origins, range(len(given)), _outliers.checked(outliers), paired=False
    )
    for layer in layers:
        layer.require_rows(2, name)

    values, causes, deciding = [], [], {}
    for i, layer in enumerate(layers):
        try:
            values.append(figure(layer))
        except Undefined as error:
            if not keys:
                raise
            values.append(math.nan)
            causes.append(str(error))
        else:
            if weighs_by_length and dropped is None and (found := _outliers.deciding([layer])):
                deciding[i] = FirstOutliers(found[0])
    if causes:
        warn(f"some values are NaN, because {'; and '.join(causes)}", UndefinedScoreWarning)
    advice.warn_of([layer.title for layer in layers], layers[0].n, name, Scores(misleads=True, outliers=deciding))
    return {keys[key]: value for key, value in zip(given, values, strict=True)} if keys else values[0]
