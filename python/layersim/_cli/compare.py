"""``layersim compare``."""

from argparse import Namespace
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from layersim._cli import inputs, output
from layersim._compare import compare, layers_to_compare
from layersim._config import config
from layersim._grid import Grid
from layersim._measures.scorer import scorers_for

_RESOURCES = ("threads", "memory", "precision", "progress")


def run(arguments: Namespace) -> None:
    for path in arguments.out:
        output.check_writable(path, inputs.input_paths(arguments))
    measures = list(dict.fromkeys(arguments.measure or ["cka"]))
    inputs.check_labels_are_used(arguments)
    options = inputs.measure_options(arguments, measures)
    pairs: Any = [tuple(pair) for pair in arguments.pair] if arguments.pair else arguments.pairs or "all"

    with config(**{name: getattr(arguments, name) for name in _RESOURCES}):
        a, b = inputs.read_sides(arguments)
        options |= inputs.read_gradients(arguments, a, b)
        with_uncertainty = _uncertainty(arguments, measures, a, b, pairs, options)
        grids = compare(a, b, measure=measures, pairs=pairs, outliers=arguments.outliers, **options)
        _require_a_score(grids)
        results = {key: with_uncertainty(grid) for key, grid in grids.items()}
        try:
            for path in arguments.out:
                output.write(results, path, inputs.title(arguments.a), inputs.title(arguments.b or arguments.a))
        finally:  # a file that cannot be written must not cost the result
            print(output.as_json(results) if arguments.json else output.as_tables(results), flush=True)
        if arguments.verify:
            from layersim._cli.verification import verify_grids

            layout, rest = layers_to_compare(scorers_for(measures, options), a, b, pairs, arguments.outliers, options)
            verify_grids(grids, layout, rest.layers)


def _uncertainty(
    arguments: Namespace, measures: list[str], a: Any, b: Any, pairs: Any, options: Mapping[str, Any]
) -> Callable[[Grid], output.Result]:
    if not inputs.resamples(arguments):
        return output.Result
    from layersim._cli.uncertainty import Uncertainty

    return Uncertainty(arguments, scorers_for(measures, options), a, b, pairs, options).of


def _require_a_score(grids: Mapping[str, Grid]) -> None:
    if all(np.isnan(grid.values).all() for grid in grids.values()):
        causes = {f"layer {name!r}: {cause}": None for grid in grids.values() for name, cause in grid.undefined.items()}
        raise ValueError(f"no score is defined: {'; '.join(list(causes)[:3])}")
