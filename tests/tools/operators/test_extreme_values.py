"""Fusions and fast kernels keep the answers that lie near a large mean, or at the ends of float32's range."""

import numpy as np
import pytest

from builders import save_model
from programs import SIMULATED_GPU, report, run

RANDOM = np.random.default_rng(0)
EPSILON = float(np.float32(1e-5))
LOWEST = np.finfo(np.float32).min
ON_EACH_DEVICE = pytest.mark.parametrize("options", [(), (SIMULATED_GPU,)], ids=["cpu", "gpu"])


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def save(folder, body, inputs, weights=None):
    """`body` leads from the arrays in `inputs` to y. The weights take their type."""
    dtype = next(iter(inputs.values())).dtype
    kind = "float" if dtype == np.float32 else "double"
    ports = ", ".join(f"{kind}{list(values.shape)} {name}" for name, values in inputs.items())
    typed = {name: np.asarray(values, dtype) for name, values in (weights or {}).items()}
    return save_model(folder / "model.onnx", f"({ports}) => ({kind}[] y) {{ {body} }}", typed, opset=23)


def answer(folder, body, inputs, weights=None, options=()):
    return run(save(folder, body, inputs, weights), inputs, *options)[0]


def standardised(x, axes, epsilon=EPSILON):
    wide = x.astype(float)
    centred = wide - wide.mean(axes, keepdims=True)
    centred -= centred.mean(axes, keepdims=True)
    return centred / np.sqrt((centred**2).mean(axes, keepdims=True) + epsilon)


# The body for x of [2,4,6,50], and its answer.
NORMS = {
    "layer": ("y = LayerNormalization(x, row)", lambda x: standardised(x, 3)),
    "spelt out": (
        "last = Constant<value_ints=[3]>() m = ReduceMean(x, last) d = Sub(x, m) s = Mul(d, d) "
        "v = ReduceMean(s, last) e = Add(v, epsilon) r = Sqrt(e) y = Div(d, r)",
        lambda x: standardised(x, 3),
    ),
    "instance": ("y = InstanceNormalization(x, ones, zeros)", lambda x: standardised(x, (2, 3))),
    "group": (
        "y = GroupNormalization<num_groups=2>(x, ones, zeros)",
        lambda x: standardised(x.reshape(2, 2, -1), 2).reshape(x.shape),
    ),
    "rms": (
        "y = RMSNormalization(x, row)",
        lambda x: x / np.sqrt((x.astype(float) ** 2).mean(3, keepdims=True) + EPSILON),
    ),
    "mean and variance": ("y = MeanVarianceNormalization(x)", lambda x: standardised(x, (0, 2, 3), 1e-18)),
    "training batch": (
        "y, m, v = BatchNormalization<training_mode=1>(x, ones, zeros, zeros, ones)",
        lambda x: standardised(x, (0, 2, 3)),
    ),
}
NORM_WEIGHTS = {"row": np.ones(50), "ones": np.ones(4), "zeros": np.zeros(4), "epsilon": EPSILON}


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize(
    ("mean", "deviation", "dtype"),
    [
        (1234.567, 0, np.float32),
        (-1e6, 1, np.float32),
        (2e38, 1e37, np.float32),
        (0, 1e25, np.float32),
        (1e14 / 3, 0, np.float64),
    ],
)
def test_a_norm_keeps_its_digits(tmp_path, norm, mean, deviation, dtype):
    if norm == "spelt out" and dtype == np.float64:
        mean = 1234.567  # Only float32 is fused, and the plain nodes round their mean.
    body, right = NORMS[norm]
    x = (mean + deviation * normal(2, 4, 6, 50).astype(float)).astype(dtype)
    np.testing.assert_allclose(answer(tmp_path, body, {"x": x}, NORM_WEIGHTS), right(x), rtol=0, atol=3e-6)


def test_the_mean_of_a_constant_row_is_its_value(tmp_path):
    x = np.full((1, 100_003), 1234.567, np.float32)
    assert answer(tmp_path, "y = ReduceMean(x)", {"x": x}) == x[0, 0]


# Each gives c = x exactly.
COPIES = {
    "alone": "c = Identity(x)",
    "channels last": "c = MaxPool<kernel_shape=[1,1]>(x)",
    "conv": "c = Conv(x, eye4)",
    "transposed conv": "c = ConvTranspose(x, eye4)",
    "gemm": "c = Gemm(x, eye2)",
    "product": "c = MatMul(x, eye2)",
}
EYES = {"eye2": np.eye(8), "eye4": np.eye(8)[:, :, None, None]}


@ON_EACH_DEVICE
@pytest.mark.parametrize("before", COPIES)
@pytest.mark.parametrize(("centre", "deviation"), [(300, 1), (-1e6, 0.5), (1234.567, 0)])
def test_a_batch_norm_keeps_values_near_a_large_mean(tmp_path, before, centre, deviation, options):
    shape = (5, 8) if "eye2" in COPIES[before] else (2, 8, 3, 5)
    gain, bias, mean = normal(8), normal(8), centre + normal(8)
    variance = np.full(8, deviation**2, np.float32)
    weights = EYES | {"gain": gain, "bias": bias, "mean": mean, "variance": variance}
    x = np.moveaxis(mean + deviation * normal(shape[0], *shape[2:], 8), -1, 1).copy()
    body = COPIES[before] + " n = BatchNormalization(c, gain, bias, mean, variance) y = Relu(n)"
    right = (np.moveaxis(x, 1, -1).astype(float) - mean) / np.sqrt(variance + EPSILON) * gain + bias
    ours = answer(tmp_path, body, {"x": x}, weights, options)
    np.testing.assert_allclose(np.moveaxis(ours, 1, -1), np.maximum(right, 0), rtol=0, atol=2e-6)


def test_a_bias_that_the_mean_cancels_is_still_folded(tmp_path):
    x, w, mean = normal(1, 8, 4, 4), normal(8, 8, 1, 1), np.full(8, 1e6)
    body = "c = Conv(x, w, mean) y = BatchNormalization<epsilon=0.0>(c, ones, zeros, mean, ones)"
    model = save(tmp_path, body, {"x": x}, {"w": w, "mean": mean, "ones": np.ones(8), "zeros": np.zeros(8)})
    assert {step["kernel"] for step in report("inspect", model)["schedule"]} == {"Conv", "Relayout"}
    right = np.einsum("fc,nchw->nfhw", w[:, :, 0, 0], x, dtype=float)
    np.testing.assert_allclose(run(model, {"x": x})[0], right, atol=1e-5)


@ON_EACH_DEVICE
@pytest.mark.parametrize(
    ("size", "weight", "factors"),
    [
        (1e-30, 1e30, [1e10]),
        (1e-37, 3e37, [100]),
        (1e30, 1e-30, [1e-15]),
        (1e30, 1e3, [1e-22, 1e-22]),
        (1e-30, 1, [1e25, 1e25]),
    ],
    ids=["weights overflow", "large weights", "weights underflow", "scale underflows", "scale overflows"],
)
def test_a_scale_stays_out_of_weights_that_cannot_hold_it(tmp_path, size, weight, factors, options):
    x, w = normal(1, 8, 4, 4) * np.float32(size), normal(8, 8, 1, 1) * np.float32(weight)
    first, second = np.float32([*factors, 1][:2])
    body = "c = Conv(x, w) m = Mul(c, first) y = Mul(m, second)"
    ours = answer(tmp_path, body, {"x": x}, {"w": w, "first": first, "second": second}, options)
    right = np.einsum("fc,nchw->nfhw", w[:, :, 0, 0], x, dtype=float) * first * second
    np.testing.assert_allclose(ours, right, rtol=0, atol=1e-6 * np.abs(right).max())


def test_an_extreme_scale_is_seen_in_the_last_filter(tmp_path):
    x, w, scale = normal(1, 256, 2, 2) / np.float32(1e20), normal(64, 256, 1, 1), np.ones((64, 1, 1))
    w[-1] *= 1e20
    scale[-1] = 1e20
    ours = answer(tmp_path, "c = Conv(x, w) y = Mul(c, scale)", {"x": x}, {"w": w, "scale": scale})
    right = np.einsum("fc,nchw->nfhw", w[:, :, 0, 0], x, dtype=float) * scale
    np.testing.assert_allclose(ours[:, -1], right[:, -1], rtol=1e-3)


@pytest.mark.parametrize("after", ["Mul", "Add"])
@pytest.mark.parametrize("channels", [1, 16])
def test_an_edge_filter_gives_zero_on_flat_ground(tmp_path, after, channels):
    w = np.tile([[1, -3, 2], [3, -7, 4], [1, -3, 2]], (channels, 1, 1, 1))
    x = np.full((1, channels, 9, 9), 100_001, np.float32)
    body = f"c = Conv<group={channels}>(x, w) y = {after}(c, operand)"
    ours = answer(tmp_path, body, {"x": x}, {"w": w, "operand": 0.3})
    np.testing.assert_array_equal(ours, np.float32(0.3 if after == "Add" else 0))


@pytest.mark.parametrize(
    ("centre", "addend", "last", "operand"),
    [(1e6, -1e6, "Mul", 0.7), (0, 1.5 * 2**23, "Add", -1.5 * 2**23)],
    ids=["centre and scale", "round by adding"],
)
@pytest.mark.parametrize("head", ["Conv(x, eye4)", "BatchNormalization<epsilon=0.0>(x, one, nil, nil, one)"])
def test_nothing_is_folded_across_a_large_addend(tmp_path, head, centre, addend, last, operand):
    x = centre + 3 * normal(1, 8, 4, 4)
    weights = EYES | {"addend": addend, "operand": operand, "one": np.ones(8), "nil": np.zeros(8)}
    ours = answer(tmp_path, f"c = {head} a = Add(c, addend) y = {last}(a, operand)", {"x": x}, weights)
    np.testing.assert_array_equal(ours, {"Mul": np.multiply, "Add": np.add}[last](x + addend, operand))


@pytest.mark.parametrize(
    "body",
    [
        "p = Softmax(x)",
        "p = Exp(x)",
        "p = Sigmoid(x)",
        "p = Softplus(x)",
        "c = MatMul(x, eye) p = Sigmoid(c)",
    ],
)
def test_a_logarithm_finds_a_subnormal_result(tmp_path, body):
    x = np.float32([[0, -80, -88, -90, -95]])
    ours = answer(tmp_path, body + " y = Log(p)", {"x": x}, {"eye": np.eye(5)})
    np.testing.assert_allclose(ours[:, 1:], x[:, 1:], rtol=0, atol=1e-3)


# Both are softmax(q k' / 16 + mask) v.
ATTENTIONS = {
    "fused.Attention": "t = Transpose<perm=[0,1,3,2]>(k) a = Mul(q, quarter) b = Mul(t, quarter) "
    "p = MatMul(a, b) m = Add(p, mask) w = Softmax(m) y = MatMul(w, v)",
    "Attention": "y = Attention<scale=0.0625>(q, k, v, mask)",
}


@pytest.fixture(params=[(name, queries) for name in ATTENTIONS for queries in (1, 50)], ids=str)
def attend(request, tmp_path):
    """Takes one query, and gives its result. Few queries and many take different code."""
    kernel, queries = request.param

    def result(q, k, v, mask):
        arrays = {"q": np.tile(q, (1, 1, queries, 1)), "k": [[k]], "v": [[v]], "mask": [mask] * queries}
        inputs = {name: np.float32(values) for name, values in arrays.items()}
        model = save(tmp_path, ATTENTIONS[kernel], inputs, {"quarter": 0.25})
        assert [step["kernel"] for step in report("inspect", model)["schedule"]] == [kernel]
        rows = run(model, inputs)[0][0, 0]
        np.testing.assert_array_equal(rows, np.broadcast_to(rows[0], rows.shape))
        return rows[0]

    return result


def test_attention_keeps_subnormal_weights(attend):
    mask = np.array([0, -90, -95, -1e4, LOWEST, -np.inf])
    np.testing.assert_allclose(attend([0], np.ones((6, 1)), np.eye(6), mask), np.exp(mask), rtol=1e-3)


def test_attention_takes_the_largest_values(attend):
    v = np.array([[3e38, 1, 0], [1e38, 2, 0], [0, 0, 1e38]])
    ours = attend([0], np.ones((3, 1)), v, [0, 0, -90])
    np.testing.assert_allclose(ours, [2e38, 1.5, np.exp(-90) * 1e38 / 2], rtol=1e-5)


def test_attention_scales_before_its_products_overflow(attend):
    np.testing.assert_array_equal(attend([4e19], [[3e19], [4e19], [-4e19]], np.eye(3), [0, 0, 0]), [0, 1, 0])


def test_a_row_that_the_lowest_float_masks_weighs_all_keys_alike(attend):
    np.testing.assert_array_equal(attend([1], normal(4, 1), np.eye(4), [LOWEST] * 4), 0.25)
