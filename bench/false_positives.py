"""Simulate how often `layersim.permutation_test` finds a significant cell between two unrelated networks.

Each network is a random residual one, so its layers are alike among themselves, and they differ in width. With groups,
the rows of a text share half their variance, and the texts differ in length. Beside the share of grids that have a cell
with p ≤ 0.05 stands what a mistake would make of it: testing each cell alone, or ignoring the groups.
"""

import argparse
import itertools
import sys

import numpy as np
import threadpoolctl

import layersim as ls

LEVEL, LOWEST, HIGHEST = 0.05, 0.03, 0.07
WIDTHS = (16, 24, 32, 24), (32, 16, 24)
TEXT_LENGTHS, TEXTS = (2, 3, 4), 21
PERMUTATIONS = 99
MEASURES = {
    "cka": ("cka", {}),
    "cka-debiased": ("cka", {"debiased": True}),
    "cka-rbf": ("cka", {"kernel": "rbf"}),
    "rsa": ("rsa", {}),
    "neighborhood_overlap": ("neighborhood_overlap", {"k": 10}),
    "cca_r2": ("cca_r2", {}),
}


def network(rng: np.random.Generator, group: np.ndarray, widths: tuple[int, ...]) -> list[np.ndarray]:
    width = max(widths)
    state = rng.standard_normal((len(group), width)) + rng.standard_normal((group[-1] + 1, width))[group]
    layers = []
    for shown in widths:
        state = state + 2 * np.tanh(state @ rng.standard_normal((width, width)) / width**0.5)
        layers.append(state[:, :shown])
    return layers


def false_positives(
    name: str, grids: int, *, grouped: bool, mistaken: bool = False, shuffles: int = PERMUTATIONS
) -> float:
    """The share of grids with a significant cell."""
    measure, options = MEASURES[name]
    group = np.repeat(np.arange(TEXTS), np.resize(TEXT_LENGTHS, TEXTS))
    group = group if grouped else np.arange(len(group))
    options = {"measure": measure, "permutations": shuffles, "groups": None if mistaken else group, **options}
    rng, found = np.random.default_rng(0), 0
    for seed in range(grids):
        a, b = (network(rng, group, widths) for widths in WIDTHS)
        parts = itertools.product(a, b) if mistaken and not grouped else [(a, b)]
        found += any((ls.permutation_test(*part, seed=seed, **options).pvalues.values <= LEVEL).any() for part in parts)
    return found / grids


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.false_positives", description=__doc__)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=f"default: all of {', '.join(MEASURES)}")
    parser.add_argument("--grids", type=int, default=1000, help="for each figure (default: %(default)s)")
    options = parser.parse_args()
    if unknown := set(options.measures) - set(MEASURES):
        parser.error(f"unknown measure {unknown.pop()!r}")

    ls.config(threads=1, progress=False)
    threadpoolctl.threadpool_limits(1)
    print(f"Percent of grids with p ≤ {LEVEL}. * marks those outside {LOWEST:.0%} to {HIGHEST:.0%}.")
    missed = False
    for name in options.measures or MEASURES:
        line = f"{name:<22}"
        for grouped, rows, mistake in (False, "free rows", "each cell alone"), (True, "groups", "ignoring them"):
            share = false_positives(name, options.grids, grouped=grouped)
            # A mistake shows in far fewer grids.
            wrong = false_positives(name, max(options.grids // 10, 1), grouped=grouped, mistaken=True)
            missed |= (is_outside := not LOWEST <= share <= HIGHEST)
            line += f"  {rows}: {100 * share:.1f}{'*' * is_outside} ({mistake}: {100 * wrong:.0f})"
        print(line, flush=True)
    return missed


if __name__ == "__main__":
    sys.exit(main())
