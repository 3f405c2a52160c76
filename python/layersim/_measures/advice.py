"""The warning for scores that are exact but would mislead."""

from collections.abc import Sequence

from layersim._errors import warn
from layersim._measures.scores import Scores
from layersim._native import core


def warn_of(titles: Sequence[str], n: int, name: str, *results: Scores, screened: bool = False) -> None:
    """Warn once if any of one measure's results would mislead. `screened` layers have lost their outliers already."""
    if found := max([concerns(titles, n, name, scores, screened) for scores in results], key=len):
        warn("; and ".join(found))


def concerns(titles: Sequence[str], n: int, name: str, scores: Scores, screened: bool) -> list[str]:
    if not scores.misleads:
        return []
    large_rows = None if screened else _outliers(titles, scores)
    return list(filter(None, [_high_chance(titles, n, name, scores), large_rows or _few_rows(titles, n, scores)]))


def _high_chance(titles: Sequence[str], n: int, name: str, scores: Scores) -> str | None:
    levels = {**scores.linear_chance, **scores.chance} if scores.linear_chance else scores.chance
    if not levels or max(levels.values()) <= core.high_chance:
        return None
    i, j = pair = max(levels, key=levels.__getitem__)
    others = len([level for level in levels.values() if level > core.high_chance]) - 1
    return (
        f"the chance level of {name if pair in scores.chance else 'CKA'} for {titles[i]} and "
        f"{titles[j]} is {levels[pair]:.2f}{_more(others, 'pair')}, so unrelated layers would score high on "
        f"these {n:,} samples: use more samples, or cka(debiased=True)"
    )


def _outliers(titles: Sequence[str], scores: Scores) -> str | None:
    if not scores.outliers:
        return None
    i = min(scores.outliers)
    rows, of_batch = scores.outliers[i]
    remedy = (
        " of the first batch: leave them out of each batch, as compare_models does" if of_batch else ": leave them out"
    )
    return (
        f"outliers decide the score of {titles[i]}{_more(len(scores.outliers) - 1, 'layer')}: they are over "
        f"{core.outlier_ratio:g} times as long as the median row, as each text's first token is in a language model, "
        "and the first are rows "
        f'{", ".join(map(str, rows))}{remedy} with outliers="drop"'
    )


def _few_rows(titles: Sequence[str], n: int, scores: Scores) -> str | None:
    """For a stream, whose rows are gone, and for rows that are far from the mean without being long."""
    if not (rows := scores.effective_rows):
        return None
    i = min(rows, key=rows.__getitem__)
    return (
        f"a few rows decide the linear CKA of {titles[i]}{_more(len(rows) - 1, 'layer')}: about {rows[i]:,.0f} of "
        f"{n:,} ({rows[i] / n:.1%}) lie far further from the mean than the rest: mask those rows"
    )


def _more(count: int, noun: str) -> str:
    return f" (and likewise for {count} other {noun}{'s' if count > 1 else ''})" if count else ""
