"""Why a layer has no score, in words. The core gives each cause's name, and up to two figures."""

_SATURATED = "has rank {0} on {1} samples, so the score would be 1 whatever the data: use more samples, "
_FEWER = "svcca(components=...) of at most {fewer}"

_CAUSES = {
    "constant": "is constant, so the score is undefined: check that the layer is alive and that its samples differ",
    "constant_with_gradients": "has a constant kernel: its values or gradients do not vary",
    "constant_targets": (
        "is constant in {0} of its columns, first in column {1}, and a constant target has no correlation with its "
        "prediction: leave those columns out"
    ),
    "constant_in_fold": "is constant in fold {0}, so that fold has no correlation: use fewer folds, or other ones",
    "nearly_constant": "is as good as constant",
    "zeros": "is all zeros, so it has no direction",
    "zero_rows": "is zero in {0:,} of its {1:,} rows, and such a row has no direction: drop them from every layer",
    "uniform": "has the same dissimilarity between all its samples, so its correlation with another's is undefined",
    "vanishing": (
        "is constant, or has a U-centred kernel of zero within rounding (as the identity matrix has), so the debiased "
        "score is undefined: check that the layer is alive, and if it is, use debiased=False"
    ),
    "cancels": (
        "has rows so nearly orthogonal that a stream's moments cannot settle its debiased score to the promised "
        "accuracy: pass whole arrays to compare"
    ),
    "beyond_sketch": (
        "has rows over 1e150 times as long as its first ones, which set the units for a tolerance: leave that out"
    ),
    "zero_median": (
        "has a median distance of zero, since most of its rows are identical, so bandwidth sets no scale: "
        "pass sigma instead, or drop the repeated rows"
    ),
    "no_neighbors": "is constant, so its samples have no nearest neighbours: check that it is alive",
    "unaligned_links": (
        "has no positive HSIC with itself on its {0} nearest neighbours, as with orthogonal rows or rows of one "
        "direction, so the score is undefined: use neighborhood_overlap"
    ),
    "only_noise": (
        "varies no more than its own rounding does, so it has no direction to correlate: compute it in float32"
    ),
    "saturated": f"{_SATURATED}cka(debiased=True), {_FEWER} or cca(ridge=...)",
    "saturated_components": f"{_SATURATED}cka(debiased=True), or {_FEWER}",
    "saturated_span": (
        "has rank {0} on {1} samples, so the score would depend on the ranks alone: use more samples, or "
        "gulp(ridge=...)"
    ),
    "saturated_predictors": f"{_SATURATED}cka(debiased=True), {_FEWER} or fewer predictors",
}


def worded(cause: str, first: int, second: int) -> str:
    return _CAUSES[cause].format(first, second, fewer=second - 2)
