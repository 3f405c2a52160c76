"""Each remedy that a measure's error or warning offers is followed, and gives a score with no further complaint."""

import numpy as np
import pytest

import layersim as ls

pytestmark = pytest.mark.filterwarnings("error::layersim.InterpretationWarning")

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(2, 1500, 400))
FEW, FEW_TOO, THIN, THIN_TOO = X[:30, :60], Y[:30, :60], X[:300, :4], Y[:300, :4]
REPEATED = np.vstack([np.zeros((280, 4)), THIN[:20]])
NEARLY_ORTHOGONAL = np.eye(100) + 1e-5 * X[:100, :100]
ILL_CONDITIONED = np.c_[THIN[:, 1], THIN[:, 1] + 8e-7 * THIN[:, 0]]


def within(memory, call, *layers, **options):
    with ls.config(memory=memory):
        return call(*layers, **options)


def streamed(x, y, measure, kind=None, **options):
    stream = ls.Stream(kind)
    stream.update(x, y)
    return stream.compare(measure, **options)


# What is called, the words of the complaint that offer the remedies, and a call that follows each.
CASES = {
    "saturated cca": (
        lambda: ls.cca(FEW, FEW_TOO),
        r"use more samples, cka\(debiased=True\), svcca\(components=\.\.\.\) .* or cca\(ridge=\.\.\.\)",
        lambda: ls.svcca(FEW, FEW_TOO, components=2),
        lambda: ls.cca(X[:, :60], Y[:, :60]),
        lambda: ls.cka(FEW, FEW_TOO, debiased=True),
        lambda: ls.cca(FEW * np.geomspace(1, 1e-12, 60), FEW_TOO * np.geomspace(1, 1e-12, 60), ridge=0.1),
    ),
    "saturated svcca": (
        lambda: ls.svcca(FEW, FEW_TOO, components=40),
        r"svcca\(components=\.\.\.\) of at most 28",
        lambda: ls.svcca(FEW, FEW_TOO, components=2),
    ),
    "saturated regression": (
        lambda: ls.regression_r2(FEW, FEW_TOO),
        "fewer predictors",
        lambda: ls.regression_r2(FEW, FEW_TOO[:, :3]),
    ),
    "high chance": (
        lambda: ls.procrustes(FEW, FEW_TOO),
        r"use more samples, or cka\(debiased=True\)",
        lambda: ls.procrustes(X[:, :60], Y[:, :60]),
        lambda: ls.cka(FEW, FEW_TOO, debiased=True),
    ),
    "vanishing kernel": (
        lambda: ls.cka(np.eye(30), FEW[:, :1], debiased=True),
        "if it is, use debiased=False",
        lambda: ls.cka(np.eye(30), FEW[:, :1]),
    ),
    "huge hsic": (lambda: ls.hsic(THIN * 1e100, THIN * 1e100), "scale them down", lambda: ls.hsic(THIN, THIN)),
    "unequal widths": (
        lambda: ls.cosine(THIN, THIN_TOO[:, :3]),
        "use cka or procrustes",
        lambda: ls.cka(THIN, THIN_TOO[:, :3]),
        lambda: ls.procrustes(THIN, THIN_TOO[:, :3]),
    ),
    "no median": (
        lambda: ls.cka(REPEATED, THIN_TOO, kernel="rbf"),
        "pass sigma instead, or drop the repeated rows",
        lambda: ls.cka(REPEATED, THIN_TOO, kernel="rbf", sigma=2.0),
        lambda: ls.cka(REPEATED[279:], THIN_TOO[279:], kernel="rbf", debiased=True),
    ),
    "no gradients": (
        lambda: ls.compare(THIN, THIN_TOO, measure="gradient_cka"),
        "pass grad_x and grad_y",
        lambda: ls.compare(THIN, THIN_TOO, measure="gradient_cka", grad_x=THIN_TOO, grad_y=THIN),
    ),
    "large decomposition": (
        lambda: within("4MB", ls.cca, X, Y),
        r"pool the features.*memory=",
        lambda: within("4MB", ls.cca, X.reshape(-1, 20, 20).mean(2), Y.reshape(-1, 20, 20).mean(2)),
        lambda: within("400MB", ls.cca, X, Y, ridge=0.1),
    ),
    "many neighbours": (
        lambda: within("4MB", ls.neighborhood_overlap, X[:, :4], Y[:, :4], k=300),
        "use a smaller k",
        lambda: within("4MB", ls.neighborhood_overlap, X[:, :4], Y[:, :4], k=3),
    ),
    "many ranks": (
        lambda: within("8MB", ls.rsa, X[:, :4], Y[:, :4]),
        "use method='pearson', or fewer samples",
        lambda: within("8MB", ls.rsa, X[:, :4], Y[:, :4], method="pearson"),
        lambda: within("8MB", ls.rsa, THIN, THIN_TOO),
    ),
    "large gram": (
        lambda: within("8MB", ls.gram, X[:, :4], kernel="rbf"),
        "call the measure",
        lambda: within("8MB", ls.cka, X[:, :4], Y[:, :4], kernel="rbf"),
    ),
    "large reference": (
        lambda: within("8MB", ls.verify, X[:, :4], Y[:, :4], kernel="rbf"),
        "verify a subset of the rows",
        lambda: within("8MB", ls.verify, THIN, THIN_TOO, kernel="rbf"),
    ),
    "large resample": (
        lambda: within("2MB", ls.permutation_test, THIN, THIN_TOO, measure="rsa"),
        "use fewer samples",
        lambda: within("2MB", ls.permutation_test, THIN[:50], THIN_TOO[:50], measure="rsa"),
    ),
    "no interval": (
        lambda: ls.bootstrap(THIN, THIN_TOO, measure="pwcca"),
        "Use permutation_test",
        lambda: ls.permutation_test(THIN, THIN_TOO, measure="pwcca", permutations=9),
    ),
    "ill-conditioned stream": (
        lambda: streamed(ILL_CONDITIONED, THIN[:, 0] + THIN[:, 2], "cca", rtol=1e-7),
        "raise rtol, or pass whole arrays to compare",
        lambda: streamed(ILL_CONDITIONED, THIN[:, 0] + THIN[:, 2], "cca", rtol=1e-3),
        lambda: ls.compare(ILL_CONDITIONED, THIN[:, 0] + THIN[:, 2], measure="cca", rtol=1e-7),
    ),
    "stream that cancels": (
        lambda: streamed(NEARLY_ORTHOGONAL, THIN[:100], "cka", debiased=True),
        "pass whole arrays to compare",
        lambda: ls.compare(NEARLY_ORTHOGONAL, THIN[:100], debiased=True),
    ),
    "stream of cka": (
        lambda: streamed(THIN, THIN_TOO, "cca", "cka"),
        r"feed the batches to Stream\(\)",
        lambda: streamed(THIN, THIN_TOO, "cca"),
    ),
    "outliers of a kernel": (
        lambda: ls.cka(THIN @ THIN.T, THIN @ THIN.T, kernel="precomputed", outliers="drop"),
        "drop them before making it",
        lambda: ls.cka(THIN[1:] @ THIN[1:].T, THIN[1:] @ THIN[1:].T, kernel="precomputed"),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_remedies_work(name):
    call, complaint, *remedies = CASES[name]
    with pytest.raises((ValueError, TypeError, MemoryError, ls.InterpretationWarning), match=complaint):
        call()
    for remedy in remedies:
        result = remedy()
        figure = next(
            (getattr(result, each) for each in ("correlations", "score", "value") if hasattr(result, each)), result
        )
        assert np.isfinite(figure).all()
