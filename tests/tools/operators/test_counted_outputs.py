"""Operators whose outputs have sizes that depend on the data."""

import numpy as np
import pytest

from reference_cases import check_cases, one_node
from samples import ELEMENTS, below, exactly, sample


def masking_cases():
    for dtype in ELEMENTS:
        x = sample((3, 4, 5), dtype) * sample((3, 4, 5), np.bool_, seed=1)
        yield one_node("NonZero", x, expected=[np.array(np.nonzero(x))])
        for attributes in [{}, {"axis": 1}, {"axis": -1}]:
            mask = [False, True, True, False]
            yield one_node("Compress", x, mask, expected=[np.compress(mask, x, **attributes)], **attributes)
    for x in [
        np.float32([-0.0, np.nan, 1e-45]),
        np.zeros((2, 3)),
        np.zeros((2, 0)),
        sample((70, 999), np.bool_),
    ]:
        yield one_node("NonZero", x, expected=[np.array(np.nonzero(x))])
    yield one_node("NonZero", 5, expected=[np.zeros((0, 1), np.int64)])
    yield one_node("Compress", sample((2, 3)), [False] * 3, axis=0, expected=[sample((0, 3))])
    yield one_node("Compress", sample(2), [False, True, True], expected=[sample(2)[1:]])
    yield one_node("Compress", sample(2), [1, 0], expected="must be bool")


def unique_cases():
    for dtype in ELEMENTS:
        x = sample(40, dtype)[below(40, (30, 70))]
        values, firsts, inverse, counts = np.unique(x, True, True, True)
        yield one_node("Unique", x, outputs=4, expected=[values, firsts, inverse.ravel(), counts])
    for shape, attributes in [((5, 6), {}), ((700, 2, 2), {"axis": 0}), ((2, 9, 1), {"axis": -2})]:
        for is_sorted in [0, 1]:
            x = below(2, shape, low=-1, dtype=np.float32)
            yield one_node("Unique", x, outputs=4, sorted=is_sorted, **attributes)
    for x in [[2**62 + 1, 2**62], [np.nan, 0.0, -0.0, -np.inf, np.nan], np.zeros(0)]:
        yield one_node("Unique", x, expected=[np.unique(x)])
    yield one_node("Unique", sample(2), axis=1, expected="axis 1 is out of range")


def suppression_cases():
    op = "NonMaxSuppression"
    boxes, scores = abs(sample((2, 1500, 4))), sample((2, 3, 1500), seed=1)
    half = np.float32([0.5])
    for centered in [0, 1]:
        for limits in [(), ([7],), ([2**63 - 1], half), ([50], half, np.float32([3]))]:
            yield one_node(op, boxes, scores, *limits, center_point_box=centered)
    yield one_node(op, boxes, np.ones_like(scores), [20], half)
    yield one_node(op, boxes[:, :0], scores[..., :0], [5], expected=[np.zeros((0, 3), np.int64)])
    pair = np.float16([[[0, 0, 1, 1], [0, 0, 1, 1.125]]])
    yield one_node(op, pair, np.float16([[[1, 2]]]), [5], half, expected=[np.array([[0, 0, 1]])])
    yield one_node(op, boxes, scores[..., 1:], [5], expected="[batch,boxes,4]")
    yield one_node(op, boxes, scores, [5], np.float32([2]), expected="from 0 to 1")


@pytest.mark.parametrize("cases", [masking_cases, unique_cases, suppression_cases])
def test_operators_follow_their_definitions(tmp_path, cases):
    check_cases(tmp_path, exactly(cases()))
