"""Each fusion fires on its pattern and not on a near miss, and keeps both the answer and where NaN goes."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from builders import parse_model, save_model
from programs import report, run, run_ort

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


WEIGHTS = {
    "w1": normal(8, 8, 1, 1),
    "w3": normal(8, 8, 3, 3),
    "depthwise": normal(8, 1, 3, 3),
    "gain": normal(8),
    "bias": normal(8),
    "mean": normal(8),
    "variance": np.abs(normal(8)) + 0.5,
    "per_channel": normal(8, 1, 1),
    "per_pixel": normal(6, 8),
    "whole": normal(1, 8, 6, 8),
    "matrix": normal(8, 8),
    "per_row": normal(6, 1),
    "mask": np.triu(np.full((6, 6), -np.inf, np.float32), 1),
    "blind": np.triu(np.full((6, 6), -np.inf, np.float32)),  # The first query sees no key.
    "flat": np.array([-1, 6, 8]),
    "odd": np.array([-1, 8, 6]),
    "same": np.array([2, 8, 6, 8]),
    **{f"by{groups}": np.array([2, groups, -1, 6, 8]) for groups in (2, 4, 8)},
    "turned": np.array([2, 8, 8, 6]),
} | {
    name: np.array(value, np.float32)
    for name, value in {
        "zero": 0,
        "half": 0.5,
        "one": 1,
        "two": 2,
        "three": 3,
        "six": 6,
        "sqrt2": 2**0.5,
        "nearly_sqrt2": 1.4143,
        "cubic": 0.044715,
        "sqrt_2_over_pi": (2 / np.pi) ** 0.5,
        "epsilon": 1e-5,
    }.items()
}

NORM = "BatchNormalization(c, gain, bias, mean, variance)"
PADDED = "Conv<pads=[1,1,1,1]>"
CENTRED = "m = ReduceMean<axes=[{0}]>(x) d = Sub(x, m) s = Pow(d, two) v = ReduceMean<axes=[{1}]>(s)"
LAYER_NORM = CENTRED + " e = Add(v, epsilon) r = Sqrt(e) n = Div(d, r)"
RAMP = "a = Add({0}, three) r = Clip(a, {1})"
GELU = "a = Div({0}, {1}) e = Erf(a) g = Add(e, one) h = Mul({0}, g) y = Mul(h, half)"
HEADS = "q = Sin(x) k = Cos(x) kt = Transpose<perm=[0,1,3,2]>(k)"
FLATTENED = (
    HEADS + " p = MatMul(q, kt) m = Add(p, mask) s = Shape(m) f = Flatten<axis={0}>(m) a = Softmax(f) "
    "w = Reshape(a, s) y = MatMul(w, x)"
)
SHUFFLE = "g = Reshape(c, {0}) t = Transpose<perm=[0,2,1,3,4]>(g) y = Reshape(t, {1})"
SDPA = (
    "q = Sin(x) k = Cos(x) f = Reshape(k, {0}) t = Transpose<perm=[0,2,1]>(f) kt = Reshape(t, turned) "
    "p = MatMul(q, kt) m = Add(p, blind) a = Softmax(m) n = IsNaN(a) w = Where(n, {1}, a) "
    "o = MatMul(w, x) y = Add(o, per_row)"
)

# The body of a model from x of [2,8,6,8] to y, and its steps other than changes of layout.
CASES = {
    "conv, norm, sum, relu": (f"c = {PADDED}(x, w3, bias) n = {NORM} s = Add(n, x) y = Relu(s)", "Conv"),
    "pointwise conv, scale, shift, clip": (
        "c = Conv(x, w1) m = Mul(per_channel, c) a = Add(m, per_channel) y = Clip(a, zero, three)",
        "Conv",
    ),
    "depthwise conv, norm, silu": (
        f"c = Conv<group=8>(x, depthwise) n = {NORM} s = Sigmoid(n) y = Mul(n, s)",
        "Conv",
    ),
    "two convs, sum": ("a = Conv(x, w1) b = Conv(x, w1, bias) s = Sum(a, b) y = LeakyRelu(s)", "Conv Conv"),
    "conv read twice": ("c = Conv(x, w1) r = Relu(c) y = Sub(r, c)", "Conv Relu Sub"),
    "conv added to itself": ("c = Conv(x, w1) y = Add(c, c)", "Conv Add"),
    "conv, addend per pixel": ("c = Conv(x, w1) y = Add(c, per_pixel)", "Conv Add"),
    "conv, addend per column": ("c = Conv(x, w1) y = Add(c, bias)", "Conv Add"),
    "conv, addend for one image": ("c = Conv(x, w1) y = Add(c, whole)", "Conv Add"),
    "conv, relu, norm": (f"a = Conv(x, w1) c = Relu(a) y = {NORM}", "Conv fused.ChannelAffine"),
    "norm, scale, relu": (
        f"c = Identity(x) n = {NORM} m = Mul(n, per_channel) y = Relu(m)",
        "fused.ChannelAffine",
    ),
    "product, bias, residual, tanh": (
        "p = MatMul(x, matrix) b = Add(bias, p) s = Add(b, x) y = Tanh(s)",
        "MatMul",
    ),
    "product, bias, gelu": ("p = MatMul(x, matrix) b = Add(p, bias) " + GELU.format("b", "sqrt2"), "MatMul"),
    "product, addend per row": ("p = MatMul(x, matrix) y = Add(p, per_row)", "MatMul Add"),
    "gemm, residual, relu": (
        "f = Flatten<axis=3>(x) g = Gemm<transB=1, alpha=0.5>(f, matrix, bias) s = Add(g, f) y = Relu(s)",
        "Gemm",
    ),
    "conv, hard swish": (
        "c = Conv(x, w1) " + RAMP.format("c", "zero, six") + " m = Mul(c, r) y = Div(m, six)",
        "Conv",
    ),
    "hard swish": (RAMP.format("x", "zero, six") + " d = Div(r, six) y = Mul(d, x)", "fused.Activation"),
    "hard swish with no top": (
        RAMP.format("x", "zero") + " m = Mul(x, r) y = Div(m, six)",
        "Add Clip Mul Div",
    ),
    "hard swish with no floor": (
        RAMP.format("x", ", six") + " m = Mul(x, r) y = Div(m, six)",
        "Add Clip Mul Div",
    ),
    "gelu": (GELU.format("x", "sqrt2"), "fused.Activation"),
    "gelu with another constant": (GELU.format("x", "nearly_sqrt2"), "Div Erf Add Mul Mul"),
    "tanh gelu": (
        "h = Mul(x, half) p = Pow(x, three) c = Mul(p, cubic) s = Add(x, c) a = Mul(sqrt_2_over_pi, s) "
        "t = Tanh(a) g = Add(one, t) y = Mul(h, g)",
        "fused.Activation",
    ),
    "tanh gelu of JAX": (
        "w = Mul(cubic, x) p = Mul(x, w) c = Mul(x, p) s = Add(x, c) a = Mul(sqrt_2_over_pi, s) "
        "t = Tanh(a) g = Add(one, t) h = Mul(half, g) y = Mul(x, h)",
        "fused.Activation",
    ),
    "tanh gelu with x factored out": (
        "h = Mul(x, half) l = Mul(x, sqrt_2_over_pi) w = Mul(x, cubic) p = Mul(w, x) s = Add(p, one) "
        "a = Mul(l, s) t = Tanh(a) g = Add(t, one) y = Mul(h, g)",
        "fused.Activation",
    ),
    "conv, floor, ceiling": ("c = Conv(x, w1) f = Max(half, c) y = Min(f, three)", "Conv fused.Activation"),
    "floor per channel": ("y = Max(x, per_channel)", "Max"),
    "two floors at once": ("y = Max(x, half, one)", "Max"),
    "layer norm": (LAYER_NORM.format(-1, 3) + " t = Mul(n, gain) y = Add(t, bias)", "fused.LayerNorm"),
    "layer norm on two axes": (LAYER_NORM.format("2,3", "2,3") + " y = Mul(n, per_pixel)", "fused.LayerNorm"),
    "layer norm, scale per row": (LAYER_NORM.format(3, 3) + " y = Mul(n, per_row)", "fused.LayerNorm Mul"),
    "norm on a middle axis": (
        LAYER_NORM.format(1, 1) + " y = Identity(n)",
        "ReduceMean Sub Pow ReduceMean Add Sqrt Div",
    ),
    "norm on differing axes": (
        LAYER_NORM.format(3, "2,3") + " y = Identity(n)",
        "ReduceMean Sub Pow ReduceMean Add Sqrt Div",
    ),
    "layer norm whose mean is read": (
        LAYER_NORM.format(3, 3) + " y = Sub(n, m)",
        "ReduceMean Sub Pow ReduceMean Add Sqrt Div Sub",
    ),
    "attention": (
        HEADS + " p = MatMul(q, kt) s = Div(p, three) m = Add(mask, s) a = Softmax<axis=-1>(m) "
        "o = MatMul(a, x) y = Transpose<perm=[0,2,1,3]>(o)",
        "Sin Cos fused.Attention",
    ),
    "attention with scaled and twice transposed operands": (
        "q = Transpose<perm=[0,2,1,3]>(x) qs = Mul(q, half) k = Transpose<perm=[0,2,1,3]>(x) "
        "kt = Transpose<perm=[0,1,3,2]>(k) ks = Mul(half, kt) v = Transpose<perm=[0,2,3,1]>(x) "
        "p = MatMul(qs, ks) a = Softmax(p) y = MatMul(a, v)",
        "fused.Attention",
    ),
    "attention whose opset was raised": (FLATTENED.format(3), "Sin Cos fused.Attention"),
    "softmax over flattened queries and keys": (
        FLATTENED.format(2),
        "Sin Cos Transpose MatMul Add Softmax MatMul",
    ),
    "attention as PyTorch exports it": (SDPA.format("flat", "zero"), "Sin Cos fused.Attention Add"),
    "attention whose keys are flattened otherwise": (
        SDPA.format("odd", "zero"),
        "Sin Cos Transpose fused.Attention Add",
    ),
    "attention whose NaN becomes a half": (
        SDPA.format("flat", "half"),
        "Sin Cos Transpose MatMul Add Softmax IsNaN Where MatMul Add",
    ),
    **{
        f"shuffle of {groups} groups, {layout}": (
            f"c = {first} " + SHUFFLE.format(f"by{groups}", "same"),
            f"{first.split('(')[0]} fused.ChannelShuffle",
        )
        for groups in (2, 4, 8)
        for layout, first in (("plain", "Sin(x)"), ("channels last", "Conv(x, w1)"))
    },
    "shuffle that ends in another shape": ("c = Sin(x) " + SHUFFLE.format("by2", "turned"), "Sin Transpose"),
    "softmax over the queries": (
        HEADS + " p = MatMul(q, kt) a = Softmax<axis=2>(p) y = MatMul(a, x)",
        "Sin Cos Transpose MatMul Softmax MatMul",
    ),
    "attention whose weights are read": (
        HEADS + " p = MatMul(q, kt) a = Softmax(p) o = MatMul(a, x) y = Concat<axis=3>(o, a)",
        "Sin Cos Transpose MatMul Softmax MatMul Concat",
    ),
}


@pytest.fixture(params=CASES)
def case(request, tmp_path):
    body, steps = CASES[request.param]
    graph = f"(float[2,8,6,8] x) => (float[] y) {{ {body} }}"
    return save_model(tmp_path / "model.onnx", graph, WEIGHTS), steps.split()


def test_steps(case):
    model, steps = case
    kernels = [step["kernel"] for step in report("inspect", model)["schedule"]]
    assert [kernel for kernel in kernels if kernel != "Relayout"] == steps


@pytest.mark.parametrize("options", [(), ("--no-fuse",)])
def test_matches_ort(case, options):
    model, _ = case
    inputs = {"x": np.random.default_rng(1).standard_normal((2, 8, 6, 8), np.float32)}
    (expected,) = run_ort(model, inputs)
    np.testing.assert_allclose(run(model, inputs, *options)[0], expected, atol=1e-5 * np.abs(expected).max())


def test_nan_reaches_the_output(case):
    """Checked against ONNX's reference, which fuses nothing."""
    model, _ = case
    x = np.random.default_rng(2).standard_normal((2, 8, 6, 8), np.float32)
    x[0, 0, 0, 0] = x[1, 7, 5, 7] = np.nan
    (expected,) = ReferenceEvaluator(onnx.load(model)).run(None, {"x": x})
    assert np.isnan(expected).any()
    np.testing.assert_array_equal(np.isnan(run(model, {"x": x})[0]), np.isnan(expected))


@pytest.mark.parametrize("size", [13, 27], ids=["small tiles", "large tiles"])
def test_what_is_not_finite_stays_in_its_windows_in_a_wide_convolution(tmp_path, size):
    graph = f"(float[1,16,{size},{size}] x) => (float[] y) {{ c = {PADDED}(x, w) y = Mul(c, half) }}"
    weights = {"w": normal(24, 16, 3, 3) / 30, "half": WEIGHTS["half"]}
    model, x = save_model(tmp_path / "model.onnx", graph, weights), normal(1, 16, size, size)
    x[0, 3, 0, 0], x[0, 15, 5, 7], x[0, 0, 12, 11] = np.nan, np.inf, -np.inf
    (expected,) = run_ort(model, {"x": x})
    assert (~np.isfinite(expected)).sum() < 24 * 28
    np.testing.assert_allclose(run(model, {"x": x})[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("scale", "steps"),
    [((), []), ((131,), []), ((37, 1), ["Cast", "Mul", "Add", "Add", "Relu"])],
    ids=["one scale", "for each column", "for each row"],
)
def test_an_integer_product_takes_what_follows_it_and_keeps_its_bits(tmp_path, scale, steps):
    graph = """(uint8[2,37,65] a, float[2,37,131] r) => (float[] y) {
        i = MatMulInteger(a, b, za, zb)  f = Cast<to=1>(i)  m = Mul(scale, f)  c = Add(m, bias)
        s = Add(r, c)  y = Relu(s) }"""
    b, a = RANDOM.integers(-128, 128, (65, 131), np.int8), RANDOM.integers(0, 256, (2, 37, 65), np.uint8)
    weights = {
        "b": b,
        "za": np.uint8(7),
        "zb": b[0],
        "scale": np.asarray(normal(*scale)),
        "bias": normal(131),
    }
    model, r = save_model(tmp_path / "model.onnx", graph, weights), normal(2, 37, 131) * 1e4
    assert [step["kernel"] for step in report("inspect", model)["schedule"]] == ["MatMulInteger", *steps]
    sums = ((a.astype(int) - 7) @ (b.astype(int) - b[0])).astype(np.float32)
    expected = np.maximum(sums * weights["scale"] + weights["bias"] + r, 0)
    np.testing.assert_array_equal(run(model, {"a": a, "r": r})[0], expected)


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("given_bias", ["", ", , , bias"], ids=["no bias of its own", "its own bias"])
def test_a_product_with_blocks_takes_what_follows_it_and_keeps_its_bits(tmp_path, level, given_bias):
    graph = f"""(float[2,37,64] a, float[2,37,131] r) => (float[] y) {{
        p = com.microsoft.MatMulNBits<K=64, N=131, block_size=32, accuracy_level={level}>(
            a, codes, scales{given_bias})
        s = Add(p, {"r" if given_bias else "bias"})  y = Relu(s) }}"""
    weights = {
        "codes": RANDOM.integers(0, 256, (131, 2, 16), np.uint8),
        "scales": normal(131, 2),
        "bias": normal(131),
    }
    model = parse_model(graph, weights)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, path := tmp_path / "model.onnx")
    assert [step["kernel"] for step in report("inspect", path)["schedule"]] == ["com.microsoft.MatMulNBits"]
    inputs = {"a": normal(2, 37, 64), "r": normal(2, 37, 131)}
    (fused,) = run(path, inputs)
    np.testing.assert_array_equal(fused, run(path, inputs, "--no-fuse")[0])
    np.testing.assert_allclose(fused, run_ort(path, inputs)[0], atol=1e-3)


@pytest.mark.parametrize(("root", "is_fused"), [(2**0.5, True), (1.415, False)])
def test_gelu_whose_constants_are_float16(tmp_path, root, is_fused):
    weights = {
        name: np.array(value, np.float16) for name, value in {"root": root, "one": 1, "half": 0.5}.items()
    }
    graph = f"(float16[300] x) => (float16[] y) {{ {GELU.format('x', 'root')} }}"
    model, x = save_model(tmp_path / "model.onnx", graph, weights), normal(300).astype(np.float16)
    assert (
        "fused.Activation" in [step["kernel"] for step in report("inspect", model)["schedule"]]
    ) == is_fused
    np.testing.assert_allclose(run(model, {"x": x})[0], run_ort(model, {"x": x})[0], rtol=1e-3, atol=1e-4)
