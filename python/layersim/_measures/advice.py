"""The warning for scores that are exact but would mislead."""

from collections.abc import Sequence

from layersim._errors import warn
from layersim._measures.scores import Scores
from layersim._native import core

# A score misleads if its chance level is above this, or if its effective rows are under this share of all.
HIGH_CHANCE, FEW_ROWS = core.high_chance, core.few_rows


def warn_of(titles: Sequence[str], n: int, name: str, *results: Scores) -> None:
    """Warn once if any of one measure's results would mislead."""
    if found := max([concerns(titles, n, name, scores) for scores in results], key=len):
        warn("; and ".join(found))


def concerns(titles: Sequence[str], n: int, name: str, scores: Scores) -> list[str]:
    found = []
    levels = {**scores.linear_chance, **scores.chance} if scores.linear_chance else scores.chance
    if levels and max(levels.values()) > HIGH_CHANCE:
        i, j = pair = max(levels, key=levels.__getitem__)
        others = len([level for level in levels.values() if level > HIGH_CHANCE]) - 1
        found.append(
            f"the chance level of {name if pair in scores.chance else 'CKA'} for {titles[i]} and "
            f"{titles[j]} is {levels[pair]:.2f}{_more(others, 'pair')}, so unrelated layers would score high on "
            f"these {n:,} samples: use more samples, or cka(debiased=True)"
        )
    rows = scores.effective_rows
    if rows and min(rows.values()) < FEW_ROWS * n:
        i = min(rows, key=rows.__getitem__)
        others = sum(count < FEW_ROWS * n for count in rows.values()) - 1
        found.append(
            f"a few rows decide the linear CKA of {titles[i]}{_more(others, 'layer')}: about {rows[i]:,.0f} of "
            f"{n:,} ({rows[i] / n:.1%}) are far larger than the rest, as each text's first token is in a language "
            "model: mask those rows"
        )
    return found


def _more(count: int, noun: str) -> str:
    return f" (and likewise for {count} other {noun}{'s' if count > 1 else ''})" if count else ""
