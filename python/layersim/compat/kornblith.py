"""The functions of the CKA notebook by Kornblith, Norouzi, Lee and Hinton (2019). Examples are in rows.

Results are float64 whatever the input, and where the notebook would give NaN these raise ValueError with the cause.
"""

from typing import Any

import numpy as np

from layersim import _descriptors
from layersim._compare import score_pair
from layersim._config import threads
from layersim._inputs import as_layer, check_matrix_labels
from layersim._measures.scorer import scorer_for
from layersim._native import core
from layersim._precomputed import check_symmetric
from layersim._types import Floats

__all__ = ["center_gram", "cka", "feature_space_linear_cka", "gram_linear", "gram_rbf"]


def gram_linear(x: Any) -> Floats:
    """The n × n matrix of inner products between the rows of `x`, not centred."""
    return _descriptors.gram(x, center=False)


def gram_rbf(x: Any, threshold: float = 1.0) -> Floats:
    """The n × n Gaussian kernel of the rows of `x`, with σ equal to `threshold` times their median distance."""
    return _descriptors.gram(x, kernel="rbf", center=False, bandwidth=threshold)


def center_gram(gram: Any, unbiased: bool = False) -> Floats:
    """A centred copy of a symmetric matrix: HKH, or with `unbiased` the U-centred matrix of debiased HSIC."""
    layer = as_layer(gram, "gram").resident()
    check_matrix_labels([layer], [layer])
    check_symmetric(layer, "kernel")
    n, least = layer.n, 3 if unbiased else 1
    if n < least:
        raise ValueError(f"centring with unbiased={unbiased} needs at least {least} rows, but gram has {n}")
    centred = layer.values()
    core.centre_matrix(centred, bool(unbiased), threads())
    return centred


def cka(gram_x: Any, gram_y: Any, debiased: bool = False) -> np.float64:
    """The CKA of two Gram matrices. `layersim.cka` gives the same from the features, with no n × n matrix."""
    scorer = scorer_for("cka", kernel="precomputed", debiased=bool(debiased))
    return np.float64(float(score_pair(scorer, gram_x, gram_y, titles=("gram_x", "gram_y"))))


def feature_space_linear_cka(features_x: Any, features_y: Any, debiased: bool = False) -> np.float64:
    """The linear CKA of two layers. Unlike the notebook's, it is also fast when features outnumber examples."""
    titles = ("features_x", "features_y")
    scorer = scorer_for("cka", debiased=bool(debiased))
    return np.float64(float(score_pair(scorer, features_x, features_y, titles=titles)))
