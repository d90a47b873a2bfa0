"""The common operators where runtimes go wrong: old opsets, extreme bounds and integers, nothing, and NaN."""

import itertools

import numpy as np
import pytest

from reference_cases import by_reference, check_cases, one_node
from samples import INTEGERS, REALS, exactly, sample

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

LOWEST, HIGHEST = -(2**63), 2**63 - 1


def slice_cases():
    x = np.arange(5)
    steps = [LOWEST, -2, -1, 2, HIGHEST]
    for start, end, step in itertools.product([-5, 3, HIGHEST], [LOWEST, -1, 0, HIGHEST - 1], steps):
        yield one_node("Slice", x, [start], [end], None, [step], expected=[x[start:end:step]])
    # Unlike NumPy, ONNX moves a start that lies before the first element onto it.
    yield one_node("Slice", x, [LOWEST], [LOWEST], [0], [-1], expected=[x[:1]])
    yield one_node("Slice", x[:0], [-1], [LOWEST], [0], [-1], expected=[x[:0]])


def opset_cases():
    x = np.arange(12, dtype=np.float32).reshape(1, 3, 4)
    yield one_node("Slice", x, opset=9, starts=[1], ends=[HIGHEST], axes=[2])
    yield one_node("Pad", x, opset=10, pads=[0, 1, -1, 0, 0, 2], value=1.5)
    yield one_node("Clip", x, opset=7, max=5.0)
    yield one_node("Split", x, opset=11, outputs=2, axis=-1, split=[1, 3])
    yield one_node("Split", x, opset=18, outputs=2, axis=1, num_outputs=2)
    yield one_node("Squeeze", x, opset=11, axes=[-3])
    yield one_node("Squeeze", x, opset=13)
    yield one_node("Unsqueeze", x, opset=11, axes=[-1, 0])
    yield one_node("Unsqueeze", x, 1, opset=13, expected=[x[:, None]])
    for op, first_with_input in [("ReduceSum", 13), ("ReduceMax", 18), ("ReduceL1", 18)]:
        yield one_node(op, x, opset=first_with_input - 1, axes=[1], keepdims=0)
        yield one_node(op, x, [1], opset=first_with_input)
        yield one_node(op, x, None, opset=first_with_input)
    yield one_node("ReduceSumSquare", x, noop_with_empty_axes=1, expected=[x * x])


def integer_cases():
    for dtype in INTEGERS:
        info = np.iinfo(dtype)
        a = np.array([info.min, info.max, info.max - 1, 7, -7 if info.min else 0], dtype)
        b = np.array([[3], [info.max], [-1 if info.min else 1], [-2 if info.min else 2]], dtype)
        rest = np.fmod(a, b)
        results = {"Add": a + b, "Sub": a - b, "Mul": a * b, "Div": (a - rest) // b, "Mod": a % b}
        results |= {"Max": np.maximum(a, b), "Less": a < b, "Equal": a == b}
        for op, result in results.items():
            yield one_node(op, a, b, expected=[result])
        yield one_node("Mod", a, b, fmod=1, expected=[rest])
        yield one_node("ReduceSum", a, keepdims=0, expected=[a.sum(dtype=dtype)])
        yield one_node("ArgMax", a[::-1], keepdims=0, expected=[np.int64(3)])
        yield one_node("Clip", a, None, a[2], expected=[np.minimum(a, a[2])])
        for op in ["Div", "Mod"]:
            yield one_node(op, a, dtype(0), expected="divided by zero")
    yield one_node("Pow", [3, -3], 39, expected=[np.array([3**39, -(3**39)])])
    yield one_node("Range", HIGHEST - 3, HIGHEST, 2, expected=[np.array([HIGHEST - 3, HIGHEST - 1])])


def empty_cases():
    x = sample((2, 0))
    totals = {
        "Sum": 0,
        "Prod": 1,
        "Max": -np.inf,
        "Min": np.inf,
        "L2": 0,
        "LogSumExp": -np.inf,
        "Mean": np.nan,
    }
    for op, total in totals.items():
        yield one_node(f"Reduce{op}", x, [1], expected=[np.full((2, 1), total, np.float32)])
    yield one_node("ReduceMax", x.astype(np.int32), keepdims=0, expected=[np.int32(-(2**31))])
    yield one_node("ReduceMin", x.astype(bool), keepdims=0, expected=[np.True_])
    yield one_node("Pad", x, [0, 1, 0, 1], np.float32(3), expected=[np.full((2, 2), 3, np.float32)])
    yield one_node("Concat", x, sample((2, 3)), x, axis=1)
    yield one_node("Split", sample(3), [0, 3, 0], outputs=3)
    yield one_node("Gather", sample((2, 3)), np.zeros(0, np.int64))
    yield one_node("Gather", x, [0], axis=1, expected="out of range")
    yield one_node("Tile", sample((2, 3)), [0, 2])
    yield one_node("Add", x, sample((3, 1, 1)))
    yield one_node("Expand", x, [3, 1, 1], expected=[sample((3, 2, 0))])


def nan_cases():
    for dtype in [np.float16, *REALS]:
        # A NaN at each position of a row, for the body and the tail of every vector loop.
        x = np.where(np.eye(37), np.nan, sample((37, 37))).astype(dtype)
        y = sample(37, dtype)
        for op in ["Max", "Min", "Less", "GreaterOrEqual", "Equal"]:
            yield one_node(op, x, y, expected=by_reference)
            yield one_node(op, y, x, expected=by_reference)
        yield one_node("Clip", x, dtype(-1), dtype(1), expected=[np.clip(x, -1, 1)])
        for axis, extreme in itertools.product([0, 1], ["Max", "Min"]):
            yield one_node(f"Reduce{extreme}", x, [axis], keepdims=0, expected=[np.full(37, np.nan, dtype)])
            yield one_node(f"Arg{extreme}", x, axis=axis, keepdims=0, expected=[np.arange(37)])


@pytest.mark.parametrize("cases", [slice_cases, opset_cases, integer_cases, empty_cases, nan_cases])
def test_operators_follow_their_definitions(tmp_path, cases):
    check_cases(tmp_path, exactly(cases()))
