"""Operators that pick, place and move elements. None of them rounds."""

import numpy as np
import pytest
from onnx import TensorProto

from reference_cases import by_reference, check_cases, one_node
from samples import ELEMENTS, NUMBERS, below, exactly, sample

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def top_k(x, k, axis=-1, largest=1):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    places = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(range(k), axis)
    expected = [np.take_along_axis(x, places, axis), places]
    return one_node("TopK", x, [k], outputs=2, axis=axis, largest=largest, expected=expected)


def ranking_cases():
    for largest in [0, 1]:
        for dtype in [*NUMBERS, np.float16]:
            yield top_k(sample((2, 301, 3), dtype), 5, 1, largest)
        ties = below(3, (2, 500), low=-2, dtype=np.float32) * np.sign(sample(500))
        holed = np.where(sample((3, 400)) > 1, np.nan, sample((3, 400), seed=1))
        for x in [sample((2, 50257)), np.arange(999.0), -np.arange(999.0), ties, holed]:
            for k in [0, 1, 150, x.shape[-1]]:
                yield top_k(x, k, largest=largest)
    yield top_k(sample((0, 4)), 2)
    yield one_node("TopK", sample((3, 9)), outputs=2, opset=9, k=4)
    yield one_node("TopK", sample(3), [4], outputs=2, expected="k is 4, but axis 0 has 3")
    yield one_node("TopK", sample(3), outputs=2, expected="k must be given")
    for opset in [7, 11, 13]:
        for attributes in [{}, {"axis": 0}, {"axis": 2}]:
            yield one_node("Hardmax", below(3, (3, 4, 5), dtype=np.float32), opset=opset, **attributes)
    yield one_node("Hardmax", [9, np.nan, np.nan], expected=[np.array([0.0, 1, 0])])


def scattered(data, where, updates, reduction):
    result = data.copy()
    if reduction == "none":
        result[where] = updates
    else:
        REDUCTIONS[reduction].at(result, where, updates)
    return [result]


def scatter_elements(shape, updates_shape, axis, dtype=np.float32, reduction="none"):
    data, updates = sample(shape, dtype), sample(updates_shape, dtype, seed=1)
    indices = below(shape[axis], updates_shape, low=-shape[axis], dtype=np.int32)
    where = list(np.indices(updates_shape))
    where[axis] = indices
    expected = scattered(data, tuple(where), updates, reduction)
    return one_node(
        "ScatterElements", data, indices, updates, axis=axis, reduction=reduction, expected=expected
    )


def scatter_nd(shape, count, depth, dtype=np.float32, reduction="none"):
    data, updates = sample(shape, dtype), sample((count, *shape[depth:]), dtype, seed=1)
    indices = np.stack([below(size, count, low=-size) for size in shape[:depth]], -1)
    expected = scattered(data, tuple(indices.T), updates, reduction)
    return one_node("ScatterND", data, indices, updates, reduction=reduction, expected=expected)


def scatter_cases():
    for dtype in ELEMENTS:
        # float16 totals are rounded once, where NumPy rounds after each update.
        for reduction in ["none", "max"] if dtype == np.float16 else ["none", *REDUCTIONS]:
            yield scatter_elements((3, 4, 5), (2, 7, 4), 1, dtype, reduction)
            yield scatter_nd((3, 4, 5), 9, 2, dtype, reduction)
    for reduction in ["none", "add"]:
        yield scatter_elements((301, 131), (500, 130), 0, reduction=reduction)
        yield scatter_elements((301, 131), (300, 200), -1, reduction=reduction)
        yield scatter_elements((4,), (0,), 0, reduction=reduction)
        for count, depth in [(0, 1), (20, 1), (50, 2), (999, 3)]:
            yield scatter_nd((7, 31, 203), count, depth, reduction=reduction)
    x = sample(3)
    yield one_node("Scatter", x, [2, 0], sample(2, seed=1), opset=9)
    yield one_node("ScatterND", x, below(1, (1, 0)), -x[None], expected=[-x])
    for reduction in ["max", "min"]:
        expected = [np.array([np.nan, np.nan])]
        yield one_node(
            "ScatterElements", [np.nan, 1], [0, 1], [1, np.nan], reduction=reduction, expected=expected
        )
    yield one_node("ScatterElements", x, [3], sample(1), expected="index 3 (element 0")
    yield one_node("ScatterND", x, [[-4]], sample(1), expected="index -4 (element 0")
    yield one_node("ScatterND", x, [[0]], sample(2), expected="the updates are float32[2]")
    yield one_node("ScatterND", x, 0, sample(()), expected="do not fit")
    yield one_node("ScatterND", x, [[0]], sample(1), reduction="mean", expected="'reduction' must be")


def cache_cases():
    for dtype, width in [(np.float16, 3), (np.float32, 1201)]:
        cache, update = sample((2, 3, 7, width), dtype), sample((2, 3, 4, width), dtype, seed=1)
        for mode, indices in [
            ("linear", None),
            ("linear", [3, 1]),
            ("circular", [5, 20]),
            ("circular", [-1, 0]),
        ]:
            result = cache.copy()
            for member, index in enumerate(indices or [0, 0]):
                result[member][:, (index + np.arange(4)) % 7] = update[member]
            yield one_node("TensorScatter", cache, update, indices, opset=24, mode=mode, expected=[result])
    cache = sample((1, 3, 2))
    yield one_node("TensorScatter", cache, sample((1, 0, 2)), opset=24, expected=[cache])
    for index in [-1, 2, 2**63 - 1]:
        yield one_node("TensorScatter", cache, sample((1, 2, 2)), [index], opset=24, expected="do not fit")
    yield one_node("TensorScatter", cache, sample((1, 4, 2)), opset=24, expected="does not fit")


def placing_cases():
    for dtype in ELEMENTS:
        values = np.array([0, 1], dtype)
        index_type = np.int8 if dtype == np.bool_ else dtype
        indices = below(5, (2, 3), dtype=index_type)
        yield one_node(
            "OneHot", indices, index_type(5), values, expected=[np.eye(5, dtype=dtype)[indices.astype(int)]]
        )
        yield one_node("EyeLike", sample((3, 4), dtype), k=-1, expected=[np.eye(3, 4, -1, dtype)])
    for axis in [0, 1, -1]:
        yield one_node("OneHot", below(9, (3, 5001), low=-9), [7], np.float32([2, 5]), axis=axis)
    yield one_node("OneHot", [-1, 1], 2, [0, 1], opset=9, expected=[np.array([[0, 0], [0, 1]])])
    yield one_node("OneHot", [np.nan, 1e30, 1.9], 2, [0, 1], expected=[np.array([[0, 0], [0, 0], [0, 1]])])
    yield one_node("OneHot", [0], np.nan, [0, 1], expected="a depth of nan")
    yield one_node("OneHot", [0], 2, [0], expected="two elements")
    for k in [0, 100, -(2**63), 2**63 - 1]:
        eye = np.eye(150, 201, np.clip(k, -999, 999), np.int32)
        yield one_node("EyeLike", sample((150, 201)), k=k, dtype=TensorProto.INT32, expected=[eye])
    yield one_node("EyeLike", sample(3), expected="two axes")


def moving_cases():
    for dtype in [np.uint8, np.float16, np.float32, np.int64]:
        for block in [1, 2, 3]:
            x = sample((2, 36, 6, 12), dtype)
            yield one_node("SpaceToDepth", x, blocksize=block, expected=by_reference)
            for mode in ["DCR", "CRD"]:
                yield one_node("DepthToSpace", x, blocksize=block, mode=mode, expected=by_reference)
        yield one_node("CenterCropPad", sample((5, 4, 7), dtype), [2, 7, 7], expected=by_reference)
        yield one_node("CenterCropPad", sample((5, 0, 7), dtype), [3, 2], axes=[-1, 1], expected=by_reference)
    for shape in [(4, 4), (4, 4, 1501)]:
        for time in [0, 1]:
            axes = {"time_axis": time, "batch_axis": 1 - time}
            yield one_node("ReverseSequence", sample(shape), [4, 1, 3, 2], **axes)
    yield one_node("DepthToSpace", sample((1, 8, 2, 3)), blocksize=2, opset=7)
    for op in ["DepthToSpace", "SpaceToDepth"]:
        for block in [0, 3, 2**32]:
            yield one_node(op, sample((1, 4, 2, 2)), blocksize=block, expected="has no blocks")
    yield one_node("ReverseSequence", sample((2, 1)), [0], expected=[sample((2, 1))])
    yield one_node("ReverseSequence", sample((2, 1)), [3], expected="from 0 to 2")
    yield one_node("ReverseSequence", sample((2, 1)), [1, 1], expected="sequence_lens is")
    yield one_node("CenterCropPad", sample(2), [-(2**63)], expected="must have a size")
    yield one_node("CenterCropPad", sample(2), [2**63 - 1], expected="cannot be padded")
    x = sample(5)
    for ratio, training in [(0, True), (0.5, False)]:
        yield one_node("Dropout", x, np.float32(ratio), training, outputs=2, expected=[x, np.ones(5, bool)])
    yield one_node("Dropout", x, np.float32(1), True, expected="the ratio is 1")


@pytest.mark.parametrize("cases", [ranking_cases, scatter_cases, cache_cases, placing_cases, moving_cases])
def test_operators_follow_their_definitions(tmp_path, cases):
    check_cases(tmp_path, exactly(cases()))
