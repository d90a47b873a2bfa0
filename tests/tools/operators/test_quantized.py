"""The quantised operators, the integers of under 8 bits, and models from ONNX Runtime's quantiser."""

import itertools

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper, parser
from onnxruntime import quantization

from programs import cuelight
from reference_cases import Case, by_ort, by_reference, check_cases, one_node

BYTES = [np.uint8, np.int8]
NARROW = [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2]
EXACT = {"rtol": 0, "atol": 0}


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def integers(rng, dtype, *shape):
    info = ml_dtypes.iinfo(dtype)
    return rng.integers(info.min, info.max, shape, endpoint=True).astype(dtype)


def scales(rng, *shape, dtype=np.float32):
    return rng.uniform(0.02, 0.1, shape).astype(dtype)


def number_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def check_exactly(folder, cases):
    check_cases(folder, [Case(case.model, case.inputs, case.expected, EXACT) for case in cases])


# The input's shape, the scale's, and the attributes.
GRANULARITIES = [
    ((3, 5, 37), (), {}),
    ((3, 5, 37), (5,), {}),
    ((3, 5, 37), (37,), {"axis": -1}),
    ((41, 523), (41,), {"axis": 0}),
    ((3, 5, 37), (3, 3, 37), {"block_size": 2}),
    ((41, 523), (41, 17), {"block_size": 32}),
    ((0, 5), (5,), {}),
]


def test_quantize_and_dequantize(tmp_path, rng):
    cases = []
    options = {"opset": 25, "expected": by_reference}
    for n, (dtype, (shape, each, attributes)) in enumerate(
        itertools.product([*BYTES, np.int16, np.uint16, *NARROW], GRANULARITIES)
    ):
        real = [np.float32, np.float16, np.float32, ml_dtypes.bfloat16, np.float32][n % 5]
        x = (rng.normal(size=shape) * (0.3 if dtype in NARROW else 6)).astype(real)
        scale = scales(rng, *each, dtype=real)
        zero = integers(rng, dtype, *each) if n % 3 else None
        typed = {"output_dtype": number_of(dtype)}
        cases.append(one_node("QuantizeLinear", x, scale, zero, **typed, **options, **attributes))
        q = integers(rng, dtype, *shape)
        cases.append(one_node("DequantizeLinear", q, scale, zero, **options, **attributes))
    x, scale = rng.normal(size=99).astype(np.float32) * 300, np.float32(0.07)
    coarse = np.int16(np.rint(np.float16(x) / np.float16(scale))) + np.int16(3)
    wide = integers(rng, np.int32, 4, 9)
    edges = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, 0.5, 1.5, 2.5, -0.5, -1.5] * 3, np.float32)
    cases += [
        one_node(
            "QuantizeLinear",
            x,
            scale,
            np.int16(3),
            precision=TensorProto.FLOAT16,
            opset=25,
            expected=[coarse],
        ),
        one_node("QuantizeLinear", wide >> 22, np.float32(3), opset=10, expected=by_reference),
        one_node("DequantizeLinear", wide, scales(rng, 9), opset=13),
        one_node(
            "DequantizeLinear",
            np.int8([1, -7]),
            scale,
            output_dtype=TensorProto.FLOAT16,
            opset=25,
            expected=[np.float16([0.07, -0.49])],
        ),
    ]
    for dtype in (np.int8, np.int16):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        right = np.array([3, high, low, high, low, 3, 5, 5, 3, 1] * 3, dtype)
        cases.append(one_node("QuantizeLinear", edges, np.float32(1), dtype(3), expected=[right]))
    check_exactly(tmp_path, cases)


def test_dynamic_quantization(tmp_path, rng):
    def case(x, **options):
        return one_node("DynamicQuantizeLinear", np.asarray(x, np.float32), outputs=3, **options)

    cases = [case(rng.normal(size=n) + shift) for n in (1, 7, 33, 20011) for shift in (0, 9, -9)]
    cases += [case(np.zeros(5)), case([], expected=[np.uint8([]), np.float32(1), np.uint8(0)])]
    for place in (0, 20, 40):
        x = np.where(np.arange(41) == place, np.nan, 1)
        cases.append(case(x, expected=[np.zeros(41, np.uint8), np.float32(np.nan), np.uint8(0)]))
    check_exactly(tmp_path, cases)


def requantized(sums, factors, zero):
    info = np.iinfo(zero.dtype)
    return np.clip(np.rint(sums.astype(np.float32) * factors) + zero, info.min, info.max).astype(zero.dtype)


def test_integer_matrix_products(tmp_path, rng):
    cases = []
    # The shapes of A, of B, and of their parameters.
    for n, (left, right, (a_shape, b_shape, a_each, b_each)) in enumerate(
        itertools.product(
            BYTES,
            BYTES,
            [
                ((1, 1), (1, 1), (), ()),
                ((131, 77), (77, 211), (), (211,)),
                ((2, 3, 7, 33), (33, 17), (), (1,)),
                ((2, 1, 5, 9), (3, 9, 19), (2, 1, 5, 1), (3, 1, 19)),
                ((53, 8), (8, 5), (53, 1), ()),
                ((9,), (2, 9, 4), (), ()),
                ((4, 9), (9,), (), ()),
                ((3, 0), (0, 5), (), ()),
                ((0, 4), (4, 5), (), ()),
            ],
        )
    ):
        a, b = integers(rng, left, *a_shape), integers(rng, right, *b_shape)
        a_zero, b_zero = integers(rng, left, *a_each), integers(rng, right, *b_each)
        sums = (a.astype(np.int32) - a_zero) @ (b.astype(np.int32) - b_zero)
        cases.append(
            one_node("MatMulInteger", a, b, a_zero, b_zero, constants=[1] * (n % 2), expected=[sums])
        )
        a_scale, b_scale, y_scale, y_zero = scales(rng, *a_each), scales(rng, *b_each), np.float32(4), left(9)
        y = requantized(sums, a_scale * b_scale / y_scale, y_zero)
        inputs = a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero
        cases.append(one_node("QLinearMatMul", *inputs, constants=[3] * (1 - n % 2), expected=[y]))
    # Pairs of these products saturate 16 bits, and their sum wraps around 32.
    a, b = np.full((2, 70001), 255, np.uint8), np.full((70001, 3), -128, np.int8)
    cases.append(one_node("MatMulInteger", a, b, expected=[a.astype(np.int32) @ b]))
    a, b, zero = integers(rng, np.int8, 3, 3), integers(rng, np.int8, 3, 3), np.int8([1, 2, 3])
    cases.append(one_node("MatMulInteger", a, b, zero, expected=[(a - np.int32(zero)[:, None]) @ b]))
    check_exactly(tmp_path, cases)


def test_integer_convolutions(tmp_path, rng):
    cases = []
    for n, (left, right, (x_shape, w_shape, attributes)) in enumerate(
        itertools.product(
            BYTES,
            BYTES,
            [
                ((2, 3, 17, 19), (21, 3, 3, 3), {"pads": [1, 2, 0, 1]}),
                ((1, 6, 9, 8), (4, 3, 2, 3), {"group": 2, "dilations": [2, 2], "pads": [3, 0, 1, 2]}),
                ((2, 19, 13, 11), (19, 1, 3, 3), {"group": 19, "pads": [1, 1, 1, 1]}),
                ((1, 5, 20), (7, 5, 4), {"strides": [3], "auto_pad": "SAME_LOWER"}),
                ((1, 2, 4, 5, 3), (3, 2, 2, 2, 2), {"auto_pad": "SAME_UPPER"}),
                ((1, 33, 7, 7), (130, 33, 1, 1), {}),
            ],
        )
    ):
        x, w = integers(rng, left, *x_shape), integers(rng, right, *w_shape)
        each = w_shape[:1] if n % 4 else ()
        x_zero, w_zero = integers(rng, left), integers(rng, right, *each)
        # These sums are exact in float32.
        centered = np.float32(x) - x_zero, (np.float32(w).T - w_zero).T.copy()
        plain = one_node("Conv", *centered, **attributes)
        sums = by_ort(plain.model, plain.inputs)[0].astype(np.int32)
        weights = n // 6 % 2
        cases.append(
            one_node(
                "ConvInteger", x, w, x_zero, w_zero, constants=[1] * weights, expected=[sums], **attributes
            )
        )
        x_scale, w_scale, y_scale, y_zero = scales(rng), scales(rng, *each), np.float32(2), right(5)
        bias = integers(rng, np.int32, w_shape[0]) >> 18
        by_channel = np.moveaxis(sums, 1, -1) + bias
        y = np.moveaxis(requantized(by_channel, x_scale * w_scale / y_scale, y_zero), -1, 1)
        inputs = x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias
        cases.append(
            one_node("QLinearConv", *inputs, constants=[3] * (1 - weights), expected=[y], **attributes)
        )
    x, w = np.zeros((1, 0, 3), np.uint8), np.zeros((2, 0, 2), np.int8)
    cases.append(one_node("ConvInteger", x, w, expected=[np.zeros((1, 2, 2), np.int32)]))
    check_exactly(tmp_path, cases)


def test_scales_follow_a_feature_map_that_is_channels_last(tmp_path, rng):
    cases = []
    for each, attributes in [((5,), "axis=1"), ((3,), "axis=2"), ((2, 3, 3, 4), "block_size=2")]:
        model = parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
            g (float[2,5,3,4] x, float{list(each)} s) => (float[2,5,3,4] y) {{
                p = MaxPool<kernel_shape=[1,1]>(x)
                q = QuantizeLinear<{attributes}>(p, s)
                y = DequantizeLinear<{attributes}>(q, s)
            }}""")
        cases.append(
            Case(model, {"x": rng.uniform(0, 4, (2, 5, 3, 4)).astype(np.float32), "s": scales(rng, *each)})
        )
    check_exactly(tmp_path, cases)


def test_narrow_integers_are_cast_and_moved(tmp_path, rng):
    cases = []
    options = {"opset": 25, "expected": by_reference}
    for dtype in NARROW:
        x = integers(rng, dtype, 3, 5)
        for other in (np.float32, np.float16, np.int64, np.uint8, np.bool_):
            cases.append(
                one_node("Cast", x, to=number_of(other), opset=25, expected=[np.int8(x).astype(other)])
            )
        cases += [
            one_node("Cast", np.arange(-20, 21), to=number_of(dtype), **options),
            one_node(
                "CastLike", np.float32([0.5, 0.6, 1.4]), x, opset=25, expected=[np.array([0, 1, 1], dtype)]
            ),
            one_node("Transpose", x, constants=[0], **options),
            one_node("Reshape", x, np.int64([15]), constants=[1], **options),
            one_node("Pad", x, np.int64([1, 0, 0, 2]), np.array(1, dtype), constants=[1], **options),
        ]
        cases += [one_node(op, x, x, expected="not supported") for op in ("Add", "Max", "Less", "MatMul")]
        cases += [one_node(op, x, expected="not supported") for op in ("Abs", "ReduceMax", "ArgMax", "Relu")]
    check_exactly(tmp_path, cases)


@pytest.mark.parametrize("storage", ["raw", "int32_data", "external"])
@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_weights_are_read_and_written_packed(tmp_path, rng, dtype, storage):
    values = integers(rng, dtype, 3, 7)
    model = one_node("Identity", values, constants=[0], opset=25).model
    if storage == "int32_data":
        model.graph.initializer[0].CopyFrom(helper.make_tensor("x0", number_of(dtype), values.shape, values))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=storage == "external", size_threshold=0)
    cuelight("run", tmp_path / "m.onnx", "-o", tmp_path, "--format", "pb")
    np.testing.assert_array_equal(
        numpy_helper.to_array(onnx.load_tensor(tmp_path / "output_0.pb")), values, strict=True
    )


def test_bad_quantisation_is_refused(tmp_path):
    x, q, one = np.ones((2, 3), np.float32), np.ones((2, 3), np.uint8), np.float32(1)
    short = one_node(
        "Identity", np.ones(9, ml_dtypes.int4), constants=[0], expected="packed bytes of int4[9]"
    )
    short.model.graph.initializer[0].raw_data = b"1234"
    image = np.ones((1, 2, 3), np.uint8)
    check_cases(
        tmp_path,
        [
            short,
            one_node("QuantizeLinear", x, x[0, :2], expected="must be [3]"),
            one_node("QuantizeLinear", x, x[0], axis=2, expected="axis 2 is out of range"),
            one_node("QuantizeLinear", x, x, block_size=2, expected="must be [2,2]"),
            one_node("QuantizeLinear", x, x, block_size=2**63 - 1, expected="must be [2,1]"),
            one_node("QuantizeLinear", x, x[0], q, expected="the zero point is [2,3]"),
            one_node("QuantizeLinear", x, one, np.int8(0), output_dtype=2, expected="zero point is int8"),
            one_node("QuantizeLinear", x, one, output_dtype=14, expected="not supported"),
            one_node("DequantizeLinear", x, one, expected="the input is float32"),
            one_node("DequantizeLinear", q, one, np.int8(0), expected="input 2 is int8"),
            one_node("MatMulInteger", q, q, expected="3 columns meet 2 rows"),
            one_node("MatMulInteger", x, q.T, expected="must be int8 or uint8"),
            one_node("MatMulInteger", q, q.T, q[0], expected="for each row"),
            one_node("MatMulInteger", q, q.T, None, q[0], expected="for each column"),
            one_node("ConvInteger", image, image, q[0], expected="must be a scalar"),
            one_node("ConvInteger", image, image, None, q[0], expected="must be [1] or a scalar"),
        ],
    )


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
def test_models_from_the_quantiser(tmp_path, rng, form, per_channel):
    model = parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (float[2,3,12,12] x) => (float[2,10] y) {
            c = Conv<pads=[1,1,1,1]>(x, w, b)
            r = Relu(c)
            p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
            d = Conv<group=8>(p, v)
            f = Flatten(d)
            y = MatMul(f, m)
        }""")
    for name, shape in {"w": (8, 3, 3, 3), "b": (8,), "v": (8, 1, 3, 3), "m": (128, 10)}.items():
        model.graph.initializer.append(
            numpy_helper.from_array(rng.normal(0, 0.2, shape).astype(np.float32), name)
        )
    feeds = [{"x": rng.normal(size=(2, 3, 12, 12)).astype(np.float32)} for _ in range(3)]

    class Calibration(quantization.CalibrationDataReader):
        rest = iter(feeds)

        def get_next(self):
            return next(self.rest, None)

    plain, quantised = tmp_path / "plain.onnx", tmp_path / "quantised.onnx"
    onnx.save(model, plain)
    # With weights of the full range, ONNX Runtime's own sums saturate on processors without VNNI.
    options = {"per_channel": per_channel, "reduce_range": True}
    if form == "dynamic":
        quantization.quantize_dynamic(plain, quantised, **options)
    else:
        options |= {
            "quant_format": quantization.QuantFormat[form],
            "activation_type": quantization.QuantType.QUInt8,
        }
        quantization.quantize_static(plain, quantised, Calibration(), **options)
    model = onnx.load(quantised)
    wanted = {"dynamic": "ConvInteger", "QDQ": "DequantizeLinear", "QOperator": "QLinearConv"}[form]
    assert wanted in {node.op_type for node in model.graph.node}
    check_cases(tmp_path, [Case(model, feeds[0])])
