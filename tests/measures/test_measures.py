"""The options and the results of the calls on one pair."""

import weakref

import numpy as np
import pytest
from support import ALL_MEASURES, TESTS, Measure, check_everywhere, each, gradient_of, output_of, related

import layersim as ls
from layersim import reference

TALL_AND_WIDE = pytest.mark.parametrize("shape", [(200, 9, 14), (200, 14, 9), (30, 400, 300)], ids=str)


def centered(x):
    return x - x.mean(axis=0)


def close_to(expected, tolerance=1e-10):
    return pytest.approx(expected, abs=tolerance)


@each(ALL_MEASURES)
def test_a_score_is_a_python_float_and_repeats_to_the_bit(measure):
    x, y = related(5000 if measure.streams else 300, 40, dtype=np.float32)
    first = measure.pair(x, y)
    assert type(first) is float
    assert measure.pair(x.copy(), y.copy()) == first


@each(ALL_MEASURES)
def test_verify_compares_with_the_reference(measure):
    x, y = related(80, 7)
    gradients = {"grad_x": gradient_of(x), "grad_y": gradient_of(y)} if measure.needs_gradients else {}
    result = ls.verify(x, y, measure=measure.name, **measure.options, **gradients)
    assert result.value == close_to(measure.pair(x, y))
    assert result.reference == measure.expected(x, y)
    assert result.ok
    assert result.error <= result.tolerance


@pytest.mark.parametrize("shape", [(200, 9, 14), (200, 14, 9)], ids=str)
@pytest.mark.parametrize("function", [ls.cca, ls.svcca])
def test_canonical_variables_are_orthonormal_and_correlate_as_stated(function, shape):
    x, y = related(*shape)
    x[:, 0], y[:, 1] = 0.1, y[:, 2]
    result = function(x, y)
    u, v = centered(x) @ result.x_weights, centered(y) @ result.y_weights
    identity = np.eye(min(result.ranks))
    assert u.T @ u == close_to(identity, 1e-8)
    assert v.T @ v == close_to(identity, 1e-8)
    assert u.T @ v == close_to(np.diag(result.correlations), 1e-8)


def test_svcca_weights_of_wide_layers():
    x, y = related(30, 400, 300)
    result = ls.svcca(x, y, components=4)
    u, v = centered(x) @ result.x_weights, centered(y) @ result.y_weights
    assert u.T @ u == close_to(np.eye(4), 1e-8)
    assert u.T @ v == close_to(np.diag(reference.svcca(x, y, components=4).correlations), 1e-8)


@TALL_AND_WIDE
def test_ridge_weights_are_orthonormal_in_the_regularised_covariance(shape):
    x, y = related(*shape)
    result = ls.cca(x, y, ridge=0.3)
    for layer, weights in (x, result.x_weights), (y, result.y_weights):
        covariance = np.cov(layer, rowvar=False)
        covariance += 0.3 * np.diag(covariance).mean() * np.eye(len(covariance))
        assert weights.T @ covariance @ weights == close_to(np.eye(min(result.ranks)), 1e-8)
    cross = result.x_weights.T @ centered(x).T @ centered(y) @ result.y_weights / (len(x) - 1)
    assert cross == close_to(np.diag(reference.cca(x, y, ridge=0.3).correlations), 1e-8)


def test_transform_centres_new_rows_on_the_fitted_means():
    x, y = related(250, 9, 6)
    result = ls.cca(x[:200], y[:200])
    u, v = result.transform(x[200:], y[200:])
    assert u == close_to((x[200:] - x[:200].mean(0)) @ result.x_weights)
    assert v == close_to((y[200:] - y[:200].mean(0)) @ result.y_weights)
    with pytest.raises(ValueError, match="9"):
        result.transform(y, y)


@TALL_AND_WIDE
def test_weights_do_not_depend_on_the_order_of_rows(shape, rng):
    x, y = related(*shape)
    order = rng.permutation(len(x))
    result, shuffled = ls.svcca(x, y, components=4), ls.svcca(x[order], y[order], components=4)
    assert result.x_weights == close_to(shuffled.x_weights, 1e-8)
    assert result.y_weights == close_to(shuffled.y_weights, 1e-8)


def test_a_later_change_to_the_input_never_gives_wrong_weights():
    tall, wide = related(200, 9), related(30, 400)
    expected = ls.svcca(*tall, components=4).x_weights
    of_tall, of_wide = ls.svcca(*tall, components=4), ls.svcca(*wide, components=4)
    tall[0][3] = wide[0][3] = 0
    np.testing.assert_array_equal(of_tall.x_weights, expected)
    with pytest.raises(RuntimeError, match="modified"):  # The weights of a wide layer need a second reading.
        _ = of_wide.x_weights


@pytest.mark.parametrize("options", [{"variance": 0.5}, {"variance": 1.0}, {"components": 1}, {"components": 50}])
def test_svcca_keeps_the_stated_components(options):
    x, y = related(200, 9, 14)
    x[:, 0] = x[:, 1]
    result, expected = ls.svcca(x, y, **options), reference.svcca(x, y, **options)
    assert result.ranks == expected.ranks
    assert result.correlations == close_to(expected.correlations, 1e-8)


def test_regression_names_its_arguments():
    x, y = related(80, 3, 9)
    assert ls.regression_r2(predictors=y, target=x) == close_to(reference.regression_r2(x, y))


@pytest.mark.parametrize("name", ["cka", "hsic"])
@pytest.mark.parametrize("option", ["bandwidth", "sigma"])
@pytest.mark.parametrize("debiased", [False, True])
def test_a_sequence_of_widths_gives_an_array(name, option, debiased):
    x, y = related(150, 7)
    options = {"kernel": "rbf", "debiased": debiased, option: [2.0, 0.3, 40.0]}
    scores = getattr(ls, name)(x, y, **options)
    assert scores.shape == (3,)
    np.testing.assert_allclose(scores, getattr(reference, name)(x, y, **options), rtol=1e-9)


@pytest.mark.parametrize("name", ["cka", "hsic"])
@pytest.mark.parametrize("debiased", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("offset", "outlier"), [(0, 1), (1e3, 1), (0, 3000)])
def test_precomputed_kernels(name, debiased, dtype, offset, outlier):
    x, y = (layer + offset for layer in related(300, 7))
    x[5] *= outlier
    measure = Measure(name, {"kernel": "precomputed", "debiased": debiased})
    check_everywhere(measure, (x @ x.T).astype(dtype), (y @ y.T).astype(dtype))


@pytest.mark.parametrize("method", ["spearman", "pearson"])
def test_rsa_takes_a_precomputed_side(method):
    x, y = related(50, 7)
    distances = np.linalg.norm(y[:, None] - y, axis=2)
    expected = reference.rsa(x, y, method=method, metric=("correlation", "euclidean"))
    assert ls.rsa(x, distances, method=method, metric=("correlation", "precomputed")) == close_to(expected)
    assert ls.rsa(distances, x, method=method, metric=("precomputed", "correlation")) == close_to(expected)


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("options", [{}, {"kernel": "rbf"}, {"kernel": "rbf", "bandwidth": 1000.0}])
def test_gram(options, center):
    x = related(101, 7)[0]
    result, expected = ls.gram(x, center=center, **options), reference.gram(x, center=center, **options)
    assert result == close_to(expected, 1e-10 * np.diag(expected).min())
    np.testing.assert_array_equal(result, result.T)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("per_sample", [False, True])
def test_overlaps(metric, per_sample):
    x, y = related(200, 7)
    labels = np.where(y[:, 0] > 1, "high", "low")
    options = {"k": 12, "metric": metric, "per_sample": per_sample}
    assert ls.neighborhood_overlap(x, y, **options) == close_to(reference.neighborhood_overlap(x, y, **options))
    assert ls.label_overlap(x, labels, **options) == close_to(reference.label_overlap(x, labels, **options))


def test_imd_of_a_layer_against_itself_is_exactly_zero():
    x = related(3000, 5)[0]
    assert ls.imd(x, x) == 0


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_imd_takes_layers_of_different_samples(seed):
    check_everywhere(Measure("imd", {"seed": seed}), related(900, 3)[0], related(700, 12, seed=1)[0])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: ls.cka(x, x, kernel="rbf", bandwidth=0.5, sigma=1.0), "bandwidth.*sigma"),
        (lambda x: ls.cka(x, x, bandwidth=0.5), "rbf"),
        (lambda x: ls.cka(x, x, kernel="rbf", bandwidth=0), "bandwidth"),
        (lambda x: ls.cka(x, x, kernel="rbf", bandwidth=[]), "bandwidth"),
        (lambda x: ls.cka(x, x, kernel="rbf", sigma=[1.0, np.nan]), "sigma"),
        (lambda x: ls.cka(x, x, kernel="precomputed"), r"\(40, 5\)"),
        (lambda x: ls.cka(np.triu(x @ x.T), x @ x.T, kernel="precomputed"), "symmetric"),
        (lambda x: ls.rsa(np.triu(x @ x.T), x @ x.T, metric="precomputed"), "symmetric"),
        (lambda x: ls.rsa(np.r_[x[1:], np.ones((1, 5))], x), "row 39"),
        (lambda x: ls.neighbors(np.r_[x[1:], np.zeros((1, 5))], metric="cosine"), "row 39"),
        (lambda x: ls.neighbors(x, k=0), r"\bk\b"),
        (lambda x: ls.label_overlap(x, [0, 1]), "labels"),
        (lambda x: ls.cca(x, x, ridge=-1), "ridge"),
        (lambda x: ls.cca(x, x, ridge=np.nan), "ridge"),
        (lambda x: ls.cca(x, x, rtol=2), "rtol"),
        (lambda x: ls.svcca(x, x, variance=99), "variance"),
        (lambda x: ls.svcca(x, x, components=0), "components"),
        (lambda x: ls.cosine(x, x[:, :4]), r"\b4\b"),
        (lambda x: ls.covariance(x, ddof=40), "ddof|at least 41"),
        (lambda x: ls.gradient_cka(x, x, x, x[:, :4]), "grad_y"),
        (lambda x: ls.gradient_cka(x, x, x * np.nan, x), "grad"),
    ],
)
def test_bad_arguments_are_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(related(40, 5)[0])


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ls.cka(x, x, "rbf"),
        lambda x: ls.cka(x, x, debiased="no"),
        lambda x: ls.neighborhood_overlap(x, x, k=2.5),
        lambda x: ls.svcca(x, x, components=0.9),
    ],
)
def test_options_of_the_wrong_type_are_refused(call):
    with pytest.raises(TypeError):
        call(related(40, 5)[0])


def test_an_analysis_that_the_first_release_pickled_opens():
    """In a new process, where nothing has been imported yet."""
    script = f"""
        import pathlib, pickle, numpy as np
        old = pickle.loads(pathlib.Path({str(TESTS / "data" / "released.cca.pickle")!r}).read_bytes())
        import layersim as ls
        t = np.arange(40.0)
        x, y = np.c_[np.sin(t), np.cos(t / 3), t % 7], np.c_[np.sin(t) + t % 3, t % 5]
        new = ls.cca(x, y)
        for result in old, pickle.loads(pickle.dumps(old)):
            np.testing.assert_allclose(result.y_weights, new.y_weights, atol=1e-12)
            np.testing.assert_allclose(result.transform(x, y), new.transform(x, y), atol=1e-12)
        print(old.ranks)
    """
    assert output_of(script) == "(3, 2)"


@pytest.mark.parametrize("weakest", [1, 1e-5], ids=["one pass", "two passes"])
def test_an_analysis_does_not_keep_its_layers_alive(weakest, rng):
    x, y = rng.standard_normal((2, 300, 4))
    x = x * [1, 1, 1, weakest] @ rng.standard_normal((4, 4))
    expected, alive, result = ls.cca(x, y).x_weights, weakref.ref(x), ls.cca(x, y)
    del x
    assert alive() is None
    np.testing.assert_array_equal(result.x_weights, expected)
