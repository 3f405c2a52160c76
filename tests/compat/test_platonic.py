"""The drop-in for minyoungg/platonic-rep, against what its metrics.py gave at dcd76ba."""

import numpy as np
import pytest
from support import related

import layersim as ls
from layersim.compat import platonic
from layersim.compat.platonic import AlignmentMetrics, remove_outliers

torch = pytest.importorskip("torch")

RAW = [torch.from_numpy(layer) for layer in related(300, 12, 20)]
UNIT = [layer / layer.norm(dim=1, keepdim=True) for layer in RAW]

# The scores of UNIT and of RAW. The original takes the first three means in float32.
ORIGINAL = [
    ("cycle_knn", {"topk": 5}, 0.3166666626930237, 0.14000000059604645),
    ("mutual_knn", {"topk": 10}, 0.125, 0.19066667556762695),
    ("lcs_knn", {"topk": 10}, 1.0233333110809326, 1.346666693687439),
    ("edit_distance_knn", {"topk": 10}, 0.017000000000000015, 0.02966666666666673),
    ("cka", {}, 0.49009468017455915, 0.5619164093046771),
    ("cka", {"kernel_metric": "rbf", "rbf_sigma": 2.0}, 0.49102878572415215, 0.8193172569027807),
    ("unbiased_cka", {}, 0.47475006572681305, 0.5498418527019743),
    ("unbiased_cka", {"kernel_metric": "rbf", "rbf_sigma": 3.0}, 0.4730661431093146, 0.2709615528277087),
    ("cknna", {"topk": 10}, 0.10589336566023196, 0.2005535062430084),
    ("cknna", {"topk": 299}, 0.47475006572681305, 0.5498418527019743),
    ("cknna", {"topk": 10, "unbiased": False}, 0.32070368905447627, 0.4215991032060411),
    ("cknna", {"topk": 300, "unbiased": False}, 0.49009468017455915, 0.5619164093046771),
]


@pytest.mark.parametrize(("metric", "options", "of_unit", "of_raw"), ORIGINAL)
def test_the_originals_numbers(metric, options, of_unit, of_raw):
    tolerance = 2e-8 if metric in ("cycle_knn", "mutual_knn") else 1e-10
    scores = [float(AlignmentMetrics.measure(metric, *layers, **options)) for layers in (UNIT, RAW)]
    assert scores == pytest.approx([of_unit, of_raw], abs=tolerance)


def test_svcca_where_the_originals_random_components_are_all_of_them():
    score = AlignmentMetrics.svcca(*(layer[:, :6] for layer in RAW), cca_dim=6)
    assert type(score) is np.float64
    assert score == pytest.approx(0.26158519931954677, abs=1e-7)


def test_svcca_standardises_the_features():
    standardised = [(layer / layer.std(dim=0)).numpy() for layer in RAW]
    expected = ls.reference.svcca(*standardised, components=4).mean
    assert AlignmentMetrics.svcca(RAW[0] * torch.arange(1, 13), RAW[1], 4) == pytest.approx(expected, abs=1e-7)


def test_the_originals_types():
    assert AlignmentMetrics.lcs_knn(*UNIT, 5).dtype == torch.float32
    assert AlignmentMetrics.edit_distance_knn(*UNIT, 5).dtype == torch.float64
    assert {type(AlignmentMetrics.measure(name, *UNIT, 5)) for name in ("cycle_knn", "mutual_knn", "cknna")} == {float}
    assert type(AlignmentMetrics.cka(*UNIT)) is float
    assert type(AlignmentMetrics.lcs_knn(*(layer.numpy() for layer in UNIT), 5)) is np.float32


def test_normalised_float32_rows_need_no_square_matrix(monkeypatch):
    monkeypatch.delattr(platonic, "gram")
    layers = [torch.nn.functional.normalize(torch.from_numpy(x), dim=-1) for x in related(200, 4096, dtype=np.float32)]
    expected = ls.neighborhood_overlap(*layers, k=10, metric="cosine")
    assert AlignmentMetrics.mutual_knn(layers[0].requires_grad_(), layers[1], 10) == pytest.approx(expected)


def test_cknna_without_topk_takes_all_the_samples():
    assert AlignmentMetrics.cknna(*UNIT) == AlignmentMetrics.cknna(*UNIT, topk=299)


@pytest.mark.parametrize(
    ("exact", "limit", "total"),
    [(False, 3.0151347202987284, 3450.572182143246), (True, 3.4179384535380795, 3535.8201485743934)],
)
def test_remove_outliers(exact, limit, total):
    clamped = remove_outliers(RAW[0], 0.95, exact)
    assert (clamped.max().item(), clamped.sum().item()) == pytest.approx((limit, total), rel=1e-12)
    stacked = remove_outliers(RAW[0].float().reshape(300, 3, 4), 0.95, exact)
    torch.testing.assert_close(stacked, clamped.float().reshape(300, 3, 4))
    assert remove_outliers(RAW[0], 1, exact) is RAW[0]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: AlignmentMetrics.measure("mutual_nn", *UNIT), "mutual_knn"),
        (lambda: AlignmentMetrics.cka(*UNIT, kernel_metric="linear"), "kernel_metric"),
        (lambda: AlignmentMetrics.cknna(*UNIT, topk=1), "topk must be at least 2"),
        (lambda: AlignmentMetrics.cknna(*UNIT, topk=5, distance_agnostic=True), "use mutual_knn"),
        (lambda: AlignmentMetrics.mutual_knn(*UNIT, 300), "need at least 301 rows"),
        (lambda: AlignmentMetrics.mutual_knn(UNIT[0], UNIT[1][:9], 3), "feats_B"),
        (lambda: AlignmentMetrics.mutual_knn(UNIT[0], UNIT[1].log(), 3), "feats_B holds NaN"),
        (lambda: AlignmentMetrics.mutual_knn(UNIT[0], 0 * UNIT[1], 3), "feats_B is all zeros"),
        (lambda: AlignmentMetrics.cka(UNIT[0], UNIT[1].log()), "feats_B holds NaN"),
        (lambda: remove_outliers(RAW[0], 95), "at most 1"),
        (lambda: remove_outliers(RAW[0].log(), 0.5), "holds NaN"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
