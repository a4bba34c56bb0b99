"""The solver, the moments, the samples and the error, each against plain NumPy."""

import numpy as np
import pytest

import lissom
from lissom.builder.graph import unwrap
from lissom.calibration.error import output_errors
from lissom.calibration.moments import Moments
from lissom.calibration.samples import Samples
from lissom.pruning.pattern import Pattern
from lissom.pruning.solve import Problem
from pruning.networks import weights


def test_moments_survive_a_large_mean():
    x, moments = weights(5000, 6) + 1000, Moments(6, 2)
    y = x @ weights(6, 2)
    for rows in np.array_split(np.arange(5000), 17):
        moments.add(x[rows], y[rows])
    moments.flush()
    expected = np.cov(np.hstack([x, y]).astype(float).T, bias=True)
    np.testing.assert_allclose(np.hstack(moments.products(slice(2), centred=True)), expected[:6], atol=1e-5)
    np.testing.assert_allclose(moments.products(slice(1, 2), centred=False)[1], x.T @ y[:, 1:] / 5000, rtol=1e-4)


def test_the_kept_weights_are_nearly_those_of_least_squares():
    x, w = weights(4000, 40) @ weights(40, 40, seed=1), weights(40, 8, seed=2)
    y = x @ w
    sparse = Problem(x.T @ x / 4000, x.T @ y / 4000, 4000, w, 40, Pattern()).solve(0.6)
    assert np.count_nonzero(sparse) == 128
    least = sum(np.linalg.lstsq(x[:, kept], target)[1][0] for kept, target in zip(sparse.T != 0, y.T, strict=True))
    assert np.square(x @ sparse - y).sum() < 1.02 * least


def test_ties_do_not_change_the_count():
    assert Pattern().keep(np.ones((10, 10)), 10, 0.3).sum() == 70


def read(calibration, **shapes):
    g = lissom.Graph()
    for name, shape in shapes.items():
        g.output(f"{name}_out", g.softmax(g.input(name, shape), 0 if shape[0] == "time" else -1))
    samples = Samples(unwrap(g), calibration)
    return sorted([*samples.fitting, *samples.held_out], key=lambda feeds: feeds["x"].flat[0])


X = np.arange(16 * 6, dtype="float32").reshape(16, 2, 3)


@pytest.mark.parametrize("shape", [["batch", 2, 3], [1, 2, 3], [2, 2, 3], [2, 3], ["time", 3]], ids=str)
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_samples_lie_along_the_first_axis(tmp_path, shape, save, order):
    save(tmp_path / "samples.npz", x=np.asarray(X, order=order), gain=np.float32([2]))
    samples = read(tmp_path / "samples.npz", x=shape, gain=[1])
    assert len(samples) == (8 if shape == [2, 2, 3] else 16)
    np.testing.assert_array_equal(np.reshape([feeds["x"] for feeds in samples], X.shape), X)
    assert all(feeds["gain"] == 2 for feeds in samples)


def test_a_folder_holds_batches_or_single_samples(tmp_path):
    for number, x in enumerate(np.split(X, [1, 6])):
        np.savez(tmp_path / f"{number}.npz", x=x)
    assert len(read(tmp_path, x=["n", 2, 3])) == 16


def test_a_feed_is_not_cut_along_an_axis_that_is_no_batch():
    assert [feeds["x"].shape for feeds in read([{"x": x} for x in X], x=["time", 3])] == [(2, 3)] * 16


@pytest.mark.parametrize(
    ("calibration", "complaint"),
    [
        ({"image": X, "y": X}, "no input 'image'; input 'x' is missing"),
        ({"x": X[..., :2], "y": X}, "must have shape"),
        ({"x": X.astype(float), "y": X}, "dtype float32, not float64"),
        ({"x": X, "y": X[:9]}, "16 for 'x', 9 for 'y'"),
        ({"x": X[:7], "y": X[:7]}, "at least 8 samples, not 7"),
        ({"x": X * np.nan, "y": X}, "holds NaN"),
        ([{"x": X, "y": X}, {"x": X}], "item 1: input 'y' is missing"),
        ([X], "must map input names"),
        ([], "not 0"),
        (3, "must be a path"),
        ("missing.npz", "missing.npz: cannot read it"),
        (".", "holds no .npz"),
        (__file__, "not an .npz file"),
    ],
    ids=lambda value: value if isinstance(value, str) and value != __file__ else "",
)
def test_bad_calibration_is_refused(calibration, complaint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(lissom.InputError, match=complaint):
        read(calibration, x=["batch", 2, 3], y=["batch", 2, 3])


def test_damaged_archives_and_pickles_are_refused(tmp_path):
    np.savez(tmp_path / "objects.npz", x=X.astype(object))
    np.savez(path := tmp_path / "damaged.npz", x=X)
    path.write_bytes(path.read_bytes().replace(X[5].tobytes(), X[6].tobytes()))
    for name in ("objects.npz", "damaged.npz"):
        with pytest.raises(lissom.InputError, match=r"not an \.npz file of numbers"):
            read(tmp_path / name, x=["batch", 2, 3])


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([3.0, 5.0], [3.0, 4.0], 0.2),
        ([3.0, 5.0, -np.inf, np.nan], [3.0, 4.0, -np.inf, np.nan], 0.2),
        ([np.nan, 4.0], [3.0, 4.0], np.inf),
        ([0.0], [0.0], 0),
        ([1.0], [0.0], np.inf),
        ([3.0], [3.0, 4.0], 1),
        ([1, 2, 3, 9], [1, 2, 3, 4], 0.25),
    ],
)
def test_the_error_measure(actual, expected, error):
    assert output_errors([{}], [{"y": np.array(actual)}], [{"y": np.array(expected)}]) == {"y": pytest.approx(error)}


def test_the_error_leaves_out_padded_tokens():
    feeds, ones = {"attention_mask": np.array([[1, 0]])}, np.ones((1, 2, 3))
    assert output_errors([feeds], [{"y": ones * [[[1.5], [9]]]}], [{"y": ones}]) == {"y": 0.5}
