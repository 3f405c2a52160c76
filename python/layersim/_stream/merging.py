"""Adds the states of two streams, which may list the same layers in different orders."""

from collections.abc import Sequence

import numpy as np

from layersim._inputs.columns import Columns
from layersim._passes.totals import AngleSums, Sketch, Totals
from layersim._stream.compressor import Compressor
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

    their_sketches = tuple(theirs.sketches[place] for place in places) if theirs.sketches else ()
    agree = not (ours.sketches and their_sketches) or all(map(_same, ours.sketches, their_sketches, strict=True))
    choices = {each.schema.is_sketched for each in (ours, theirs) if not each.awaits_sketches}
    if not agree or len(choices) > 1:
        raise ValueError(
            "streams with a tolerance must share the compression of their layers to be added, and each of these chose "
            "its own from its first rows: give one stream a fair sample of the rows, and make the others with its "
            "spawn()"
        )
    both = State(
        schema.unsketched() if choices == {False} and schema.is_sketched else schema,
        tuple(map(Columns.joined, ours.columns, their_columns, strict=True)),
        narrow=ours.narrow and theirs.narrow,
        noise=added(ours.noise, [theirs.noise[place] for place in places] if theirs.noise else ()),
        dropped=ours.dropped + theirs.dropped,
        outliers=ours.outliers or theirs.outliers,
        compressor=Compressor(ours.sketches or their_sketches),
    )
    parts = [(ours, ours.totals), (theirs, theirs.totals and _rearranged(theirs.totals, places, schema.blocks))]
    # A stream that awaits its sketches has no totals yet, only its rows.
    for state, totals in sorted(parts, key=lambda part: part[0].awaits_sketches):
        if totals is not None and state.awaits_sketches:
            both = both.with_held_rows(totals.held)
        elif totals is not None:
            both = both._replace(totals=totals.merged(both.totals))
    return both


def _same(first: Sketch, second: Sketch) -> bool:
    return all(np.array_equal(*both) for both in zip(first, second, strict=True))  # type: ignore[arg-type]


def _contents(schema: Schema) -> tuple[dict[str, int], set[tuple[str, str]]]:
    """The layers' widths and the cells, in no order. A title gives a layer's side and its name."""
    titles = schema.titles
    return dict(zip(titles, schema.widths, strict=True)), {(titles[i], titles[j]) for i, j in schema.layout.pairs}


def _rearranged(totals: Totals, places: Sequence[int], blocks: Sequence[Pair]) -> Totals:
    """The same totals, in which layer i is the one that was at `places[i]`."""
    held = [totals.held[place] for place in places] if totals.held else []
    numbers = {block: number for number, block in enumerate(totals.blocks)}
    sources = [
        (numbers[min(ends), max(ends)], ends[0] > ends[1]) for i, j in blocks for ends in [(places[i], places[j])]
    ]
    angles = AngleSums(*totals.angles)
    if angles.n:
        cosines, radians = ([sums[b] for b, _ in sources] for sums in (angles.cosines, angles.angles))
        angles = AngleSums(angles.n, cosines, radians, [angles.zero_rows[place] for place in places])
    if not totals.summed:
        return totals._replace(blocks=blocks, held=held, angles=angles)
    return Totals(
        totals.summed,
        [totals.columns[place] for place in places],
        blocks,
        [np.ascontiguousarray(totals.products[b].T) if turned else totals.products[b] for b, turned in sources],
        [totals.quartics[b] for b, _ in sources],
        totals.cubics and [totals.cubics[b][:: -1 if turned else 1] for b, turned in sources],
        held,
        angles=angles,
    )
