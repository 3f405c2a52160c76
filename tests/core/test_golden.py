"""Known values, to twelve digits.

Most were confirmed by another program: ckatorch and the notebook of Kornblith et al. (CKA), google/svcca (CCA),
statsmodels (SVCCA), netrep (Procrustes), dcor, scikit-learn and numpy.cov. PWCCA, IMD and ridge CCA rest on formulas.
"""

import numpy as np
import pytest
from support import CCA, CKA, DEBIASED_CKA, RBF_CKA, Measure, interfaces

VALUES = [
    ("demo", CKA, 0.557613256612),
    ("demo", DEBIASED_CKA, 0.513456489506),
    ("demo", RBF_CKA, 0.654831182261),
    ("demo", Measure("cka", {"kernel": "rbf", "bandwidth": 0.2, "debiased": True}), 0.0495356306561),
    ("demo", Measure("hsic"), 11.8783572692),
    ("demo", Measure("distance_correlation"), 0.799246185123),
    ("demo", Measure("neighborhood_overlap", {"k": 10}), 0.289),
    ("demo", Measure("procrustes"), 0.736255310606),
    ("demo", Measure("imd"), 16.8485701571),
    ("demo", CCA, 0.731013958784),
    ("demo", Measure("cca_r2"), 0.545396332191),
    ("demo", Measure("svcca"), 0.731013958784),
    ("demo", Measure("regression_r2"), 0.563475241653),
    ("demo", Measure("pwcca"), 0.734667719617),
    ("relu", CKA, 0.318907306969),
    ("relu", DEBIASED_CKA, 0.302272423726),
    ("relu", RBF_CKA, 0.368448674194),
    ("relu", Measure("cka", {"kernel": "rbf", "bandwidth": 0.2, "debiased": True}), 0.0456070361772),
    ("relu", Measure("hsic"), 874.960276304),
    ("relu", Measure("distance_correlation"), 0.609447772538),
    ("relu", Measure("neighborhood_overlap", {"k": 10}), 0.1),
    ("relu", Measure("procrustes"), 0.498667409898),
    ("relu", Measure("imd"), 24.470044574),
    ("relu", CCA, 0.509947296598),
    ("relu", Measure("cca_r2"), 0.329061586285),
    ("relu", Measure("svcca"), 0.568941345474),
    ("relu", Measure("regression_r2"), 0.494324941789),
    ("relu", Measure("pwcca"), 0.597960841774),
    ("relu", Measure("cca", {"ridge": 0.1}), 0.416377096807),
    ("wide", CKA, 0.922547813312),
    ("wide", DEBIASED_CKA, 0.889187385207),
    ("wide", RBF_CKA, 0.981421802907),
    ("wide", Measure("cka", {"kernel": "rbf", "bandwidth": 0.2, "debiased": True}), 0.485790363356),
    ("wide", Measure("hsic"), 408210.546674),
    ("wide", Measure("distance_correlation"), 0.980803234691),
    ("wide", Measure("neighborhood_overlap", {"k": 10}), 0.64262295082),
    ("wide", Measure("procrustes"), 0.96307609541),
    ("wide", Measure("imd"), 20.9435757391),
    ("wide", Measure("cca", {"ridge": 0.1}), 0.973255154793),
    ("mnist", CKA, 0.398127450712),
    ("mnist", DEBIASED_CKA, 0.398062235838),
    ("mnist", RBF_CKA, 0.655972671542),
    ("mnist", Measure("cka", {"kernel": "rbf", "bandwidth": 0.2, "debiased": True}), 0.482360571406),
    ("mnist", Measure("hsic"), 4313097.34383),
    ("mnist", Measure("distance_correlation"), 0.779975778799),
    ("mnist", Measure("neighborhood_overlap", {"k": 10}), 0.0536615846038),
    ("mnist", Measure("procrustes"), 0.688983795901),
    ("mnist", Measure("imd"), 8.6615948606),
    ("mnist", CCA, 0.487831937388),
    ("mnist", Measure("cca_r2"), 0.369687588203),
    ("mnist", Measure("svcca"), 0.7195041293),
    ("mnist", Measure("regression_r2"), 0.805665176825),
    ("mnist", Measure("pwcca"), 0.778466435836),
    ("svhn", CKA, 0.872379410591),
    ("svhn", DEBIASED_CKA, 0.8678531325),
    ("svhn", RBF_CKA, 0.893005063677),
    ("svhn", Measure("cka", {"kernel": "rbf", "bandwidth": 0.2, "debiased": True}), 0.806070788267),
    ("svhn", Measure("hsic"), 5035.56999124),
    ("svhn", Measure("distance_correlation"), 0.942482529899),
    ("svhn", Measure("neighborhood_overlap", {"k": 10}), 0.5186),
    ("svhn", Measure("procrustes"), 0.785988809349),
    ("svhn", Measure("imd"), 5.98431120291),
    ("svhn", CCA, 0.548182229895),
    ("svhn", Measure("cca_r2"), 0.385150256937),
    ("svhn", Measure("svcca"), 0.549979481618),
    ("svhn", Measure("regression_r2"), 0.724505684324),
    ("svhn", Measure("pwcca"), 0.665170975856),
]


def demo():
    r = np.random.RandomState(1337)
    x = r.randn(100, 10)
    return x, r.randn(100, 10) + x


def relu():
    r = np.random.RandomState(7)
    z = r.randn(401, 12)
    x = np.maximum(z @ r.randn(12, 20) + r.randn(401, 20), 0) * np.logspace(0, 1, 20) + 3
    return x, np.tanh(z @ r.randn(12, 33) / 3 + r.randn(401, 33))


def wide():
    r = np.random.RandomState(8)
    z = r.randn(61, 5)
    x = np.maximum(z @ r.randn(5, 500) + 3 * r.randn(61, 500), 0)
    return x, z @ r.randn(5, 300) + 3 * r.randn(61, 300)


SEEDED = {"demo": demo, "relu": relu, "wide": wide}


@pytest.fixture
def layers(case, request):
    if case in SEEDED:
        return SEEDED[case]()
    activations = request.getfixturevalue("svcca_tutorial")
    return tuple(activations[f"{case}{side}"][:4001].astype(np.float64) for side in (0, 1))


@pytest.mark.parametrize(("case", "measure", "value"), VALUES, ids=str)
def test_core(layers, measure, value):
    tolerance = 0.1 + 0.02 * value if measure.name == "imd" else 1e-10 * max(value, 1)
    for score in interfaces(measure):
        assert score(*layers) == pytest.approx(value, abs=tolerance)


@pytest.mark.parametrize(
    ("case", "measure", "value"),
    [
        pytest.param(*row, marks=[pytest.mark.slow] if row[0] == "mnist" and not row[1].streams else [])
        for row in VALUES
    ],
    ids=str,
)
def test_reference(layers, measure, value):
    assert measure.expected(*layers) == pytest.approx(value, rel=1e-11)
