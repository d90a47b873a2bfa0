"""Float nodes between DequantizeLinear and QuantizeLinear run on bytes, with the plain nodes' results."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import cuelight
from builders import parse_model, save_model
from programs import report

RANDOM = np.random.default_rng(0)
# Powers of two, so that the plain nodes are exact too, and every byte must agree.
SCALES = {"xs": 2**-3, "ys": 2**-2, "fine": 2**-8, "ws": 2**-7, "bs": 2**-10, "tiny": 2**-20}
BY_FILTER = 2.0 ** -RANDOM.integers(7, 10, 24)


def integers(dtype, *shape, most=None):
    limits = np.iinfo(dtype)
    return RANDOM.integers(-most if most else limits.min, most or limits.max + 1, shape).astype(dtype)


WEIGHTS = {name: np.float32(value) for name, value in SCALES.items()} | {
    "w": integers(np.int8, 24, 24, 3, 3, most=20),
    "w1": integers(np.int8, 24, 24, 1, 1),
    "grouped": integers(np.int8, 24, 3, 3, 3),
    "depthwise": integers(np.int8, 24, 1, 3, 3),
    "matrix": integers(np.uint8, 11, 24),
    "rows": integers(np.int8, 24, 11),
    "middle": np.uint8(131),
    "each": BY_FILTER.astype(np.float32),
    "beach": (BY_FILTER * SCALES["xs"]).astype(np.float32),
    "b": integers(np.int32, 24, most=3000),
    "huge": np.full(24, 2**31 - 128, np.int32),
    "real": (integers(np.int8, 24) / 16).astype(np.float32),
    "zero": np.float32(0),
    "six": np.float32(6),
    "far": np.float32(99),
    "twice": np.float32([1, 1, 2, 2]),
    "parts": np.int64([5, 19]),
    "flat": np.int64([-1, 11]),
}
FILTERS = "f = DequantizeLinear<axis=0>({}, each) c = DequantizeLinear<axis=0>(b, beach) "
CONV = FILTERS.format("w") + "r = Conv<pads=[1,1,1,1]>(d, f, c)"
ROWS = "t = Reshape(x, flat) m = DequantizeLinear(t, xs, z) "
MATRIX = "f = DequantizeLinear(matrix, ws, middle) "
LOOKUP = "cuelight.LookUpBytes"


def requantized(name, scale, zero="z"):
    by = f"{scale}, {zero}"
    return f" q{name} = QuantizeLinear({name}, {by}) d{name} = DequantizeLinear(q{name}, {by}) "


# From d, which is x dequantised, to r, which is then quantised; and the steps but for changes of layout.
CASES = {
    "conv": (CONV, "QLinearConv"),
    "strided": (FILTERS.format("w") + "r = Conv<strides=[2,3], dilations=[2,1]>(d, f, c)", "QLinearConv"),
    "pointwise": (FILTERS.format("w1") + "r = Conv(d, f)", "QLinearConv"),
    "groups": (FILTERS.format("grouped") + "r = Conv<group=8, pads=[0,1,2,1]>(d, f, c)", "QLinearConv"),
    "depthwise": (FILTERS.format("depthwise") + "r = Conv<group=24, pads=[1,1,1,1]>(d, f, c)", "QLinearConv"),
    "float bias": (FILTERS.format("depthwise") + "r = Conv<group=24>(d, f, real)", "QLinearConv"),
    "bias at another scale": (
        FILTERS.format("w") + "o = DequantizeLinear(b, bs) r = Conv(d, f, o)",
        "QLinearConv",
    ),
    "bias that would wrap": (
        FILTERS.format("w") + "o = DequantizeLinear<axis=0>(huge, beach) r = Conv(d, f, o)",
        "QLinearConv",
    ),
    "scales by input channel": (
        "f = DequantizeLinear<axis=1>(w1, each) r = Conv(d, f)",
        "DequantizeLinear Conv QuantizeLinear",
    ),
    "needless relu": (
        CONV.replace("r =", "p =") + " a = Relu(p)" + requantized("a", "ys", "lowest") + "r = Neg(da)",
        f"QLinearConv {LOOKUP}",
    ),
    "needed clip": (
        FILTERS.format("w1") + "p = Conv(d, f, c) r = Clip(p, zero, six)",
        "DequantizeLinear Conv QuantizeLinear",
    ),
    "residual": (
        CONV.replace("r =", "p =") + requantized("p", "ys") + "r = Add(dp, d)",
        "QLinearConv com.microsoft.QLinearAdd",
    ),
    "input read as floats too": (
        CONV.replace("r =", "p =") + requantized("p", "ys") + "r = Max(dp, d)",
        "DequantizeLinear QLinearConv DequantizeLinear Max QuantizeLinear",
    ),
    "matmul": (MATRIX + "r = MatMul(d, f)", "QLinearMatMul"),
    "matmul to floats": (MATRIX + "p = MatMul(d, f) r = Floor(p)", "MatMulInteger Floor QuantizeLinear"),
    "gemm": (ROWS + FILTERS.format("rows") + "r = Gemm<transB=1>(m, f, c)", "QLinearMatMul"),
    "gemm to floats": (
        ROWS + MATRIX + "p = Gemm(m, f, real) r = Floor(p)",
        "MatMulInteger Floor QuantizeLinear",
    ),
    "two activations": (
        "t = Transpose<perm=[0,1,3,2]>(d)"
        + requantized("t", "xs")
        + "p = MatMul(d, dt)"
        + requantized("p", "far")
        + "r = Abs(dp)",
        f"Transpose QLinearMatMul {LOOKUP}",
    ),
    "silu": ("s = Sigmoid(d)" + requantized("s", "fine", "lowest") + "r = Mul(d, ds)", LOOKUP),
    "gate": (
        "g = GlobalAveragePool(d)" + requantized("g", "ys") + "r = Mul(d, dg)",
        "cuelight.QLinearPool com.microsoft.QLinearMul",
    ),
    "sum at a far finer scale": (
        "t = Transpose<perm=[0,1,2,3]>(x) e = DequantizeLinear(t, tiny, z) p = Add(d, e)"
        + requantized("p", "tiny")
        + "r = Floor(dp)",
        "DequantizeLinear Transpose DequantizeLinear Add QuantizeLinear "
        "DequantizeLinear Floor QuantizeLinear",
    ),
    "dilated max": (
        "r = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(d)",
        "DequantizeLinear MaxPool QuantizeLinear",
    ),
    "mean": ("r = AveragePool<kernel_shape=[2,2]>(d)", "cuelight.QLinearPool"),
    "max": ("r = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(d)", f"MaxPool {LOOKUP}"),
    "resize": ("r = Resize(d, , twice)", f"Resize {LOOKUP}"),
    "split and join": (
        CONV.replace("r =", "p =")
        + requantized("p", "ys")
        + "u, v = Split<axis=1>(dp, parts)"
        + requantized("u", "xs")
        + requantized("v", "ys")
        + "r = Concat<axis=1>(dv, du)",
        f"QLinearConv Split {LOOKUP} {LOOKUP} Concat",
    ),
}


def model_of(case, dtype):
    name, lowest = np.dtype(dtype).name, np.iinfo(dtype).min
    graph = f"""({name}[2,24,9,11] x) => ({name}[] y) {{
        d = DequantizeLinear(x, xs, z) {CASES[case][0]} y = QuantizeLinear(r, ys, z) }}"""
    return graph, WEIGHTS | {"z": dtype(lowest + 122), "lowest": dtype(lowest)}


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("case", CASES)
def test_each_byte_and_each_observed_tensor_is_that_of_the_plain_nodes(case, dtype):
    model, feed = parse_model(*model_of(case, dtype), opset=19), {"x": integers(dtype, 2, 24, 9, 11)}
    wanted = ReferenceEvaluator(model).run(None, feed, intermediate=True)
    session = cuelight.InferenceSession(model.SerializeToString())
    with session.collect() as seen:
        (y,) = session.run(None, feed)
    np.testing.assert_array_equal(y, wanted["y"], strict=True)
    assert {"r", "y"} <= seen.result[0].keys()
    for name, tensor in seen.result[0].items():
        np.testing.assert_allclose(
            tensor, wanted[name], atol=1e-5 * np.abs(wanted[name].astype(float)).max(), err_msg=name
        )


@pytest.mark.parametrize("case", CASES)
def test_the_steps(case, tmp_path):
    model = save_model(tmp_path / "model.onnx", *model_of(case, np.int8), opset=19)
    kernels = [step["kernel"] for step in report("inspect", model)["schedule"]]
    assert [kernel for kernel in kernels if kernel != "Relayout"] == CASES[case][1].split()


def test_weights_stay_bytes_in_a_plan_that_also_runs_unfused(tmp_path):
    model, plan = (
        save_model(tmp_path / "model.onnx", *model_of("conv", np.int8), opset=19),
        tmp_path / "m.plan",
    )
    cuelight.compile(model, plan)
    assert report("inspect", plan)["weight_bytes"] < 1.2 * WEIGHTS["w"].size
    feed = {"x": integers(np.int8, 2, 24, 9, 11)}
    fused, plain = (cuelight.InferenceSession(plan, fuse=fuse).run(None, feed)[0] for fuse in (True, False))
    np.testing.assert_array_equal(fused, plain)


def test_workers_give_the_bits_of_one_process(tmp_path):
    # With scales that are no powers of two, a unit that a cut had taken apart would round otherwise.
    block = (
        "f{0} = DequantizeLinear<axis=0>(w, each) p{0} = Conv<pads=[1,1,1,1]>(dr{1}, f{0})"
        + requantized("p{0}", "xs")
        + "s{0} = Sigmoid(dp{0})"
        + requantized("s{0}", "fine", "lowest")
        + "m{0} = Mul(dp{0}, ds{0})"
        + requantized("m{0}", "xs")
        + "r{0} = Add(dm{0}, dr{1})"
        + requantized("r{0}", "xs")
    )
    blocks = "".join(block.format(index + 1, index) for index in range(6))
    graph = f"(int8[8,24,32,32] x) => (float[] dr6) {{ dr0 = DequantizeLinear(x, xs, z) {blocks} }}"
    weights = model_of("conv", np.int8)[1] | {"xs": np.float32(0.1), "each": WEIGHTS["each"] / np.float32(3)}
    model, feed = (
        save_model(tmp_path / "model.onnx", graph, weights, 19),
        {"x": integers(np.int8, 8, 24, 32, 32)},
    )
    split = cuelight.InferenceSession(model, local_workers=3)
    assert len(split.parts()) == 3
    np.testing.assert_array_equal(
        split.run(None, feed)[0], cuelight.InferenceSession(model).run(None, feed)[0]
    )
