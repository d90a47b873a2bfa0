"""The float32 operators that ONNX Runtime's optimiser writes, and ONNX's experimental ones."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser

from contrib_cases import contrib_node, planned_steps
from reference_cases import Case, check_cases, one_node

GEMM_ACTIVATIONS = """Celu Elu HardSigmoid LeakyRelu ParametricSoftplus Relu ScaledTanh Selu Sigmoid Softplus
    Softsign Tanh ThresholdedRelu"""
CONV_ACTIVATIONS = [
    {},
    *({"activation": name} for name in ("Relu", "Tanh", "Sigmoid", "HardSwish")),
    {"activation": "LeakyRelu", "activation_params": [0.2]},
    {"activation": "Clip", "activation_params": [-0.5, 1.5]},
    {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]},
]


@pytest.fixture
def normal():
    rng = np.random.default_rng(11)
    return lambda *shape: np.asarray(rng.standard_normal(shape), np.float32)


def test_gelu_family(tmp_path, normal):
    cases = [contrib_node(op, normal()) for op in ("Gelu", "QuickGelu")]
    for shape in [(37,), (2, 3, 20), (0, 4)]:
        x, bias = 3 * normal(*shape), normal(shape[-1])
        cases += [contrib_node(op, x) for op in ("Gelu", "FastGelu", "QuickGelu")]
        cases += [contrib_node(op, x, bias) for op in ("BiasGelu", "FastGelu")]
        cases += [contrib_node("QuickGelu", x, alpha=alpha) for alpha in (1.0, -0.5)]
    half = contrib_node("BiasGelu", normal(3, 8).astype(np.float16), normal(8).astype(np.float16))
    half.tolerance = {"rtol": 2e-3, "atol": 1e-4}
    check_cases(tmp_path, [*cases, half])


def test_fused_matmul(tmp_path, normal):
    def stored(matrices, turned, batch_inside):
        matrices = matrices.swapaxes(-1, -2) if turned else matrices
        return np.moveaxis(matrices, -2, 0) if batch_inside else matrices

    cases = []
    for ta, tb, ba, bb in itertools.product((0, 1), repeat=4):
        a, b = stored(normal(2, 3, 4, 5), ta, ba), stored(normal(2, 3, 5, 6), tb, bb)
        flags = {"transA": ta, "transB": tb, "transBatchA": ba, "transBatchB": bb}
        cases.append(contrib_node("FusedMatMul", a, b, alpha=0.25, **flags))
    pairs = [((2, 4, 5), (5, 6)), ((4, 5), (2, 5, 6)), ((5,), (5, 6)), ((2, 4, 5), (5,)), ((5,), (5,))]
    pairs += [((0, 4, 5), (5, 6)), ((4, 0), (0, 6)), ((3, 1, 4, 5), (2, 5, 6))]
    for (left, right), ta, tb in itertools.product(pairs, (0, 1), (0, 1)):
        a, b = (
            stored(normal(*left), ta and len(left) > 1, 0),
            stored(normal(*right), tb and len(right) > 1, 0),
        )
        cases.append(contrib_node("FusedMatMul", a, b, transA=ta, transB=tb, alpha=-2.0, constants=[1] * ta))
        if ta and len(left) > 1 and len(right) == 1:
            # Against a vector, ONNX Runtime reads A's bytes as if they were not transposed.
            cases[-1].expected = [-2 * a.swapaxes(-1, -2) @ b]
    cases.append(contrib_node("TransposeMatMul", normal(2, 5, 4), normal(2, 5, 6), transA=1))
    a, b = normal(2, 4, 5).astype(float), normal(2, 6, 5).astype(float)
    cases.append(contrib_node("FusedMatMul", a, b, transB=1, alpha=0.1))
    check_cases(tmp_path, cases)


def test_fused_gemm_and_conv(tmp_path, normal):
    cases = []
    values = {"activation_alpha": 0.4, "activation_beta": 0.7, "activation_gamma": 1.3}
    for n, name in enumerate(GEMM_ACTIVATIONS.split()):
        c = [normal(6), normal(4, 1), None][n % 3]
        flags = {"transB": 1, "alpha": 0.5, "beta": 2.0, "activation": name}
        cases.append(contrib_node("FusedGemm", normal(4, 5), normal(6, 5), c, **flags, **values))
    for n, activation in enumerate(CONV_ACTIVATIONS):
        x, w, bias = normal(2, 4, 7, 6), normal(6, 2, 3, 3), normal(6) if n % 2 else None
        window = {"group": 2, "pads": [1, 1, 1, 1], "strides": [2, 1], "constants": [1]}
        for z in (None, normal(2, 6, 4, 6)):
            cases.append(contrib_node("FusedConv", x, w, bias, z, **window, **activation))
    cases.append(
        contrib_node("FusedConv", normal(1, 3, 9), normal(2, 3, 2), activation="Relu", dilations=[2])
    )
    check_cases(tmp_path, cases)


def test_fused_layers_are_one_step(tmp_path, normal):
    x, w, z = normal(1, 4, 5, 5), normal(4, 4, 1, 1), normal(1, 4, 5, 5)
    for case, wanted in [
        (contrib_node("FusedConv", x, w, normal(4), z, activation="Relu", constants=[1, 2]), "Conv"),
        (contrib_node("FusedGemm", normal(4, 5), normal(5, 6), activation="Tanh"), "Gemm"),
        (contrib_node("FusedMatMul", x, normal(6, 5), transB=1, alpha=0.5, constants=[1]), "Gemm"),
    ]:
        assert [step for step in planned_steps(tmp_path, case.model) if step != "Relayout"] == [wanted]


def test_a_model_from_the_optimiser(tmp_path, normal):
    model = parser.parse_model("""<ir_version: 10, opset_import: ["": 17]>
        g (float[2,3,6,6] x) => (float[2,5] y) <float k = {1.702}> {
            c = Conv<pads=[1,1,1,1]>(x, w)
            r = LeakyRelu<alpha=0.1>(c)
            t = Transpose<perm=[0,1,3,2]>(r)
            p = MatMul(r, t)
            m = Mul(p, k)
            s = Sigmoid(m)
            q = Mul(p, s)
            f = Flatten(q)
            d = Gemm<transB=1>(f, v)
            y = Elu<alpha=0.5>(d)
        }""")
    for name, shape in {"w": (4, 3, 3, 3), "v": (5, 144)}.items():
        model.graph.initializer.append(numpy_helper.from_array(0.2 * normal(*shape), name))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    model = onnx.load(options.optimized_model_filepath)
    assert {"FusedConv", "FusedMatMul", "QuickGelu", "FusedGemm"} <= {
        node.op_type for node in model.graph.node
    }
    check_cases(tmp_path, [Case(model, {"x": normal(2, 3, 6, 6)})])


def test_plain_operators_of_the_domain(tmp_path, normal):
    x, grid = normal(2, 3, 4, 5), normal(2, 3, 3, 2)
    cases = [
        contrib_node("ExpandDims", x, np.int32(axis), constants=[1] * (axis > 0)) for axis in (-5, -1, 2)
    ]
    cases += [
        contrib_node("GatherND", x, np.array([[1, 2], [0, 1]], dtype)) for dtype in (np.int32, np.int64)
    ]
    cases += [contrib_node("Trilu", x), contrib_node("Trilu", x, np.int64(1), upper=0)]
    cases += [contrib_node("GridSample", x, grid, mode=mode) for mode in ("bilinear", "nearest", "bicubic")]
    for metric, dtype in itertools.product(("euclidean", "sqeuclidean"), (np.float32, np.float64)):
        cases.append(
            contrib_node("CDist", normal(4, 7).astype(dtype), normal(3, 7).astype(dtype), metric=metric)
        )
    check_cases(tmp_path, cases)


def test_experimental_operators(tmp_path, normal):
    def early(op, *inputs, **attributes):
        return one_node(op, *inputs, opset=8, **attributes)

    x = normal(2, 3, 5, 6)
    cases = [
        early("ImageScaler", x, scale=0.5, bias=[1.0, -2.0, 3.0]),
        early("ImageScaler", x, bias=[1.0, -2.0, 3.0]),
        early("Crop", x, border=[1, 2, 3, 1]),
        early("Crop", x, border=[2, 1, 0, 0], scale=[3, 2]),
        early("Crop", x, border=[3, 0, 3, 0]),
        early("Scale", x, scale=-1.5),
        early("Affine", x),
        early("Affine", x, alpha=2.0, beta=-1.0),
        early("ScaledTanh", x, alpha=1.5, beta=0.5),
        early("ParametricSoftplus", 40 * x, alpha=1.5, beta=-2.0),
        early("ThresholdedRelu", x),
        early("ThresholdedRelu", x, alpha=0.25),
        early("DynamicSlice", x, [1, -2], [9, 3]),
        early("DynamicSlice", x, np.int32([1]), np.int32([-1]), np.int32([3]), constants=[1, 2, 3]),
    ]
    for across, divides in itertools.product((0, 1), (0, 1)):
        cases.append(
            early("MeanVarianceNormalization", x, across_channels=across, normalize_variance=divides)
        )
    check_cases(tmp_path, cases)


def test_mistakes(tmp_path, normal):
    x, m, w = normal(1, 2, 4, 4), normal(3, 3), normal(2, 2, 1, 1)
    check_cases(
        tmp_path,
        [
            contrib_node("BiasGelu", m, normal(2), expected="the bias has shape [2], and must have [3]"),
            contrib_node("FastGelu", normal(), normal(1), expected="needs an axis for the bias"),
            contrib_node("FusedMatMul", m, m, transBatchA=1, expected="the same number of axes, 3 or more"),
            contrib_node("FusedMatMul", m, normal(3, 2), transB=1, expected="3 columns meet 2 rows"),
            contrib_node("FusedGemm", m, m, activation="Exp", expected="activation 'Exp' is not supported"),
            contrib_node(
                "FusedGemm", m, m, activation="Elu", expected="needs the attribute 'activation_alpha'"
            ),
            contrib_node("FusedConv", x, w, activation="Elu", expected="activation 'Elu' is not supported"),
            contrib_node("FusedConv", x, w, activation="Clip", expected="has 0 elements, but Clip takes 2"),
            contrib_node("FusedConv", x, w, None, m, expected="Z has shape [3,3], and must have [1,2,4,4]"),
            contrib_node("ExpandDims", m, np.int32(3), expected="axis 3 is out of range"),
            contrib_node("CDist", m, normal(3, 2), expected="B has shape [3,2], and must have [3,3]"),
            one_node("ImageScaler", x, opset=8, bias=[1.0], expected="the input has 2 channels"),
            one_node("ImageScaler", m, opset=8, expected="must have 4 axes"),
            one_node("Crop", x, opset=8, border=[1, 1], expected="must be left, top, right and bottom"),
            one_node("Crop", x, opset=8, border=[2**63 - 1] * 4, expected="too small for border"),
            one_node("Crop", x, opset=8, border=[1, 1, 0, 0], scale=[4, 1], expected="and scale [4,1]"),
        ],
    )
