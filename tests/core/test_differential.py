"""The core against the reference on drawn cases. `differential.py` runs the same ones in any number."""

import math
import random

import numpy as np
import pytest
from accuracy_limits import excuses
from differential import evaluate, too_many_excuses
from drawn_cases import Case, Layer, draw_case
from hypothesis import given, note, settings
from hypothesis import strategies as st
from support import Measure

import layersim as ls
from layersim import reference

SOURCES = st.randoms(use_true_random=False)


@pytest.mark.parametrize(
    ("size", "cases"), [("small", 300), ("tall", 20), ("wide", 10), ("square", 4), ("deep", 6), ("integer", 10)]
)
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


def test_few_cases_need_an_excuse():
    source = random.Random(0)
    statuses = [evaluate(draw_case(source, "small")).status for _ in range(400)]
    assert "failed" not in statuses
    assert not too_many_excuses(statuses.count("no promise"), len(statuses))


@pytest.mark.parametrize("interface", ["pair", "grid", "stream"])
@pytest.mark.parametrize("fault", ["off", "NaN", "refusal"])
def test_no_excuse_covers_a_fault(monkeypatch, interface, fault):
    """These layers are ill-conditioned, so that they have an excuse for small errors."""
    layer = Layer(20, "weak directions", "float64", "C", 0.0, 1.0, "row")
    case = Case(Measure("cca"), 200, layer, layer, "shared factors", False, interface, 50, 1, None, seed=3)
    assert list(excuses(case, *case.layers()))

    def faulty(_case, x, y):
        if fault == "refusal":
            raise ValueError("x is constant")
        return case.measure.expected(x, y) - 1e-5 if fault == "off" else math.nan

    monkeypatch.setattr(Case, "score", faulty)
    assert evaluate(case).status == "failed"


# PWCCA of float32 layers whose correlations are 1e-8 apart, a ridge beside directions that are only rounding, and
# PWCCA of float64 layers whose correlations crowd below 1, tall and wide.
ONCE_WRONG = [
    Case(
        measure=Measure(name="pwcca", options={}),
        n=59,
        x=Layer(width=25, kind="weak directions", dtype="float32", layout="C", offset=0.0, scale=1.0, outlier=None),
        y=Layer(
            width=25, kind="graded columns", dtype="float32", layout="unaligned", offset=1.0, scale=1.0, outlier="rows"
        ),
        relation="same noise",
        sort=False,
        interface="grid",
        batch=1,
        threads=8,
        precision=None,
        seed=346977244,
    ),
    Case(
        measure=Measure(name="cca_r2", options={"ridge": 0.001}),
        n=19,
        x=Layer(width=7, kind="repeated rows", dtype="float16", layout="C", offset=1.0, scale=1.0, outlier="row"),
        y=Layer(width=18, kind="sparse", dtype="float16", layout="C", offset=0.0, scale=1.0, outlier="row"),
        relation="independent",
        sort=False,
        interface="merged streams",
        batch=3,
        threads=1,
        precision=None,
        seed=212311231,
    ),
    Case(
        measure=Measure(name="pwcca", options={}),
        n=179,
        x=Layer(27, "near-duplicate rows", "float64", "C", offset=10000.0, scale=1e100, outlier="first row"),
        y=Layer(27, "near-duplicate rows", "float64", "C", offset=0.0, scale=1.0, outlier=None),
        relation="independent",
        sort=False,
        interface="pair",
        batch=62,
        threads=1,
        precision=None,
        seed=1872408093,
    ),
    Case(
        measure=Measure(name="pwcca", options={}),
        n=22,
        x=Layer(32, "near-duplicate rows", "float64", "reversed", offset=1.0, scale=1e100, outlier="first row"),
        y=Layer(32, "near-duplicate rows", "float64", "every other", offset=100.0, scale=1.0, outlier="row"),
        relation="shared factors",
        sort=False,
        interface="grid",
        batch=3,
        threads=1,
        precision=None,
        seed=1392501161,
    ),
]


@pytest.mark.parametrize("case", ONCE_WRONG, ids=lambda case: case.measure.name)
def test_rare_cases_need_no_excuse(case):
    assert evaluate(case).status == "scored"


# Streams on the edge of what their moments settle.
BARELY_UNSETTLED = [
    Case(
        measure=Measure(name="regression_r2", options={}),
        n=14,
        x=Layer(width=91, kind="one repeated factor", dtype="float32", layout="C", offset=0.0, scale=1.0, outlier=None),
        y=Layer(
            width=91,
            kind="one repeated factor",
            dtype="float32",
            layout="every other",
            offset=0.0,
            scale=1.0,
            outlier="row",
        ),
        relation="same noise",
        sort=False,
        interface="merged streams",
        batch=12,
        threads=2,
        precision=None,
        seed=639498792,
        memory=None,
    ),
    Case(
        measure=Measure(name="svcca_r2", options={"components": 3}),
        n=81,
        x=Layer(width=52, kind="heavy rows", dtype="int16", layout="every other", offset=0.0, scale=1.0, outlier=None),
        y=Layer(
            width=17, kind="nearly orthogonal rows", dtype="int16", layout="C", offset=0.0, scale=1.0, outlier="row"
        ),
        relation="same noise",
        sort=False,
        interface="stream",
        batch=7,
        threads=1,
        precision=None,
        seed=454284096,
        memory=None,
    ),
    Case(
        measure=Measure(name="svcca_r2", options={"components": 3}),
        n=8,
        x=Layer(
            width=75, kind="one repeated factor", dtype="float32", layout="C", offset=0.0, scale=1.0, outlier="column"
        ),
        y=Layer(
            width=98, kind="one repeated factor", dtype="float32", layout="C", offset=100.0, scale=1.0, outlier="column"
        ),
        relation="shared factors",
        sort=False,
        interface="merged streams",
        batch=3,
        threads=2,
        precision="double",
        seed=1010230471,
        memory="1GB",
    ),
    Case(
        measure=Measure(name="cca", options={}),
        n=183,
        x=Layer(
            width=27,
            kind="weak directions",
            dtype="float32",
            layout="every other",
            offset=10.0,
            scale=1e20,
            outlier="first row",
        ),
        y=Layer(
            width=27, kind="weak directions", dtype="float32", layout="C", offset=0.0, scale=1.0, outlier="first row"
        ),
        relation="shared factors",
        sort=False,
        interface="merged streams",
        batch=6,
        threads=8,
        precision=None,
        seed=736979316,
        memory=None,
    ),
]


@pytest.mark.parametrize("case", BARELY_UNSETTLED, ids=lambda case: case.measure.name)
def test_a_stream_on_the_edge_is_right_or_declines_with_reason(case):
    assert evaluate(case).status != "failed"
