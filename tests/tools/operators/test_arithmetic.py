"""Functions of numbers, bits, running totals, determinants and losses."""

import math

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper, parser

from reference_cases import Case, by_reference, check_cases, one_node
from samples import INTEGERS, REALS, UNSIGNED, below, exactly, sample, within

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

erf = np.vectorize(math.erf, otypes=[np.float64])
erfc = np.vectorize(math.erfc, otypes=[np.float64])

FUNCTIONS = [
    *(
        (op, {}, getattr(np, op.lower()))
        for op in ["Tan", "Sinh", "Cosh", "Tanh", "Exp", "Log", "Sin", "Cos", "Sqrt", "Abs", "Sign"]
    ),
    *((f"A{op}", {}, getattr(np, f"arc{op}")) for op in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]),
    ("Erf", {}, erf),
    ("Relu", {}, lambda x: np.maximum(x, 0)),
    ("Sigmoid", {}, lambda x: 1 / (1 + np.exp(-x))),
    ("Softplus", {}, lambda x: np.logaddexp(x, 0)),
    ("Softsign", {}, lambda x: x / (1 + abs(x))),
    ("Mish", {}, lambda x: x * np.tanh(np.logaddexp(x, 0))),
    ("Gelu", {}, lambda x: x * erfc(-x / 2**0.5) / 2),
    (
        "Gelu",
        {"approximate": "tanh"},
        lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    ),
    ("HardSwish", {}, lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    ("HardSigmoid", {"alpha": 0.25, "beta": 0.75}, lambda x: np.clip(x / 4 + 0.75, 0, 1)),
    ("Swish", {}, lambda x: x / (1 + np.exp(-x))),
    ("Swish", {"alpha": 1.5}, lambda x: x / (1 + np.exp(-1.5 * x))),
    ("LeakyRelu", {"alpha": 0.25}, lambda x: np.where(x < 0, x / 4, x)),
    ("Elu", {"alpha": 0.5}, lambda x: np.where(x < 0, np.expm1(x) / 2, x)),
    ("Celu", {"alpha": 2.0}, lambda x: np.maximum(x, 0) + np.minimum(2 * np.expm1(x / 2), 0)),
    ("Celu", {"alpha": -2.0}, lambda x: np.maximum(x, 0) + np.minimum(-2 * np.expm1(x / -2), 0)),
    ("Selu", {"alpha": 2.0, "gamma": 3.0}, lambda x: 3 * np.where(x < 0, 2 * np.expm1(x), x)),
    ("ThresholdedRelu", {}, lambda x: x * (x > 1)),
    ("Shrink", {"bias": 1.5}, lambda x: (x - 1.5 * np.sign(x)) * (abs(x) > 0.5)),
]


def function_cases():
    for dtype, rtol, atol in [(np.float16, 1e-3, 1e-6), (np.float32, 1e-5, 1e-6), (np.float64, 1e-12, 1e-14)]:
        x = np.append(sample(60), [0, 1, -1, 0.5, 1e-3, 30, -30, 200, -200]).astype(dtype)
        x[[0, 17, 59]] = np.nan
        for op, attributes, function in FUNCTIONS:
            expected = [function(x.astype(np.float64)).astype(dtype)]
            yield within(one_node(op, x, opset=24, expected=expected, **attributes), rtol, atol)
    # Every magnitude of float32, for the functions that have their own arithmetic there.
    sizes = np.append(np.geomspace(1e-45, 3e38, 4001), [0, np.inf])
    x = np.append(sizes, -sizes).astype(np.float32)
    for op, attributes, function in FUNCTIONS:
        if op in ["Log", "Elu", "Selu", "Celu", "Softplus", "Softsign", "Mish"]:
            expected = [function(x.astype(np.float64)).astype(np.float32)]
            yield within(one_node(op, x, expected=expected, **attributes), 1e-6, 1e-37)
    for op in ["Selu", "Celu", "Mish", "Shrink", "Atan"]:
        yield one_node(op, sample((3, 7001)))
        yield one_node(op, sample((2, 0)))
    huge = np.array([-1e300, 1e300, 1])
    limit = np.finfo(np.float32).max
    yield one_node("Clip", huge, opset=10, expected=[np.clip(huge, -limit, limit)])
    yield one_node("Clip", huge, opset=11, expected=[huge])
    for slope in [(), (19, 1, 1), (5,), (2, 19, 3, 5)]:
        x = sample((2, 19, 3, 5))
        x.flat[::7] = np.nan
        yield one_node("PRelu", x, sample(slope, seed=1), expected=by_reference)


def layer_cases():
    """Between two convolutions, where the feature map is channels-last."""
    shapes = {"x": (2, 3, 5, 7), "first": (19, 3, 3, 3), "second": (4, 19, 1, 1), "slope": (19, 1, 1)}
    arrays = {name: sample(shape, seed=1) / 4 for name, shape in shapes.items()}
    x = arrays.pop("x")
    layers = ["PRelu(a, slope)", "Swish(a)", "Swish<alpha = 2.0>(a)", "Mish(a)", "Selu(a)", "Hardmax(a)"]
    for layer in layers:
        model = parser.parse_model(f"""<ir_version: 10, opset_import: ["": 24]>
            layer (float[2,3,5,7] x) => (float[2,4,3,5] y) {{
                a = Conv(x, first)
                b = {layer}
                y = Conv(b, second)
            }}""")
        model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
        yield Case(model, {"x": x}, by_reference)


def integer_cases():
    for dtype in INTEGERS:
        a, b = sample((3, 1, 5), dtype), sample((4, 1), dtype, seed=1)
        for op, result in [("And", a & b), ("Or", a | b), ("Xor", a ^ b)]:
            yield one_node(f"Bitwise{op}", a, b, expected=[result])
        yield one_node("BitwiseNot", a, expected=[~a])
        yield one_node(
            "Shrink", a, bias=2.0, lambd=9.0, expected=[np.where(a > 9, a - 2, np.where(a < -9, a + 2, 0))]
        )
        yield one_node("Erf", np.array([0, 1, 100], dtype), opset=9, expected=[np.array([0, 0, 1], dtype)])
    for dtype in UNSIGNED:
        bits = np.iinfo(dtype).bits
        a, distances = sample(5, dtype), [0, 1, bits - 1, bits, 255]
        for direction, shift in [("LEFT", int.__lshift__), ("RIGHT", int.__rshift__)]:
            result = np.array([shift(int(x), n) % 2**bits for x, n in zip(a, distances, strict=True)], dtype)
            yield one_node("BitShift", a, np.array(distances, dtype), direction=direction, expected=[result])
    for source, target in [
        (np.float32, np.int32),
        (np.float64, np.uint64),
        (np.float16, np.int16),
        (np.int8, np.uint8),
    ]:
        x, to = sample((3, 5), source), helper.np_dtype_to_tensor_dtype(np.dtype(target))
        yield one_node("BitCast", x, opset=26, to=to, expected=[x.view(target)])
    for bits in [2, 4]:
        kinds = [getattr(TensorProto, f"{kind}{bits}") for kind in ["INT", "UINT"]]
        for source, target in [kinds, kinds[::-1]]:
            x, y = (np.arange(2**bits).astype(helper.tensor_dtype_to_np_dtype(to)) for to in [source, target])
            yield one_node("BitCast", x, opset=26, to=target, expected=[y])


def running_cases():
    for dtype in [*REALS, np.int32, np.uint64]:
        for op, total in [("CumSum", np.cumsum), ("CumProd", np.cumprod)]:
            x = sample((3, 4, 5), dtype)
            backwards = total(x[:, ::-1], 1, dtype)[:, ::-1]
            for case in [
                one_node(op, x, np.int32(-1), opset=26, expected=[total(x, -1, dtype)]),
                one_node(op, x, 1, opset=26, reverse=1, expected=[backwards]),
            ]:
                yield case if dtype in REALS else within(case, 0)
    yield one_node("CumProd", [2, 0, 3], 0, opset=26, exclusive=1, expected=[np.array([1, 2, 0])])


def determinant_cases():
    for shape in [(1, 1), (2, 3, 5, 5), (4000, 2, 2), (0, 3, 3), (2, 0, 0), (20, 20)]:
        for dtype in REALS:
            x = sample(shape, dtype)
            yield one_node("Det", x, expected=[np.linalg.det(x)])
    for x, result in [([[0, 1], [1, 0]], -1), ([[1, 2], [2, 4]], 0), ([[0, np.nan], [0, 1]], np.nan)]:
        yield one_node("Det", np.float32(x), expected=[np.float32(result)])
    yield one_node("Det", np.diag([1e200, 1e200, 1e-200, 1e-200]), expected=[np.float64(1)])


def loss_cases():
    for op, outputs in [("NegativeLogLikelihoodLoss", 1), ("SoftmaxCrossEntropyLoss", 2)]:
        for reduction in ["none", "sum", "mean"]:
            for shape, dtype, ignored in [((4001, 5), np.float32, 2), ((2, 5, 3, 7), np.float64, -100)]:
                labels = below(5, shape[:1] + shape[2:], dtype=np.int32 if ignored < 0 else np.int64)
                labels.flat[1] = ignored
                for weights in [None, abs(sample(5, dtype))]:
                    options = {"reduction": reduction, "ignore_index": ignored, "outputs": outputs}
                    yield one_node(
                        op, sample(shape, dtype), labels, weights, expected=by_reference, **options
                    )
        for reduction, result in [("sum", 0), ("mean", np.nan)]:
            yield one_node(
                op, sample((0, 3)), below(3, 0), reduction=reduction, expected=[np.float32(result)]
            )
        yield one_node(op, sample((2, 3)), [0, 3], expected="label 3 (element 1")
        yield one_node(op, sample((2, 3)), [0, -1], expected="label -1")
        yield one_node(op, sample((2, 3)), [0], expected="the labels have shape")
        yield one_node(op, sample((2, 3)), [0, 1], sample(2), expected="the weights are")
    yield one_node(
        "SoftmaxCrossEntropyLoss", np.float32([[1e30, 1e30]]), [1], expected=[np.float32(np.log(2))]
    )


def refused_cases():
    yield one_node("Det", sample((2, 3)), expected="square matrices")
    yield one_node("Det", sample((0, 3000, 3000)), expected="the limit is 2048")
    yield one_node("BitShift", np.uint8(1), np.uint8(1), direction="UP", expected="'LEFT' or 'RIGHT'")
    yield one_node("BitShift", 1, 1, direction="LEFT", expected="int64 inputs")
    yield one_node("BitwiseAnd", sample(1, np.float16), sample(1, np.float16), expected="must be integers")
    yield one_node("BitCast", sample(2), opset=26, to=TensorProto.INT64, expected="differ in width")
    yield one_node("BitCast", sample(2), opset=26, to=TensorProto.COMPLEX64, expected="element type 14")
    yield one_node("BitCast", [1, 2], opset=26, to=TensorProto.STRING, expected="cannot give strings")
    yield one_node("CumProd", sample(2), 1, opset=26, expected="axis 1 is out of range")


@pytest.mark.parametrize(
    "cases", [function_cases, layer_cases, running_cases, determinant_cases, loss_cases, refused_cases]
)
def test_operators_follow_their_definitions(tmp_path, cases):
    check_cases(tmp_path, cases())


def test_integers_are_exact(tmp_path):
    check_cases(tmp_path, exactly(integer_cases()))
