"""Adds the states of two streams, which may list the same layers in different orders."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layersim._inputs.columns import Columns
from layersim._routes.moments import Moments
from layersim._routes.summary import Summary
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

    totals: Any = ours.totals
    if theirs.totals is not None:
        totals = _rearranged(theirs.totals, places, schema.blocks).absorb(totals)
    columns = tuple(map(Columns.joined, ours.columns, their_columns))
    dropped, outliers = ours.dropped + theirs.dropped, ours.outliers or theirs.outliers
    noise = added(ours.noise, [theirs.noise[place] for place in places] if theirs.noise else ())
    return State(
        schema, columns, totals, ours.narrow and theirs.narrow, noise=noise, dropped=dropped, outliers=outliers
    )


def _contents(schema: Schema) -> tuple[dict[str, int], set[tuple[str, str]]]:
    """The layers' widths and the cells, in no order. A title gives a layer's side and its name."""
    titles = schema.titles
    return dict(zip(titles, schema.widths, strict=True)), {(titles[i], titles[j]) for i, j in schema.layout.pairs}


def _rearranged(totals: Summary | Moments, places: Sequence[int], blocks: Sequence[Pair]) -> Any:
    """A copy whose layer i is the one at `places[i]`."""
    if isinstance(totals, Summary):
        bulk = totals.bulk and _rearranged(totals.bulk, places, blocks)
        return Summary(blocks, bulk, [totals.held[place] for place in places])
    theirs = {(i, j): (places[i], places[j]) for a, b in blocks for i, j in ((a, b), (b, a))}
    return Moments(
        totals.n,
        [totals.margins[place] for place in places],
        {block: np.array(totals.block(*theirs[block]), order="C") for block in blocks},
        {block: totals.quartics[min(theirs[block]), max(theirs[block])] for block in blocks},
        totals.cubics and {block: totals.cubics[place] for block, place in theirs.items()},
    )
