"""The drop-ins against numbers that the original programs gave, and on inputs where those go wrong."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import related
from test_golden import SEEDED

import layersim as ls
from layersim.compat import cca_core, kornblith, msid, pwcca


@pytest.fixture(params=["demo", "relu", "mnist", "svhn"])
def case(request):
    """A name and two float64 layers with samples in rows."""
    name = request.param
    if name in ("demo", "relu"):
        return name, *SEEDED[name]()
    data = request.getfixturevalue("svcca_tutorial")
    return name, *(data[name + network][:1000].astype(np.float64) for network in "01")


# What the originals gave with NumPy 2.4, in the order of the tests that read these tables.
NOTEBOOK = {
    "demo": [0.557613256612, 0.513456489506, 0.654831182261, 0.501340830037, 0.138172800796, 4.92318305437],
    "relu": [0.318907306969, 0.302272423726, 0.368448674194, 0.309484914635, 0.142556538396, 535.687624254],
    "mnist": [0.474474656454, 0.472813403451, 0.202796050358, 0.309170795741, 0.100183371993, 2026.9097904],
    "svhn": [0.872379410591, 0.8678531325, 0.893005063677, 0.862016347252, 0.102394952248, 141.484963277],
}
SVCCA_SUMMARIES = {
    ("demo", 0): [0.731013958784, 7.31013958784, -0.0159471557309, 0.736982255584],
    ("demo", 0.01): [0.720722581826, 7.20722581826, -0.0159471557309, 0.726824766175],
    ("relu", 0): [0.531775863728, 10.198945932, 0.0776287695948, 0.64177831309],
    ("relu", 0.01): [0.505833105509, 9.2759659372, 0.0776287695948, 0.573940261956],
    ("mnist", 0): [0.462263905918, 4.22399435776, -224.286192798, 0.790101042998],
    ("mnist", 0.01): [0.326776772106, 2.64961848956, -224.286192798, 0.54781227562],
    ("svhn", 0): [0.618192863879, 109.636445979, 187.177817855, 0.712649341503],
    ("svhn", 0.01): [0.580246091242, 102.336371792, 187.177817855, 0.683861732854],
}
SVCCA_MATRICES = {
    ("demo", 0): [2.52132617375, 2.71474634902, 11.4778760019, 11.3477549691, 87.2630951613],
    ("demo", 0.01): [2.54038647246, 2.73833500739, 11.3972710984, 11.2674850792, 86.2907790813],
    ("relu", 0): [3.59265017986, 4.60355930491, 86.086832351, 41.4270048787, 5948.83233341],
    ("relu", 0.01): [3.04495843951, 4.59704602158, 70.488382793, 41.0182931327, 5958.24363066],
    ("mnist", 0): [2.30212489315, 2.37499954188, 52.888359611, 26.1039557941, 6221.03730854],
    ("mnist", 0.01): [2.371270285, 2.2369933218, 31.6017129791, 16.9208163026, 9874.11291559],
    ("svhn", 0): [11.6886191614, 11.1563437167, 262.136946272, 325.124172124, 1883.06380575],
    ("svhn", 0.01): [11.6806010945, 11.1836119699, 256.156734424, 313.989983141, 1888.63520884],
}
# xgfs/imd is random. These scores, "max" and "l2", are from the mean of its descriptors over 8,000 probes.
IMD_SCORES = {"demo": (17.59, 15692), "relu": (25.22, 48751), "mnist": (37.86, 57108), "svhn": (5.49, 6834)}

ALWAYS = {"cca_coef1", "cca_coef2", "x_idxs", "y_idxs", "mean", "sum"}
WEIGHTS = {"coef_x", "coef_y", "invsqrt_xx", "invsqrt_yy"}
COEFS = WEIGHTS | {f"full_{key}" for key in WEIGHTS} | {"neuron_means1", "neuron_means2"}
DIRNS = {"cca_dirns1", "cca_dirns2"}


def correlations(x, y, **options):
    return cca_core.get_cca_similarity(x.T, y.T, **options)["cca_coef1"]


def test_the_notebooks_numbers(case):
    name, x, y = case
    found = [
        kornblith.feature_space_linear_cka(x, y),
        kornblith.feature_space_linear_cka(features_x=x, features_y=y, debiased=True),
        kornblith.cka(kornblith.gram_rbf(x, 0.5), kornblith.gram_rbf(x=y, threshold=0.5)),
        kornblith.cka(gram_x=kornblith.gram_rbf(x), gram_y=kornblith.gram_linear(y), debiased=True),
        kornblith.center_gram(kornblith.gram_rbf(x))[0, 1],
        kornblith.center_gram(gram=kornblith.gram_linear(x), unbiased=True)[0, 1],
    ]
    assert_allclose(found, NOTEBOOK[name], rtol=1e-10)


@pytest.mark.parametrize("unbiased", [False, True])
def test_center_gram_gives_a_float_copy_whose_rows_sum_to_zero(rng, unbiased):
    x = rng.integers(0, 9, (70, 5))
    gram = x @ x.T
    centred = kornblith.center_gram(gram, unbiased)
    assert_array_equal(gram, x @ x.T)
    assert_allclose(centred.sum(0), 0, atol=1e-10)
    assert centred.diagonal().any() != unbiased


@pytest.mark.parametrize("epsilon", [0, 0.01])
def test_the_numbers_of_google_svcca(case, epsilon):
    name, x, y = case
    result = cca_core.get_cca_similarity(x.T, y.T, epsilon, compute_dirns=True)
    score, weights, coefs = pwcca.compute_pwcca(x.T, y.T, epsilon)
    summaries = [result["mean"][0], result["sum"][1], result["neuron_means2"].sum(), score]
    matrices = [
        np.abs(result["full_coef_x"][0]).sum(),
        np.abs(result["coef_y"][0]).sum(),
        result["full_invsqrt_xx"].sum(),
        result["invsqrt_yy"].sum(),
        np.abs(result["cca_dirns1"][0] - result["neuron_means1"][0]).sum(),
    ]
    assert_allclose(summaries, SVCCA_SUMMARIES[name, epsilon], rtol=1e-9)
    assert_allclose(matrices, SVCCA_MATRICES[name, epsilon], rtol=1e-9)
    assert_array_equal(coefs, result["cca_coef2"])
    assert weights.sum() == pytest.approx(1)


@pytest.mark.parametrize("coefs", [False, True])
@pytest.mark.parametrize("dirns", [False, True])
def test_keys(coefs, dirns):
    x, y = SEEDED["demo"]()
    result = cca_core.get_cca_similarity(x.T, y.T, compute_coefs=coefs, compute_dirns=dirns)
    assert set(result) == ALWAYS.union(COEFS if coefs else (), DIRNS if dirns else ())


def test_epsilon_removes_quiet_neurons_and_the_full_matrices_keep_their_places():
    x, y = SEEDED["relu"]()
    x[:, [0, 4]] *= 1e-5
    result = cca_core.get_cca_similarity(x.T, y.T, epsilon=1e-6, compute_dirns=True)
    kept = result["x_idxs"]
    assert_array_equal(np.flatnonzero(~kept), [0, 4])
    assert_array_equal(result["full_coef_x"][kept][:, kept], result["coef_x"])
    assert not result["full_invsqrt_xx"][~kept].any()
    assert_allclose(result["cca_coef1"], correlations(x[:, kept], y, epsilon=1e-6), atol=1e-12)
    pearson = np.corrcoef(result["cca_dirns1"][1], result["cca_dirns2"][0])[0, 1]
    assert pearson == pytest.approx(result["cca_coef1"][0], abs=1e-4)


def test_complex_activations():
    x, y = SEEDED["relu"]()
    result = cca_core.get_cca_similarity(
        (y[:, :3] + 1j * y[:, 5:8]).T, (x[:, :7] + 1j * x[:, 7:14]).T, compute_dirns=True
    )
    assert_allclose(result["cca_coef1"], [0.56039330606, 0.422896016736, 0.141185662208], rtol=1e-10)
    pearson = np.corrcoef(result["cca_dirns1"], result["cca_dirns2"][:3])
    assert_allclose(pearson[:3, 3:], np.diag(result["cca_coef1"]), atol=1e-12)


def test_robust_cca_similarity_uses_its_arguments_as_named():
    x, y = SEEDED["relu"]()
    result = cca_core.robust_cca_similarity(x.T, y.T, 0.98, 0.01)
    assert result["mean"][0] == pytest.approx(SVCCA_SUMMARIES["relu", 0.01][0])
    assert set(result) >= DIRNS


def test_the_helpers_of_cca_core():
    x, y = SEEDED["relu"]()
    joint = np.cov(x.T, y.T)
    blocks = joint[:20, :20], joint[:20, 20:], joint[20:, :20], joint[20:, 20:]
    (_, values, _), root, _, kept, _ = cca_core.compute_ccas(*blocks, epsilon=0)
    assert values.sum() == pytest.approx(SVCCA_SUMMARIES["relu", 0][1])
    assert kept.all()
    assert_allclose(root @ cca_core.positivedef_matrix_sqrt(blocks[0]), np.eye(20), atol=1e-12)
    assert cca_core.remove_small(*blocks, epsilon=1)[1].shape == (20, 0)
    assert cca_core.compute_ccas(*blocks, epsilon=1)[0] == [0, 0, 0]
    assert [cca_core.sum_threshold([5, 3, 2], share) for share in (0, 0.5, 0.6, 0.9)] == [0, 1, 2, None]


def test_pwcca_runs_when_the_first_layer_is_the_wider():
    x, y = related(1000, 20, 50)
    assert pwcca.compute_pwcca(y.T + 3, x.T + 3)[0] == pytest.approx(
        pwcca.compute_pwcca(x.T + 3, y.T + 3)[0], abs=1e-12
    )


def test_pwcca_repeats_and_names_the_originals_slip():
    x, y = SEEDED["relu"]()
    x[:, :2] *= 1e-4
    with pytest.warns(ls.InterpretationWarning, match="from the rows of acts1"):
        assert pwcca.compute_pwcca(y[:, :20].T, x.T, 1e-6)[0] == pytest.approx(0.582360759275, abs=1e-10)


def test_the_scores_of_xgfs_imd(case):
    name, x, y = case
    largest, euclidean = IMD_SCORES[name]
    # The recorded means are still uncertain by about 1 and 1,000; a single run of the original, by 10 and more.
    assert msid.msid_score(x, y) == pytest.approx(largest, abs=1.5)
    assert msid.msid_score(x, y, msid_mode="l2") == pytest.approx(euclidean, abs=1500)
    assert msid.msid_score(x, y) == pytest.approx(ls.imd(x, y), abs=1e-6)
    assert msid.msid_score(x, x) == 0


@pytest.mark.parametrize(
    ("options", "recorded"),
    [
        ({}, [905450, 395367, 14759.7]),
        ({"normalize": "complete"}, [1000660, 1072800, 5815640]),
        ({"normalize": "er"}, [999337, 943158, 743977]),
        ({"normalize": None}, [363085000, 158542000, 5918650]),
        ({"k": 9, "graph_builder": "kgraph"}, [905183, 383575, 8546.18]),
        ({"normalized_laplacian": False, "niters": 5000}, [1089950, 2411360, 4486.64]),
    ],
)
def test_the_descriptors_of_xgfs_imd(options, recorded):
    """Recorded at three times, as means over 20,000 probes. Their noise grows with the time."""
    found = msid.msid_descriptor(SEEDED["relu"]()[0], np.array([0.1, 1, 10]), **options)
    assert_allclose(found[:2], recorded[:2], rtol=2e-4)
    assert_allclose(found[2], recorded[2], rtol=0.01 if "niters" not in options else 0.04)


def with_outlier(x, place):
    x = x.astype(np.float32)
    x[place] *= 3000
    return x


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


HARD = {
    "large mean": lambda x: (x + 1e4).astype(np.float32),
    "small spread": lambda x: (0.5 + 1e-4 * x).astype(np.float32),
    "huge float32": lambda x: (x * 1e20).astype(np.float32),
    "tiny float32": lambda x: (x * 1e-20).astype(np.float32),
    "huge": lambda x: x * 1e100,
    "tiny": lambda x: x * 1e-100,
    "float16": lambda x: (60000 + 300 * x).astype(np.float16),
    "uint8": lambda x: (128 + 10 * x).clip(0, 255).astype(np.uint8),
    "int64": lambda x: (1e9 * x).astype(np.int64),
    "bool": lambda x: x > 0,
    "large feature": lambda x: with_outlier(x, np.s_[:, 3]),
    "large sample": lambda x: with_outlier(x, 3),
    "Fortran": np.asfortranarray,
    "negative strides": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "big-endian": lambda x: x.astype(">f4"),
    "unaligned and read-only": unaligned,
}


@pytest.mark.parametrize("change", HARD.values(), ids=HARD)
def test_hard_inputs(change):
    x, y = related(100, 12, 17)
    x = change(x)
    plain = x.astype(np.float64) / np.abs(x.astype(np.float64)).max()
    for debiased in (False, True):
        linear = ls.reference.cka(x, y, debiased=debiased)
        assert kornblith.feature_space_linear_cka(x, y, debiased) == pytest.approx(linear, abs=5e-6)
        grams = kornblith.gram_linear(x), kornblith.gram_linear(y)
        assert kornblith.cka(*grams, debiased) == pytest.approx(linear, abs=5e-6)
        grams = kornblith.gram_rbf(x, 0.5), kornblith.gram_rbf(y, 0.5)
        rbf = ls.reference.cka(x, y, kernel="rbf", debiased=debiased)
        assert kornblith.cka(*grams, debiased) == pytest.approx(rbf, abs=5e-6)
    assert_allclose(correlations(x, y), ls.reference.cca(x, y).correlations, atol=1e-8)
    assert pwcca.compute_pwcca(x.T, y.T)[0] == pytest.approx(pwcca.compute_pwcca(plain.T, y.T)[0], abs=1e-8)
    assert msid.msid_score(x, y) == pytest.approx(ls.reference.imd(x, y), rel=0.02, abs=0.1)


def test_tensors_are_accepted():
    torch = pytest.importorskip("torch")
    x, y = (torch.tensor(layer).bfloat16().requires_grad_() for layer in SEEDED["relu"]())
    plain = x.detach().double().numpy(), y.detach().double().numpy()
    assert_allclose(correlations(x, y), correlations(*plain), atol=1e-12)
    assert kornblith.feature_space_linear_cka(x, y) == pytest.approx(ls.reference.cka(*plain), abs=5e-6)


def test_cca_stops_at_the_rank():
    x, y = related(300, 12, 17)
    x[:, 0], x[:, 1], x[:, 2] = 0, 0.1, x[:, 3]
    x[:, 4] *= 1e-9
    y = (y - y.mean(1, keepdims=True)).astype(np.float32)
    expected = ls.reference.cca(x, y).correlations
    assert_allclose(correlations(x, y), [*expected, 0, 0, 0], atol=1e-6)
    assert expected.min() < pwcca.compute_pwcca(x.T, y.T)[0] < expected.max()


def test_correlations_never_exceed_one():
    x, _ = related(300, 40)
    for y in (x, x[:, 5:6]):
        assert 1 - 1e-12 < correlations(x, y).min() <= correlations(x, y).max() <= 1


def test_a_constant_layer_gives_the_zero_dict_and_says_so():
    x, _ = related(50, 4)
    with pytest.warns(ls.UndefinedScoreWarning, match="acts2 is constant"):
        result = cca_core.get_cca_similarity(x.T, np.full((3, 50), 0.1), compute_dirns=True)
    assert set(result) == {"mean", "sum", "cca_coef1", "cca_coef2", "idx1", "idx2"} | DIRNS
    assert result["cca_dirns1"].shape == (1, 50)


X, Y = related(50, 6, 8)
WITH_NAN = np.where(np.arange(300).reshape(50, 6) == 6 * 31 + 2, np.nan, X)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (cca_core.get_cca_similarity, (WITH_NAN.T, Y.T), "acts1 holds NaN at row 2, column 31"),
        (cca_core.get_cca_similarity, (X, Y), r"\(50, 6\).*\(50, 8\).*transpose"),
        (cca_core.get_cca_similarity, related(64, 3136)[0].T[None].repeat(2, 0), r"debiased=True.*components.*ridge"),
        (cca_core.get_cca_similarity, (X.T, related(50, 80)[0].T), "acts2 spans all 50"),
        (cca_core.get_cca_similarity, (X.T[:0], Y.T), "at least 1 neuron"),
        (cca_core.get_cca_similarity, (X.T, Y.T, -1), "epsilon"),
        (cca_core.get_cca_similarity, (X.T, Y.T, 0, 98), "threshold"),
        (cca_core.positivedef_matrix_sqrt, (np.diag([1.0, -1]),), "not positive"),
        (kornblith.feature_space_linear_cka, (WITH_NAN, Y), "features_x holds NaN at row 31, column 2"),
        (kornblith.feature_space_linear_cka, (X, 0 * Y), "features_y is constant"),
        (kornblith.feature_space_linear_cka, (X[:3], Y[:3], True), "at least 4"),
        (kornblith.center_gram, (X[:6],), "not symmetric"),
        (kornblith.cka, (X @ X.T, X), "square"),
        (kornblith.gram_rbf, (X[[0] * 8 + [1, 2]],), "median"),
        (msid.msid_score, (X[:5], Y), "k"),
        (msid.msid_descriptor, (X, [-1.0]), "ts"),
    ],
)
def test_bad_input_is_refused_with_its_cause(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)


@pytest.mark.parametrize("function", [cca_core.get_cca_similarity, pwcca.compute_pwcca, kornblith.cka, msid.msid_score])
def test_a_mask_is_never_dropped(function):
    with pytest.raises(TypeError, match="masked"):
        function(np.ma.masked_invalid(WITH_NAN.T), Y.T)
