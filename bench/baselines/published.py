"""NumPy code that takes the same steps as the published scripts that `layersim.compat` replaces."""

import numpy as np
from numpy.linalg import norm


def feature_space_linear_cka(x: np.ndarray, y: np.ndarray) -> float:
    x, y = x - x.mean(0), y - y.mean(0)
    return float(norm(x.T @ y) ** 2 / norm(x.T @ x) / norm(y.T @ y))


def get_cca_similarity(x: np.ndarray, y: np.ndarray, epsilon: float) -> dict[str, np.ndarray]:
    """The costly parts of google/svcca's result, for layers with neurons in rows."""

    def inverse_root(block: np.ndarray) -> np.ndarray:
        values, vectors = np.linalg.eigh(np.linalg.pinv(block + epsilon * np.eye(len(block))))
        return (vectors * np.sqrt(values)) @ vectors.T

    p, joint = len(x), np.cov(x, y)
    x_scale, y_scale = np.abs(joint[:p, :p]).max(), np.abs(joint[p:, p:]).max()
    x_root, y_root = inverse_root(joint[:p, :p] / x_scale), inverse_root(joint[p:, p:] / y_scale)
    left, correlations, right = np.linalg.svd(x_root @ (joint[:p, p:] / np.sqrt(x_scale * y_scale)) @ y_root)
    return {
        "cca_coef1": correlations,
        "coef_x": left.T,
        "coef_y": right,
        "invsqrt_xx": x_root,
        "invsqrt_yy": y_root,
        "neuron_means1": x.mean(1, keepdims=True),
        "neuron_means2": y.mean(1, keepdims=True),
    }
