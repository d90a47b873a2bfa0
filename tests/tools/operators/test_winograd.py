"""Where the rounding of Winograd's transforms would show, a convolution has none."""

import numpy as np
import pytest

from builders import save_model
from programs import run
from reference_cases import by_reference

RANDOM = np.random.default_rng(0)
FILTERS, MAP = (32, 32, 3, 3), (1, 32, 28, 28)
TRAINED = RANDOM.standard_normal(FILTERS, np.float32)
SPARSE = (RANDOM.random(MAP) < 0.002).astype(np.float32)


def convolve(folder, weights, x, *options):
    graph = "(float[1,32,28,28] x) => (float[1,32,28,28] y) { y = Conv<pads=[1,1,1,1]>(x, w) }"
    model = save_model(folder / "model.onnx", graph, {"w": weights.astype(np.float32)})
    return run(model, {"x": x}, *options)[0], by_reference(str(model), {"x": x})[0]


def test_whole_weights_give_whole_sums(tmp_path):
    counts = RANDOM.integers(0, 4, MAP).astype(np.float32)
    np.testing.assert_array_equal(*convolve(tmp_path, RANDOM.integers(-3, 4, FILTERS), counts))


@pytest.mark.parametrize(
    ("weights", "options"),
    [(np.ones(FILTERS), []), (np.full(FILTERS, 1 / 9), []), (TRAINED, ["--no-fuse"])],
    ids=["dilation", "blur", "unfused"],
)
def test_an_empty_window_gives_zero(tmp_path, weights, options):
    ours, right = convolve(tmp_path, weights, SPARSE, *options)
    assert 0 < np.count_nonzero(right) < right.size
    np.testing.assert_array_equal(ours == 0, right == 0)


def in_float64(weights, x):
    padded = np.pad(x[0].astype(float), [(0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    return np.tensordot(weights.astype(float), windows, ([1, 2, 3], [0, 3, 4]))[None]


def assert_each_pixel_close(ours, right):
    """By its own largest output, so that a large pixel hides no error in another."""
    assert (np.abs(ours - right) <= 1e-4 * np.abs(right).max(axis=1)).all()


PLACES = {
    "pixels": np.s_[:, :, ::7, ::7],
    "one channel": np.s_[:, 5, 3::7, 2::7],
    "region": np.s_[:, :, 6:19, 9:],
    "border": np.s_[:, :, -1, :],
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("outlier", [100, -9999, 1e20, -3.4e38])
def test_an_outlier_spoils_no_other_window(tmp_path, place, outlier):
    weights, x = TRAINED / 1000, RANDOM.standard_normal(MAP, np.float32)
    x[PLACES[place]] = outlier
    ours = convolve(tmp_path, weights, x, "--threads=1")[0]
    assert_each_pixel_close(ours, in_float64(weights, x))
    np.testing.assert_array_equal(ours, convolve(tmp_path, weights, x, "--threads=3")[0])


@pytest.mark.parametrize("taps", [[0, 1, 2, 3], [1, 3, 4, 5, 7], [8]], ids=["causal", "cross", "shift"])
def test_an_outlier_does_not_pass_a_tap_of_zero(tmp_path, taps):
    weights, x = TRAINED * np.isin(range(9), taps).reshape(3, 3), RANDOM.standard_normal(MAP, np.float32)
    x[:, :, ::7, ::7] = 1e9
    assert_each_pixel_close(convolve(tmp_path, weights, x)[0], in_float64(weights, x))


def test_an_outlier_is_seen_beside_a_channel_in_other_units(tmp_path):
    weights, x = TRAINED.copy(), RANDOM.standard_normal(MAP, np.float32)
    weights[:, 0] /= 1e6
    x[:, 0] *= 1e6
    x[:, 1, ::7, ::7] = 1e6
    assert_each_pixel_close(convolve(tmp_path, weights, x)[0], in_float64(weights, x))


def test_an_outlier_changes_no_bit_of_another_image(tmp_path):
    graph = "(float[2,32,14,14] x) => (float[] y) { y = Conv<pads=[1,1,1,1]>(x, w) }"
    model = save_model(tmp_path / "model.onnx", graph, {"w": TRAINED})
    x = RANDOM.standard_normal((2, 32, 14, 14), np.float32)
    clean = run(model, {"x": x})[0]
    x[0, :, -1, -1] = 1e9
    np.testing.assert_array_equal(run(model, {"x": x})[0][1], clean[1])


@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_a_faulty_weight_meets_the_padding_too(tmp_path, fault):
    weights = TRAINED.copy()
    weights[3, 0, 0, 0] = fault
    ours, right = convolve(tmp_path, weights, RANDOM.standard_normal(MAP, np.float32))
    np.testing.assert_array_equal(np.isnan(ours), np.isnan(right))
    np.testing.assert_array_equal(np.isinf(ours), np.isinf(right))
