"""Floats of 8 and 4 bits: every code, and every point at which rounding changes."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

from benchmarks.tensor_files import input_arguments
from builders import save_model
from programs import report
from reference_cases import by_ort, by_reference, check_cases, one_node

E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
E8M0, E2M1 = ml_dtypes.float8_e8m0fnu, ml_dtypes.float4_e2m1fn
EIGHT_BITS = [E4M3, ml_dtypes.float8_e4m3fnuz, E5M2, ml_dtypes.float8_e5m2fnuz]
ALL = [*EIGHT_BITS, E8M0, E2M1]


def number_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def every(dtype):
    return np.arange(16 if dtype == E2M1 else 256, dtype=np.uint8).view(dtype)


def rounding_points(dtype):
    """Each value, each tie, the floats beside those, and what is out of range."""
    values = np.unique(every(dtype).astype(np.float64))
    values = values[np.isfinite(values)]
    past = values[-1] + (values[-1] - values[-2]) / 2
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2, [past, -past]]).astype(np.float32)
    beside = [np.nextafter(points, np.float32(way)) for way in (np.inf, -np.inf)]
    return np.concatenate([points, *beside, np.float32([0, -0.0, 3e38, np.inf, -np.inf, np.nan])])


def exactly(op, *inputs, expected=by_reference, **attributes):
    case = one_node(op, *inputs, opset=24, expected=expected, **attributes)
    case.tolerance = {"rtol": 0, "atol": 0}
    return case


def test_casts_round_to_nearest_even(tmp_path):
    cases = [
        exactly("Cast", rounding_points(dtype), to=number_of(dtype), saturate=saturate)
        for dtype in [*EIGHT_BITS, E2M1]
        for saturate in (0, 1)
    ]
    for source in (np.int32, np.uint8, np.bool_, np.float16, np.float64, E5M2):
        values = np.arange(0, 250, 3).astype(np.float32).astype(source)
        expected = [values.astype(np.float32).astype(E4M3)]
        cases.append(exactly("CastLike", values, every(E4M3), expected=expected))
    check_cases(tmp_path, cases)


def test_e8m0_rounds_as_ort_does(tmp_path):
    cases = []
    for mode in ("up", "down", "nearest"):
        for saturate in (0, 1):
            points = rounding_points(E8M0)
            case = exactly(
                "Cast", points, to=number_of(E8M0), saturate=saturate, round_mode=mode, expected=by_ort
            )
            # ORT's Python package cannot return this type.
            case.model.graph.node[0].output[0] = "narrow"
            case.model.graph.node.append(helper.make_node("Cast", ["narrow"], ["y0"], to=TensorProto.FLOAT))
            cases.append(case)
    check_cases(tmp_path, cases)


def test_every_code_is_read(tmp_path):
    cases = []
    for dtype in ALL:
        codes, values = every(dtype), every(dtype).astype(np.float32)
        cases += [
            exactly("Cast", codes, to=TensorProto.FLOAT, expected=[values]),
            exactly("IsNaN", codes, expected=[np.isnan(values)]),
            exactly("IsInf", codes, detect_negative=0, expected=[values == np.inf]),
            exactly("Transpose", codes.reshape(2, -1), expected=[codes.reshape(2, -1).T]),
            exactly("Pad", codes, np.int64([1, 2]), mode="edge", expected=[np.pad(codes, (1, 2), "edge")]),
            exactly("Gather", codes, np.int64([9, 3, 1]), constants=[0], expected=[codes[[9, 3, 1]]]),
        ]
    check_cases(tmp_path, cases)


def test_quantising(tmp_path):
    random = np.random.default_rng(0)
    x = (random.normal(size=(5, 300)) * 10.0 ** random.integers(-3, 6, (5, 300))).astype(np.float32)
    cases = []
    for dtype in [*EIGHT_BITS, E2M1]:
        codes = random.choice(every(dtype), x.shape)
        for shape, along in [((), {}), ((5,), {"axis": 0}), ((300,), {}), ((5, 10), {"block_size": 30})]:
            scale, zero = random.uniform(0.5, 3, shape).astype(np.float32), np.zeros(shape, dtype)
            cases += [
                exactly("QuantizeLinear", x, scale, zero, **along),
                exactly("QuantizeLinear", x, scale, output_dtype=number_of(dtype), saturate=0, **along),
                exactly("DequantizeLinear", codes, scale, zero, **along),
            ]
    # The microscaling formats: a power of two for each block.
    scale = (2.0 ** random.integers(-4, 9, (5, 10))).astype(np.float32)
    wide, narrow = np.repeat(scale, 30, axis=1), scale.astype(E8M0)
    codes = (x / wide).astype(E2M1)
    values = codes.astype(np.float32) * wide
    cases += [
        exactly("QuantizeLinear", x, narrow, block_size=30, output_dtype=number_of(E2M1), expected=[codes]),
        exactly("DequantizeLinear", codes, narrow, block_size=30, output_dtype=1, expected=[values]),
    ]
    check_cases(tmp_path, cases)


def test_what_cannot_take_them_says_so(tmp_path):
    x, one = every(E4M3)[:4], np.float32(1)
    refused = "float8e4m3fn inputs are not supported"
    check_cases(
        tmp_path,
        [
            *(exactly(op, x, expected=refused) for op in ("Neg", "Sqrt", "ReduceSum", "Softmax", "NonZero")),
            *(exactly(op, x, x, expected=refused) for op in ("Add", "Less", "MatMul")),
            exactly("Cast", one, to=number_of(E8M0), round_mode="even", expected="'round_mode' must be"),
            exactly("DequantizeLinear", x, one, x[3], expected="the zero point of float8e4m3fn must be 0"),
            exactly("DequantizeLinear", x, every(E8M0)[127], expected="needs output_dtype"),
            exactly(
                "QuantizeLinear", one, one, output_dtype=number_of(E8M0), expected="cannot be float8e8m0"
            ),
        ],
    )


@pytest.mark.parametrize("dtype", [*EIGHT_BITS, E8M0])
def test_the_overflow_check_names_the_cast(tmp_path, dtype):
    graph = f"""(float[3] x) => (bool[3] y) {{
        narrow = Cast <to = {number_of(dtype)}, saturate = 0> (x)
        y = IsNaN (narrow)
    }}"""
    model = save_model(tmp_path / "model.onnx", graph, opset=24)

    def checked(value, status):
        inputs = input_arguments({"x": np.float32([1, 200, value])}, tmp_path)
        return report(
            "run", model, *inputs, "--check-overflow", "--dump-dir", tmp_path / "dump", status=status
        )

    checked(2, 0)
    assert "narrow" in str(checked(3e38, 3)["overflows"][0])
