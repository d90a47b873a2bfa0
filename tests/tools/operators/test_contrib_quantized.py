"""The operators of com.microsoft that ONNX Runtime's static and dynamic quantisers write."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser
from onnxruntime import quantization

from contrib_cases import contrib_node, planned_steps
from reference_cases import Case, check_cases

BYTES = [np.uint8, np.int8]
FACTORS = [(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)]


class Draw:
    def __init__(self):
        self.rng = np.random.default_rng(5)

    def normal(self, *shape):
        return np.asarray(self.rng.standard_normal(shape), np.float32)

    def bytes(self, dtype, *shape):
        return np.asarray(self.rng.integers(0, 256, shape)).astype(dtype)

    def weights(self, dtype, *shape):
        """Of 7 bits, or ONNX Runtime's own sums saturate on processors without VNNI."""
        return np.asarray(self.rng.integers(0, 128, shape) - (64 if dtype == np.int8 else 0)).astype(dtype)

    def scale(self, *shape):
        """Round ones, which put many results near a tie."""
        return np.asarray(self.rng.integers(1, 20, shape) / 100, np.float32)

    def parameters(self, dtype):
        return self.scale(), self.bytes(dtype)

    def quantized(self, dtype, *shape):
        return self.bytes(dtype, *shape), *self.parameters(dtype)


@pytest.fixture
def draw():
    return Draw()


def every_byte(dtype):
    return np.arange(256).astype(dtype)


@pytest.mark.parametrize("op", ["QLinearAdd", "QLinearMul"])
def test_arithmetic(tmp_path, draw, op):
    cases = []
    for dtype in BYTES * 3:
        row, column = every_byte(dtype)[None], every_byte(dtype)[:, None]
        for a, b in [np.broadcast_arrays(row, column), (row, column), (column, row)]:
            inputs = a, *draw.parameters(dtype), b, *draw.parameters(dtype), *draw.parameters(dtype)
            cases.append(contrib_node(op, *inputs))
    shapes = [((), ()), ((2, 3, 4, 5), (3, 1, 1)), ((1,), (37,)), ((2, 1, 19), (3, 1)), ((0, 3), (3,))]
    for dtype, (a, b) in itertools.product(BYTES, shapes):
        inputs = *draw.quantized(dtype, *a), *draw.quantized(dtype, *b), *draw.parameters(dtype)
        cases.append(contrib_node(op, *inputs, constants=[1, 2, 3, 4, 5, 6, 7]))
    x, one = np.int8([-3, 100]), np.float32(1)
    expected = [np.int8([-6, 127] if op == "QLinearAdd" else [9, 127])]
    check_cases(tmp_path, [*cases, contrib_node(op, x, one, None, x, one, None, one, expected=expected)])


def test_operators_by_table(tmp_path, draw):
    cases = []
    for dtype, is_constant in itertools.product(BYTES, (False, True)):
        x, lowest = (every_byte(dtype).reshape(4, 8, 8), *draw.parameters(dtype)), dtype(np.iinfo(dtype).min)
        constants = [1, 2, 3, 4] * is_constant
        cases.append(contrib_node("QLinearSigmoid", *x, np.float32(1 / 256), lowest, constants=constants))
        for alpha in ({}, {"alpha": 0.3}):
            cases.append(
                contrib_node("QLinearLeakyRelu", *x, *draw.parameters(dtype), constants=constants, **alpha)
            )
        to = draw.parameters(dtype)
        for axis in (1, -2):
            parts = *x, draw.bytes(dtype, 4, 3, 8), *to, *draw.quantized(dtype, 4, 1, 8)
            constants = [0, 1, 3, 4, 6, 7, 9, 10] * is_constant
            cases.append(contrib_node("QLinearConcat", *to, *parts, axis=axis, constants=constants))
        for other in (draw.quantized(dtype, 8), (draw.bytes(dtype, 4, 8, 8), *to)):
            constants = [2, 3, 5, 6, 7, 8] * is_constant
            cases.append(
                contrib_node("QLinearWhere", draw.normal(8, 8) > 0, *x, *other, *to, constants=constants)
            )
    check_cases(tmp_path, cases)


def test_softmax(tmp_path, draw):
    cases = []
    for dtype, opset, axis in itertools.product(
        BYTES, (11, 13), ({}, {"axis": 0}, {"axis": 1}, {"axis": -1})
    ):
        to = np.float32(draw.rng.choice([1 / 256, 1 / 255, 0.003])), dtype(np.iinfo(dtype).min)
        cases.append(
            contrib_node("QLinearSoftmax", *draw.quantized(dtype, 6, 11, 9), *to, opset=opset, **axis)
        )
    # ONNX Runtime's product overflows for a line of one element.
    inputs = np.uint8([[3], [200]]), np.float32(1), np.uint8(0), np.float32(1 / 256), np.uint8(0)
    cases.append(contrib_node("QLinearSoftmax", *inputs, opset=13, expected=[np.uint8([[255], [255]])]))
    check_cases(tmp_path, cases)


WINDOWS = [
    ((9, 8), {"kernel_shape": [2, 2], "strides": [2, 2]}),
    ((9, 8), {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 0, 1, 1], "ceil_mode": 1}),
    ((9, 8), {"kernel_shape": [3, 2], "auto_pad": "SAME_LOWER"}),
    ((2, 3), {"kernel_shape": [2, 3]}),
    ((11,), {"kernel_shape": [4], "pads": [2, 1]}),
    ((4, 5, 3), {"kernel_shape": [2, 3, 2], "pads": [0, 1, 1, 1, 1, 0]}),
]


def test_pools(tmp_path, draw):
    cases = []
    for (size, window), dtype, last in itertools.product(WINDOWS, BYTES, (0, 1)):
        channels = 300 if size == (2, 3) else 5
        x = draw.quantized(dtype, *((2, *size, channels) if last else (2, channels, *size)))
        to = x[1], draw.bytes(dtype)
        for counts in (0, 1):
            options = {"channels_last": last, "count_include_pad": counts}
            cases.append(contrib_node("QLinearAveragePool", *x, *to, **window, **options))
        cases.append(contrib_node("QLinearGlobalAveragePool", *x, *to, channels_last=last))
        if last:
            cases.append(contrib_node("NhwcMaxPool", x[0], **window))
    cases.append(
        contrib_node("NhwcMaxPool", draw.bytes(np.int8, 1, 7, 7, 3), kernel_shape=[2, 2], dilations=[2, 3])
    )
    check_cases(tmp_path, cases)


def test_convolution_and_conversions(tmp_path, draw):
    cases = []
    for (a, b), last, groups in itertools.product(FACTORS, (0, 1), (1, 2, 6)):
        x = draw.quantized(a, *((2, 7, 5, 6) if last else (2, 6, 7, 5)))
        w = draw.weights(b, 6, 6 // groups, 3, 2), draw.scale(6) / 50, draw.weights(b)
        bias = draw.rng.integers(-999, 999, 6).astype(np.int32)
        window = {"group": groups, "pads": [1, 0, 1, 1], "strides": [2, 1], "channels_last": last}
        cases.append(contrib_node("QLinearConv", *x, *w, *draw.parameters(a), bias, constants=[3], **window))
    for dtype in (*BYTES, np.uint16, np.int16):
        for shape, axis in [((), {}), ((3,), {}), ((4,), {"axis": -1})]:
            by = draw.scale(*shape), draw.bytes(dtype, *shape)
            cases.append(contrib_node("QuantizeLinear", 9 * draw.normal(2, 3, 4), *by, **axis))
            cases.append(contrib_node("DequantizeLinear", draw.bytes(dtype, 2, 3, 4), *by, **axis))
    cases.append(contrib_node("DequantizeLinear", draw.bytes(np.int32, 5), draw.scale()))
    check_cases(tmp_path, cases)


def test_qgemm(tmp_path, draw):
    cases = []
    biases = itertools.cycle([(7,), None, (5, 1), (), (5, 7)])
    for (a, b), ta, tb, each, requantizes in itertools.product(FACTORS, *[(0, 1)] * 4):
        left = draw.quantized(a, *((9, 5) if ta else (5, 9)))
        right = (
            draw.weights(b, *((7, 9) if tb else (9, 7))),
            draw.scale(*[7] * each),
            draw.weights(b, *[7] * each),
        )
        shape = next(biases)
        c = None if shape is None else np.asarray(draw.rng.integers(-999, 999, shape), np.int32)
        to = (20 * draw.scale(), draw.bytes(a)) if requantizes else ()
        flags = {"transA": ta, "transB": tb, "alpha": 0.5, "constants": [3, 4, 5] * each}
        cases.append(contrib_node("QGemm", *left, *right, c, *to, **flags))
    check_cases(tmp_path, cases)


def test_dynamic_products(tmp_path, draw):
    cases = []
    shapes = [((2, 5, 19), (19, 7)), ((19,), (19, 7)), ((2, 5, 19), (2, 19, 7)), ((0, 19), (19, 7))]
    for (left, right), (a, b), each in itertools.product(shapes, FACTORS, (0, 1)):
        own = () if not each else (7,) if len(right) == 2 else (2, 1, 7)
        w, scale, zero = draw.weights(b, *right), draw.scale(*own) / 50, draw.weights(b, *own)
        x, x_scale, x_zero = draw.quantized(a, *left)
        bias, constants = draw.normal(7) if a == b else None, [1] * each
        cases.append(contrib_node("MatMulIntegerToFloat", x, w, x_scale, scale, x_zero, zero, bias))
        cases.append(
            contrib_node(
                "DynamicQuantizeMatMul", draw.normal(*left), w, scale, zero, bias, constants=constants
            )
        )
    x, w = draw.bytes(np.uint8, 5, 19), draw.weights(np.int8, 19, 7)
    for scales in [((1,), (1,)), ((7,), ()), ((5, 1), (7,))]:
        cases.append(contrib_node("MatMulIntegerToFloat", x, w, *(draw.scale(*shape) for shape in scales)))
    cases.append(contrib_node("DynamicQuantizeMatMul", np.zeros((2, 19), np.float32), w, draw.scale()))
    check_cases(tmp_path, cases)

    inputs = draw.normal(5, 19), w, draw.scale(7), np.zeros(7, np.int8), draw.normal(7)
    fused = contrib_node("DynamicQuantizeMatMul", *inputs, constants=[1, 2, 3, 4])
    assert len(planned_steps(tmp_path, fused.model)) == 3  # The quantisation, the scales and the product.


def lstm(draw, dtype, *, steps=4, batch=3, hidden=5, each=False, lengths=None, full=True, **options):
    ways = 2 if options.get("direction") == "bidirectional" else 1
    own = (ways, 4 * hidden) if each else (ways,)
    zero = np.full(own, 0 if dtype == np.int8 else 61, dtype)
    bias, state, peepholes = (ways, 8 * hidden), (ways, batch, hidden), (ways, 3 * hidden)
    bias, h, c, peepholes = (
        draw.normal(*shape) if full else None for shape in (bias, state, state, peepholes)
    )
    weights = (draw.weights(dtype, ways, depth, 4 * hidden) for depth in (6, hidden))
    inputs = draw.normal(steps, batch, 6), *weights, bias, lengths, h, c, peepholes
    scales = draw.scale(*own) / 20, zero, draw.scale(*own) / 20, zero
    return contrib_node("DynamicQuantizeLSTM", *inputs, *scales, hidden_size=hidden, outputs=3, **options)


def test_lstm(tmp_path, draw):
    cases = []
    for dtype, direction, each in itertools.product(BYTES, ("forward", "reverse", "bidirectional"), (0, 1)):
        options = {"direction": direction, "each": each, "constants": [1, 2] * each}
        cases.append(lstm(draw, dtype, full=dtype == np.int8, **options))
        cases.append(lstm(draw, dtype, steps=6, lengths=np.int32([1, 5, 3]), **options))
    without_y = lstm(draw, np.int8, steps=6, lengths=np.int32([1, 6, 3]))
    without_y.model.graph.node[0].output[0] = ""
    del without_y.model.graph.output[0]
    cases += [
        without_y,
        lstm(draw, np.int8, lengths=np.int32([0, 4, 2])),
        lstm(draw, np.int8, steps=2, batch=100),
        lstm(draw, np.uint8, steps=2, batch=1, hidden=70, constants=[1, 2]),
        lstm(draw, np.int8, clip=0.5, input_forget=1),
        lstm(draw, np.int8, activations=["HardSigmoid", "Relu", "Softsign"]),
        lstm(
            draw,
            np.int8,
            lengths=np.int32([1, 5, 3]),
            expected="sequence_lens holds 5, but there are 4 steps",
        ),
    ]
    check_cases(tmp_path, cases)


@pytest.mark.parametrize("kind", ["QUInt8", "QInt8"])
def test_a_residual_network_from_the_quantiser(tmp_path, draw, kind):
    model = parser.parse_model("""<ir_version: 10, opset_import: ["": 17]>
        g (float[2,3,12,12] x) => (float[2,10] y) {
            c = Conv<pads=[1,1,1,1]>(x, w)
            p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(c)
            d = Conv(p, v)
            a = Add(p, d)
            l = LeakyRelu<alpha=0.1>(a)
            e = GlobalAveragePool(l)
            s = Sigmoid(e)
            m = Mul(s, l)
            j = Concat<axis=1>(m, d)
            q = AveragePool<kernel_shape=[2,2]>(j)
            g = GlobalAveragePool(q)
            f = Flatten(g)
            z = Gemm<transB=1>(f, u, b)
            y = Softmax(z)
        }""")
    for name, shape in {"w": (8, 3, 3, 3), "v": (8, 8, 1, 1), "u": (10, 16), "b": (10,)}.items():
        model.graph.initializer.append(numpy_helper.from_array(0.3 * draw.normal(*shape), name))
    feeds = [{"x": draw.normal(2, 3, 12, 12)} for _ in range(3)]

    class Calibration(quantization.CalibrationDataReader):
        rest = iter(feeds)

        def get_next(self):
            return next(self.rest, None)

    plain, quantised = tmp_path / "plain.onnx", tmp_path / "quantised.onnx"
    onnx.save(model, plain)
    options = {"quant_format": quantization.QuantFormat.QOperator, "reduce_range": True, "per_channel": True}
    quantization.quantize_static(
        plain, quantised, Calibration(), activation_type=quantization.QuantType[kind], **options
    )
    model = onnx.load(quantised)
    assert {"QLinearAdd", "QLinearMul", "QLinearConcat", "QGemm"} <= {
        node.op_type for node in model.graph.node
    }
    assert planned_steps(tmp_path, model).count("Relayout") == 1

    # At its highest level, the optimiser makes the feature maps channels-last.
    session = onnxruntime.SessionOptions()
    session.log_severity_level = 3
    session.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(quantised, session)
    optimised = onnx.load(session.optimized_model_filepath)
    check_cases(tmp_path, [Case(model, feeds[0]), Case(optimised, feeds[0])])


def test_mistakes(tmp_path, draw):
    x, to = draw.quantized(np.uint8, 3, 3), draw.parameters(np.uint8)
    signed, three = draw.quantized(np.int8, 3, 3), draw.scale(3)
    wrong_scales = lstm(draw, np.int8, expected="W_scale has shape [3], and must have [1] or [1,20]")
    wrong_scales.model.graph.node[0].input[8] = "three"
    wrong_scales.model.graph.initializer.append(numpy_helper.from_array(three, "three"))
    check_cases(
        tmp_path,
        [
            contrib_node("QLinearAdd", *x, *signed, *to, expected="input 3 is int8, but input 0 is uint8"),
            contrib_node("QLinearAdd", *x, *x, expected="input 6 is omitted, but it is required"),
            contrib_node("QLinearMul", *x, x[0][:2], *to, *to, expected="do not broadcast"),
            contrib_node(
                "QLinearSigmoid", x[0], three, x[2], *to, expected="input 1 is [3], and must be a scalar"
            ),
            contrib_node("QLinearSigmoid", three, *to, *to, expected="must be int8 or uint8, not float32"),
            contrib_node("QLinearConcat", *to, *x, x[0], axis=0, expected="and 3 for each part"),
            contrib_node("QLinearSoftmax", *x, *to, opset=13, axis=2, expected="axis 2 is out of range"),
            contrib_node(
                "QLinearGlobalAveragePool", *x, *to, channels_last=1, expected="needs a spatial axis"
            ),
            contrib_node("NhwcMaxPool", x[0], kernel_shape=[1], expected="needs a spatial axis"),
            contrib_node("QGemm", *x, x[0], three[:2], x[2], expected="must be [3] or a scalar"),
            contrib_node("QGemm", *x, *x, None, None, x[2], expected="a zero point, but no scale"),
            contrib_node("DynamicQuantizeMatMul", three, x[0], three[:2], expected="does not broadcast"),
            contrib_node(
                "DynamicQuantizeMatMul", three, x[0], three, None, three[:2], expected="the 3 columns"
            ),
            wrong_scales,
        ],
    )
