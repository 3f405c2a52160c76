"""What an error about the input tells the user to do, done."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import CKA, output_of, related, streamed

import layersim as ls
from layersim import compat, reference

N = 60
X, Y = related(N, 4)
ROWS = np.arange(N)


def refused(remedy, call, *arguments, **options):
    with pytest.raises((TypeError, ValueError, MemoryError), match=remedy) as caught:
        call(*arguments, **options)
    return str(caught.value)


def test_transposing():
    refused("if y has its samples in columns, transpose it", ls.cka, X, Y[:, :3].T)
    CKA.check(X, Y[:, :3], ls.cka(X, Y[:, :3]))


def test_dropping_a_bad_row():
    x = X.copy()
    x[7] = np.nan
    refused("row 7.*drop that row from every layer", ls.cka, x, Y)
    refused("column 7: drop that column on both sides", compat.pwcca.compute_pwcca, x.T, Y.T)
    kept = ROWS != 7
    CKA.check(X[kept], Y[kept], ls.cka(x[kept], Y[kept]))
    assert 0 < compat.pwcca.compute_pwcca(x.T[:, kept], Y.T[:, kept])[0] < 1
    x[7] = 0
    refused("drop it from every layer, or use metric='euclidean'", ls.rsa, x, Y)
    assert ls.rsa(x[kept], Y[kept]) == pytest.approx(reference.rsa(x[kept], Y[kept]), abs=1e-10)
    assert ls.rsa(x, Y, metric="euclidean") == pytest.approx(reference.rsa(x, Y, metric="euclidean"), abs=1e-10)


def test_lists_and_pairs():
    refused("convert each layer with numpy.asarray", ls.compare, X.tolist(), Y)
    CKA.check(X, Y, ls.compare(np.asarray(X.tolist()), Y)[0, 0])
    refused("list the pairs instead", ls.compare, [X, Y], [Y], pairs="matched")
    CKA.check(X, Y, ls.compare([X, Y], [Y], pairs=[(0, 0)])[0, 0])


def test_a_larger_temporary_folder(tmp_path):
    pytest.importorskip("dask.array")
    (tmp_path / "roomy").mkdir()
    script = """
        import shutil, types
        import dask.array
        import layersim as ls
        from support import related

        shutil.disk_usage = lambda folder: types.SimpleNamespace(free=10**12 if folder.endswith("roomy") else 0)
        x, y = related(300, 2000, 3)
        with ls.config(memory="12MB"):
            try:
                print(ls.cka(dask.array.from_array(x, 50), y, kernel="rbf"))
            except MemoryError as error:
                print(error)
    """
    assert "start Python with TMPDIR" in output_of(script, TMPDIR=str(tmp_path))
    score = float(output_of(script, TMPDIR=str(tmp_path / "roomy")))
    assert score == pytest.approx(reference.cka(*related(300, 2000, 3), kernel="rbf"), abs=1e-10)


def test_features():
    tokens = X.reshape(N, 2, 2)
    refused("-1 for tokens", ls.features, tokens, "mean")
    refused("pass one of them", ls.features, tokens, "mean", channel_axis=-1, size=1, segments=[[0, 0]])
    for option in {}, {"size": 1}, {"segments": [[0, 0]]}:
        assert_allclose(ls.features(tokens, "mean", channel_axis=-1, **option), tokens.mean(axis=1))
    refused(r"reshape it to \(60, 1\)", ls.features, X[:, 0], "positions")
    assert_allclose(ls.features(X[:, 0].reshape(60, 1), "positions", channel_axis=-1), X[:, :1])


def test_features_on_disk(tmp_path):
    np.save(tmp_path / "x.npy", X.reshape(N, 2, 2))
    lazy = ls.features(np.load(tmp_path / "x.npy", mmap_mode="r"), "positions", channel_axis=2, mask=[[1, 0]])
    refused("load them with numpy.asarray", lazy.__getitem__, np.s_[::2])
    assert_allclose(np.asarray(lazy)[::2], X[::2, :2])


UNEQUAL = np.repeat(np.arange(6), [5, 7, 9, 11, 13, 15])


@pytest.mark.parametrize(
    ("given", "remedy", "mended"),
    [
        ({"groups": ROWS * 0}, "are; split the rows into several groups$", {"groups": ROWS // 10}),
        ({"strata": ROWS}, "are; use fewer strata$", {"strata": ROWS // 10}),
        ({"groups": UNEQUAL}, "are; cut the groups to a common length$", {"groups": ROWS[:30] // 5}),
        ({"groups": UNEQUAL, "strata": UNEQUAL}, "fewer strata, and cut", {"groups": ROWS[:30] // 5}),
        ({"groups": ROWS // 10, "strata": ROWS % 2}, "pass them as strata alone", {"strata": ROWS // 10}),
        ({"groups": [None, *"a" * 59]}, "every row a string", {"groups": [*"abcdef" * 10]}),
        ({"groups": np.where(ROWS, ROWS, np.nan)}, "row 0: give every row one", {"groups": ROWS}),
    ],
)
def test_shuffles(given, remedy, mended):
    refused(remedy, ls.permutation_test, X, Y, **given)
    n = len(*mended.values())
    test = ls.permutation_test(X[:n], Y[:n], permutations=19, **mended)
    CKA.check(X[:n], Y[:n], test.score)
    assert np.ptp(test.null) > 0


def test_a_stream_that_does_not_fit_is_never_told_what_it_has_done():
    layers = [related(4, 300, seed=seed)[0] for seed in range(8)]
    with ls.config(memory="50MB"):
        refused("pairs='matched'", ls.Stream().update, layers, layers[::-1])
        ls.Stream(pairs="matched").update(layers, layers[::-1])
    with ls.config(memory="10MB"):
        assert "matched" not in refused("list fewer pairs", ls.Stream(pairs="matched").update, layers, layers[::-1])
        assert "matched" not in refused("list fewer pairs", ls.Stream().update, layers, layers[:3])
        CKA.check(layers[0], layers[1], streamed(dict(enumerate(layers)), None, 4, pairs=[(0, 1)]).compare()[0, 1])
    with ls.config(memory="2MB"):
        assert "pairs" not in refused("pool.*whole arrays to compare", ls.Stream().update, layers[0], layers[1])
        CKA.check(layers[0], layers[1], ls.compare(layers[0], layers[1])[0, 0])


def test_a_stream_that_cannot_serve():
    refused("call update first", ls.Stream().compare)
    refused(r"feed the batches to Stream\(\)", streamed(X, Y, N, "cka").compare, "cca")
    assert streamed(X, Y, N).compare("cca")[0, 0] == pytest.approx(reference.cca(X, Y).mean, abs=1e-8)
    refused("pass them to compare", streamed(X, Y, N).compare, "rsa")
    assert ls.compare(X, Y, measure="rsa")[0, 0] == pytest.approx(reference.rsa(X, Y), abs=1e-10)


def test_a_stream_that_cannot_settle_a_score():
    x, y = related(2000, 6)
    x[:, 5] = x[:, 4] + 5e-7 * (y[:, 0] + x[:, 5])
    stream = streamed(x, y, 500)
    assert "raise rtol, or pass whole arrays to compare" in stream.compare("cca", rtol=1e-7).undefined["0"]
    assert stream.compare("cca", rtol=1e-3)[0, 0] == pytest.approx(reference.cca(x, y, rtol=1e-3).mean, abs=1e-8)
    whole = ls.compare(x, y, measure="cca", rtol=1e-7)[0, 0]
    assert whole == pytest.approx(reference.cca(x, y, rtol=1e-7).mean, abs=5e-6)


def test_a_cosine_of_unequal_widths():
    refused("use cka or procrustes", ls.cosine, X, Y[:, :3])
    CKA.check(X, Y[:, :3], ls.cka(X, Y[:, :3]))
    assert ls.procrustes(X, Y[:, :3]) == pytest.approx(reference.procrustes(X, Y[:, :3]), abs=1e-10)


def test_matrices_that_are_too_large():
    refused("scale the data down", ls.covariance, X * 1e200)
    assert_allclose(ls.covariance(X * 1e200 / 1e200), np.cov(X.T))
    x, y = related(2000, 4)
    with ls.config(memory="16MB"):
        refused("call the measure", ls.gram, x)
        CKA.check(x, y, ls.cka(x, y))


def test_drop_ins():
    similarity = compat.cca_core.get_cca_similarity
    for y in Y, Y[:, :3]:
        refused("transpose", similarity, X, y)
        assert_allclose(similarity(X.T, y.T)["cca_coef1"], reference.cca(X, y).correlations, atol=1e-10)
    x, y = related(20, 30, 25)
    assert "transpose both" not in refused("give the transposes to layersim's cka", similarity, x.T, y.T)
    assert ls.cka(x, y, debiased=True) == pytest.approx(reference.cka(x, y, debiased=True), abs=1e-10)
    assert ls.cca(x, y, ridge=0.1).mean == pytest.approx(reference.cca(x, y, ridge=0.1).mean, abs=1e-8)
    assert ls.svcca(x, y, components=3).mean == pytest.approx(reference.svcca(x, y, components=3).mean, abs=1e-8)
