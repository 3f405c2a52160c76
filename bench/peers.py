"""Other libraries' ways to the same numbers. Each function imports its library and returns the call to time."""

import numpy as np

from bench.baselines.graphs import overlap


def _tensors(layers):
    import torch

    return [torch.from_numpy(x) for x in layers]


def torch_cka(a, b):
    x, y = _tensors(a + b)

    def call():
        u, v = x - x.mean(0), y - y.mean(0)
        return (u.T @ v).square().sum() / ((u.T @ u).square().sum() * (v.T @ v).square().sum()).sqrt()

    return call


def pytorch_cka(a, b):
    """Debiased CKA, the only kind it offers."""
    from cka import cka_from_features

    a, b = _tensors(a), _tensors(b)
    return lambda: cka_from_features(a, b)


def ckatorch_rbf(a, b):
    from ckatorch.core import cka_base

    x, y = _tensors(a + b)
    return lambda: cka_base(x, y, kernel="rbf", threshold=0.5)


def cca_zoo(a, b):
    from cca_zoo.linear import CCA

    return lambda: CCA(n_components=a[0].shape[1]).fit(a + b).score(a + b)


def scikit_learn_overlap(a, b, k: int = 30):
    from sklearn.neighbors import NearestNeighbors

    def neighbors(x: np.ndarray) -> np.ndarray:
        return NearestNeighbors(n_neighbors=k, algorithm="brute").fit(x).kneighbors(return_distance=False)

    return lambda: overlap(neighbors(a[0]), neighbors(b[0]))


def faiss_overlap(a, b, k: int = 30):
    import faiss

    def neighbors(x: np.ndarray) -> np.ndarray:
        found = faiss.knn(x, x, k + 1)[1]
        itself_last = np.argsort(found == np.arange(len(x))[:, None], kind="stable")
        return np.take_along_axis(found, itself_last[:, :k], 1)

    return lambda: overlap(neighbors(a[0]), neighbors(b[0]))


def xgfs_imd(a, b):
    """From github.com/xgfs/imd. The package that PyPI calls msid is unrelated."""
    from msid import msid_score

    return lambda: msid_score(a[0], b[0])
