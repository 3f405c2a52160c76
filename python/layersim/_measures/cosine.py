"""The cosine between two layers, feature for feature."""

from layersim._measures.formulas import Products, alignment
from layersim._measures.scores import Scores
from layersim._measures.study import Study


def cosine(study: Study) -> list[Scores]:
    for i, j in study.pairs:
        first, second = study.layers[i], study.layers[j]
        if first.width != second.width:
            raise ValueError(
                f"cosine needs equally many features, but {first.title} has {first.width} and {second.title} has "
                f"{second.width}: use cka or procrustes"
            )
    products = study.inner_products()
    scores = Scores(
        undefined={i: "is all zeros, so it has no direction" for i, j in products if i == j and not products[i, i]}
    )
    for i, j in study.defined_pairs(scores.undefined):
        scores.values[i, j] = float(alignment(Products(products[min(i, j), max(i, j)], products[i, i], products[j, j])))
    return [scores]
