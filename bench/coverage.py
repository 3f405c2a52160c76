"""Simulate how often the 95% intervals of `layersim.bootstrap` cover the score's expectation at the same n.

Each measure meets three ratios of features to samples, and four strengths of similarity at each. Measures that
`bootstrap` refuses are simulated too, to show why: they cover under 92% or over 98% at some ratio, or under 88% at some
strength. The CCA family takes hours at the default sizes; docs/uncertainty.md gives smaller ones.
"""

import argparse
import math

import numpy as np
import threadpoolctl

import layersim as ls
from layersim._measures.scorer import scorers_for
from layersim._resampling.functions import unvetted_bootstrap

RATIOS = (0.1, 1, 10)
# The correlation between each layer and what the two share. The weak ones are the hardest.
STRENGTHS = (0, 0.35, 0.5, 0.9)
LOWEST, HIGHEST = 0.92, 0.98
MEASURES = {
    "cka": ("cka", {}),
    "cka-debiased": ("cka", {"debiased": True}),
    "cka-rbf": ("cka", {"kernel": "rbf"}),
    "cka-rbf-debiased": ("cka", {"kernel": "rbf", "debiased": True}),
    "hsic": ("hsic", {}),
    "hsic-debiased": ("hsic", {"debiased": True}),
    "hsic-rbf": ("hsic", {"kernel": "rbf"}),
    "hsic-rbf-debiased": ("hsic", {"kernel": "rbf", "debiased": True}),
    "gradient_cka": ("gradient_cka", {}),
    "gradient_cka-debiased": ("gradient_cka", {"debiased": True}),
    "distance_correlation": ("distance_correlation", {}),
    "rsa": ("rsa", {}),
    "rsa-pearson": ("rsa", {"method": "pearson"}),
    "rsa-cosine": ("rsa", {"metric": "cosine"}),
    "rsa-pearson-cosine": ("rsa", {"method": "pearson", "metric": "cosine"}),
    "neighborhood_overlap": ("neighborhood_overlap", {"k": 10}),
    "cosine": ("cosine", {}),
    "procrustes": ("procrustes", {}),
    "regression_r2": ("regression_r2", {}),
    "cca": ("cca", {}),
    "cca_r2": ("cca_r2", {}),
    "cca-ridge": ("cca", {"ridge": 0.1}),
    "cca_r2-ridge": ("cca_r2", {"ridge": 0.1}),
    "svcca": ("svcca", {"variance": 0.9}),
    "svcca-components": ("svcca", {"components": 3}),
    "svcca_r2-components": ("svcca_r2", {"components": 3}),
    "pwcca": ("pwcca", {}),
}


def layers(rng: np.random.Generator, group: np.ndarray, p: int, strength: float) -> tuple[np.ndarray, np.ndarray]:
    """Two noisy views of one signal with a decaying spectrum, the second through tanh; or two of white noise."""
    shared, own_x, own_y = sources = rng.standard_normal((3, len(group), p), np.float32)
    if group[-1] + 1 < len(group):  # the rows of a group share half their variance
        sources += rng.standard_normal((3, group[-1] + 1, p), np.float32)[:, group]
        sources *= 0.5**0.5
    scales = np.arange(1, p + 1) ** (-0.5 if strength else 0.0)
    x, y = (strength * shared + math.sqrt(1 - strength**2) * own for own in (own_x, own_y))
    return x * scales, np.tanh(y) * scales


def coverage(name: str, ratio: float, strength: float, n: int, groups: int | None, trials: int) -> float | None:
    """The share of intervals that hold the mean of all the trials' scores, or None where the score is undefined."""
    measure, options = MEASURES[name]
    (scorer,) = scorers_for(measure, options)
    rng = np.random.default_rng([round(100 * ratio), round(100 * strength)])
    p, intervals = round(ratio * n), []
    if scorer.needs == "blocks" and p >= n and measure != "procrustes" and not options:
        return None
    for trial in range(trials):
        group = np.sort(np.append(np.arange(groups), rng.integers(groups, size=n - groups))) if groups else np.arange(n)
        data = layers(rng, group, p, strength)
        if measure == "gradient_cka":
            options = options | dict(zip(("grad_x", "grad_y"), layers(rng, group, p, strength), strict=True))
        intervals.append(unvetted_bootstrap(*data, scorer, 0.95, group, trial, options))
    expectation = np.mean([interval.score for interval in intervals])
    return float(np.mean([interval.low <= expectation <= interval.high for interval in intervals]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.coverage", description=__doc__)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=f"default: all of {', '.join(MEASURES)}")
    parser.add_argument("--samples", type=int, default=100, help="n (default: %(default)s)")
    parser.add_argument("--groups", type=int, help="put the rows in this many groups of random sizes")
    parser.add_argument("--trials", type=int, default=250, help="at each strength (default: %(default)s)")
    parser.add_argument("--ratios", type=float, nargs="+", default=RATIOS, help="p/n (default: %(default)s)")
    options = parser.parse_args()
    if unknown := set(options.measures) - set(MEASURES):
        parser.error(f"unknown measure {unknown.pop()!r}")

    ls.config(threads=1, progress=False)
    threadpoolctl.threadpool_limits(1)
    print(f"Percent covered: overall (at strengths {STRENGTHS}). * marks those outside {LOWEST:.0%} to {HIGHEST:.0%}.")
    for name in options.measures or MEASURES:
        (scorer,) = scorers_for(*MEASURES[name])
        line = f"{name:<22}{'refused' if scorer.measure.no_interval(scorer.options) else '':<8}"
        for ratio in options.ratios:
            shares = [coverage(name, ratio, s, options.samples, options.groups, options.trials) for s in STRENGTHS]
            if None in shares:
                line += f"  p/n = {ratio:g}: undefined"
                continue
            overall, each = np.mean(shares), " ".join(f"{100 * share:.0f}" for share in shares)
            line += f"  p/n = {ratio:g}: {100 * overall:.1f}{'' if LOWEST <= overall <= HIGHEST else '*'} ({each})"
        print(line, flush=True)


if __name__ == "__main__":
    main()
