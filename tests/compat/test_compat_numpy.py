"""`cov` and `corrcoef` against NumPy's own, on input large enough that the engine takes it."""

import contextlib
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from layersim.compat import numpy as drop_in

RNG = np.random.default_rng(0)
N = 20_000
X, Y = RNG.standard_normal((5, N)) + 3, RNG.standard_normal((3, N)) * [[1], [1e-3], [50]]
COUNTS, SHARES = RNG.integers(0, 4, N), RNG.random(N)

INPUTS = {
    "one": (X,),
    "two": (X, Y),
    "vector": (X[0],),
    "vectors": (X[0], Y[0]),
    "matrix and vector": (X, Y[0]),
    "lists": (X.tolist(), Y[0].tolist()),
    "float32 with a large mean": ((X + 1e4).astype(np.float32),),
    "narrow": ((X * 9).astype(np.int8), Y > 0),
    "far scales": (X * 1e100, Y * 1e-100),
    "complex": (X[:3] + 1j * Y, X[3:]),
    "strided": (X[::-1, ::-1].astype(">f8"),),
}


@contextlib.contextmanager
def without_numpys():
    """Passing everything to NumPy would pass these tests too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(np, "cov")
        patch.delattr(np, "corrcoef")
        yield


def check(name, *arguments, tolerance=1e-11, **options):
    expected = getattr(np, name)(*arguments, **options)
    with without_numpys():
        found = getattr(drop_in, name)(*arguments, **options)
    assert (type(found), found.shape, found.dtype) == (type(expected), expected.shape, expected.dtype)
    scales = np.sqrt(np.abs(np.atleast_2d(expected).diagonal()))
    assert_allclose((found - expected) / scales / scales[:, None], 0, atol=tolerance, equal_nan=False)


@pytest.mark.parametrize("name", ["cov", "corrcoef"])
@pytest.mark.parametrize("arrays", INPUTS.values(), ids=INPUTS)
def test_inputs(name, arrays):
    check(name, *arrays)
    check(name, *map(np.transpose, arrays), rowvar=False)


@pytest.mark.parametrize("divisor", [{}, {"bias": True}, {"ddof": 0}, {"ddof": 5.0, "bias": True}, {"ddof": -1}])
@pytest.mark.parametrize("fweights", [None, COUNTS])
@pytest.mark.parametrize("aweights", [None, SHARES])
@pytest.mark.parametrize("case", ["two", "complex", "far scales"])
def test_divisors_and_weights(case, divisor, fweights, aweights):
    check("cov", *INPUTS[case], fweights=fweights, aweights=aweights, **divisor)


def test_dtype():
    check("cov", X, dtype=np.float32, tolerance=1e-5)
    check("cov", X, dtype=np.float32, aweights=SHARES, tolerance=1e-5)
    check("corrcoef", X, dtype=np.float32, tolerance=1e-5)


@pytest.mark.parametrize("n", [50, N])
def test_nothing_given_is_changed(n):
    x, counts = X[:, :n].copy(), COUNTS[:n].astype(float)
    drop_in.cov(x, fweights=counts, aweights=SHARES[:n])
    assert_array_equal(x, X[:, :n])
    assert_array_equal(counts, COUNTS[:n])


@pytest.mark.parametrize("name", ["cov", "corrcoef"])
@pytest.mark.parametrize(
    "x", [np.where(X > 7, np.nan, X), X[:, :9].tolist(), X.astype(np.longdouble)], ids=["NaN", "short list", "long"]
)
def test_what_the_engine_leaves_to_numpy(name, x):
    assert_array_equal(getattr(drop_in, name)(x), getattr(np, name)(x))


@pytest.mark.parametrize("name", ["cov", "corrcoef"])
@pytest.mark.parametrize("x", [X[:, :9], X[:1, :9], X[:, :9] > 0, X[:, :9].astype(np.float16)], ids=range(4))
@pytest.mark.parametrize("rowvar", [True, False])
def test_a_small_array_gives_what_numpy_does(name, x, rowvar):
    x = x if rowvar else x.T
    with np.errstate(invalid="ignore"):
        found, expected = (getattr(module, name)(x, rowvar=rowvar) for module in (drop_in, np))
    assert type(found) is type(expected)
    assert_allclose(found, expected, atol=1e-14, strict=True)


def test_a_constant_variable_has_no_correlation():
    with pytest.warns(RuntimeWarning, match="invalid value"):
        found = drop_in.corrcoef(X, np.full(N, 0.1))
    assert np.isnan(found[5]).all()
    assert_allclose(found[:5, :5], np.corrcoef(X), atol=1e-12)


@pytest.mark.parametrize(
    "options",
    [
        {"ddof": 0.5},
        {"ddof": N},
        {"y": Y[:, 1:]},
        {"y": Y[None]},
        {"fweights": SHARES},
        {"fweights": -COUNTS},
        {"fweights": 0 * COUNTS},
        {"aweights": SHARES[1:]},
        {"aweights": SHARES[None]},
    ],
)
def test_numpys_errors_and_warnings(options):
    with pytest.raises((ValueError, TypeError, RuntimeError, ZeroDivisionError, RuntimeWarning)) as expected:
        np.cov(X, **options)
    with pytest.raises(expected.type, match=re.escape(str(expected.value))):
        drop_in.cov(X, **options)


def test_a_mask_is_never_dropped():
    with pytest.raises(TypeError, match=r"numpy\.ma\.cov"):
        drop_in.cov(np.ma.masked_greater(X, 5))
