"""The core against the reference on drawn cases. `differential.py` runs the same ones in any number."""

import numpy as np
import pytest
from differential import draw_case, evaluate
from hypothesis import given, note, settings
from hypothesis import strategies as st

import layersim as ls
from layersim import reference

SOURCES = st.randoms(use_true_random=False)


@pytest.mark.parametrize(("size", "cases"), [("small", 300), ("tall", 20), ("wide", 10), ("square", 4)])
def test_scores_keep_their_promise(size, cases):
    @settings(max_examples=cases)
    @given(SOURCES)
    def check(source):
        case = draw_case(source, size)
        note(case)
        outcome = evaluate(case)
        assert outcome.status != "failed", outcome.detail

    check()


@settings(max_examples=100)
@given(SOURCES)
def test_every_entry_of_a_matrix_keeps_its_promise(source):
    case = draw_case(source, "small")
    note(case)
    x, _ = case.layers()
    for name, options in ("covariance", {}), ("gram", {}), ("gram", {"center": False}):
        expected = getattr(reference, name)(x, **options)
        roots = np.sqrt(np.diag(expected))
        if options == {} and name == "gram":  # A row at the mean is zero only within the rounding of that mean.
            roots += 1e-5 * roots.max()
        with ls.config(threads=case.threads):
            errors = np.abs(getattr(ls, name)(x, **options) - expected)
        assert (errors <= 1e-10 * np.outer(roots, roots)).all(), name
