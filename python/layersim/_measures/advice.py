"""The warning for scores that are exact but would mislead."""

import math
from collections.abc import Sequence

from layersim._inputs import Layer
from layersim._measures.request import Request
from layersim._measures.study import FEW_ROWS, HIGH_CHANCE, Scores, Study

_SAMPLE_ROWS = 128


def add_linear_chance(study: Study, request: Request, scores: Scores) -> None:
    """Give linear CKA's chance level to the pairs that have none of their own, where it could be high."""
    if len(scores.chance) == len(scores.values) or scores.linear_chance or not request.measure.paired:
        return
    if request.options.get("debiased") or "precomputed" in request.options.get("metric", ()):
        return
    widths = [layer.width for layer in study.layers]
    pairs = [
        (i, j)
        for i, j in scores.values
        if (i, j) not in scores.chance and math.sqrt(widths[i] * widths[j]) > HIGH_CHANCE * (study.n - 1)
    ]
    if not pairs:
        return
    # A few rows are enough to show that the level is low, but not to say what it is.
    for rows in (3 * math.isqrt(study.n) if study.n > _SAMPLE_ROWS else study.n, _SAMPLE_ROWS):
        dimensions = study.effective_dimensions(min(rows, _SAMPLE_ROWS))
        levels = {(i, j): math.sqrt(dimensions[i] * dimensions[j]) / (study.n - 1) for i, j in pairs}
        if rows >= min(study.n, _SAMPLE_ROWS) or max(levels.values()) < HIGH_CHANCE / 2:
            scores.linear_chance = levels
            return


def concerns(layers: Sequence[Layer], name: str, scores: Scores) -> list[str]:
    found = []
    n = layers[0].n
    levels = {**scores.linear_chance, **scores.chance} if scores.linear_chance else scores.chance
    if levels and max(levels.values()) > HIGH_CHANCE:
        i, j = pair = max(levels, key=levels.__getitem__)
        others = sum(level > HIGH_CHANCE for level in levels.values()) - 1
        found.append(
            f"the chance level of {name if pair in scores.chance else 'CKA'} for {layers[i].title} and "
            f"{layers[j].title} is {levels[pair]:.2f}{_more(others, 'pair')}, so unrelated layers would score high on "
            f"these {n:,} samples: use more samples, or cka(debiased=True)"
        )
    rows = scores.effective_rows
    if rows and min(rows.values()) < FEW_ROWS * n:
        i = min(rows, key=rows.__getitem__)
        others = sum(count < FEW_ROWS * n for count in rows.values()) - 1
        found.append(
            f"a few rows decide the linear CKA of {layers[i].title}{_more(others, 'layer')}: about {rows[i]:,.0f} of "
            f"{n:,} ({rows[i] / n:.1%}) are far larger than the rest, as each text's first token is in a language "
            "model: mask those rows"
        )
    return found


def _more(count: int, noun: str) -> str:
    return f" (and likewise for {count} other {noun}{'s' if count > 1 else ''})" if count else ""
