"""Adds the states of two streams, which may list the same layers in different orders."""

from collections.abc import Sequence

import numpy as np

from layersim._inputs.columns import Columns
from layersim._passes.totals import Totals
from layersim._stream.state import Schema, State, added
from layersim._types import Pair


def merged(ours: State, theirs: State) -> State:
    """The state of both sets of rows, with the layers in our order. Neither may have any rows waiting."""
    schema = ours.schema
    if _contents(schema) != _contents(theirs.schema):
        raise ValueError(f"streams of different layers or pairs cannot be added: {schema}, against {theirs.schema}")
    titles = [schema.titles[i] for i in schema.layout.used]
    their_places = {theirs.schema.titles[i]: place for place, i in enumerate(theirs.schema.layout.used)}
    places = [their_places[title] for title in titles]

    their_columns = [theirs.columns[place] for place in places]
    for title, known, other in zip(titles, ours.columns, their_columns, strict=True):
        if conflict := known.conflict(other, ("one stream", "the other")):
            raise ValueError(f"streams with different columns cannot be added: in {title}, {conflict.cause}")

    totals = ours.totals
    if theirs.totals is not None:
        totals = _rearranged(theirs.totals, places, schema.blocks).merged(totals)
    columns = tuple(map(Columns.joined, ours.columns, their_columns, strict=True))
    dropped, outliers = ours.dropped + theirs.dropped, ours.outliers or theirs.outliers
    noise = added(ours.noise, [theirs.noise[place] for place in places] if theirs.noise else ())
    return State(
        schema, columns, totals, ours.narrow and theirs.narrow, noise=noise, dropped=dropped, outliers=outliers
    )


def _contents(schema: Schema) -> tuple[dict[str, int], set[tuple[str, str]]]:
    """The layers' widths and the cells, in no order. A title gives a layer's side and its name."""
    titles = schema.titles
    return dict(zip(titles, schema.widths, strict=True)), {(titles[i], titles[j]) for i, j in schema.layout.pairs}


def _rearranged(totals: Totals, places: Sequence[int], blocks: Sequence[Pair]) -> Totals:
    """The same totals, in which layer i is the one that was at `places[i]`."""
    held = [totals.held[place] for place in places] if totals.held else []
    if not totals.summed:
        return totals._replace(blocks=blocks, held=held)
    numbers = {block: number for number, block in enumerate(totals.blocks)}
    sources = [
        (numbers[min(ends), max(ends)], ends[0] > ends[1]) for i, j in blocks for ends in [(places[i], places[j])]
    ]
    return Totals(
        totals.summed,
        [totals.columns[place] for place in places],
        blocks,
        [np.ascontiguousarray(totals.products[b].T) if turned else totals.products[b] for b, turned in sources],
        [totals.quartics[b] for b, _ in sources],
        totals.cubics and [totals.cubics[b][:: -1 if turned else 1] for b, turned in sources],
        held,
    )
