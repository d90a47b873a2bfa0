"""The operators that slide a window over an image, undo one, or sample between its pixels."""

import itertools

import numpy as np
import pytest

from reference_cases import Case, by_ort, by_reference, check_cases, one_node


@pytest.fixture
def normal():
    rng = np.random.default_rng(11)
    return lambda *shape: rng.normal(size=shape).astype(np.float32)


def in_types(op, *inputs, dtypes=(np.float32, np.float64), **options):
    """The float32 case, and the same in other types against its answer."""
    case = one_node(op, *inputs, **options)
    outputs = case.expected(case.model, case.inputs) if callable(case.expected) else case.expected

    def typed(arrays, dtype):
        return [a.astype(dtype) if a is not None and a.dtype == np.float32 else a for a in arrays]

    for dtype in dtypes:
        case = one_node(op, *typed(inputs, dtype), **options | {"expected": typed(outputs, dtype)})
        if dtype == np.float16:
            case.tolerance = {"rtol": 2e-2, "atol": 2e-2}
        yield case


def test_transposed_convolution(tmp_path, normal):
    cases = []
    for x, w, attributes in [
        ((2, 5, 7, 9), (5, 19, 4, 4), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ((2, 6, 35, 101), (6, 3, 4, 5), {"group": 2, "strides": [2, 2], "pads": [1, 3, 0, 1]}),
        ((1, 9, 205), (9, 1, 16), {"strides": [2], "pads": [7, 0]}),
        ((1, 8, 9, 2, 3), (8, 2, 3, 1, 2), {"strides": [1, 2, 3], "output_padding": [0, 1, 2]}),
        ((1, 33, 301), (33, 9, 16), {"strides": [8], "pads": [4, 4]}),
        ((1, 3, 3, 2), (3, 401, 2, 2), {"strides": [3, 4], "output_padding": [2, 1]}),
        (
            (2, 6, 5, 4),
            (6, 5, 3, 2),
            {"group": 2, "dilations": [2, 3], "strides": [2, 2], "pads": [3, 0, 1, 2]},
        ),
        ((1, 7, 5, 6), (7, 1, 4, 4), {"group": 7, "strides": [2, 2], "dilations": [1, 3]}),
        ((1, 4, 3, 4, 2), (4, 3, 2, 3, 2), {"strides": [2, 1, 3]}),
        ((1, 4, 5, 5), (4, 3, 3, 4), {"strides": [2, 3], "auto_pad": "SAME_UPPER", "dilations": [2, 1]}),
        ((1, 4, 5, 5), (4, 3, 3, 4), {"strides": [2, 3], "auto_pad": "SAME_LOWER"}),
        ((1, 4, 5, 5), (4, 3, 3, 3), {"strides": [2, 2], "auto_pad": "VALID"}),
        ((1, 4, 5, 5), (4, 3, 3, 3), {"strides": [2, 2], "output_shape": [8, 12]}),
    ]:
        bias = normal(w[1] * attributes.get("group", 1))
        cases += in_types("ConvTranspose", normal(*x), normal(*w), bias, constants=[1], **attributes)
        cases.append(one_node("ConvTranspose", normal(*x), normal(*w), opset=7, **attributes))
    one, bias = np.ones((1, 1, 2), np.float32), np.float32([3])
    same = {"strides": [3], "auto_pad": "SAME_UPPER"}
    cases += in_types("ConvTranspose", one, one, expected=[np.float32([[[1, 1, 0, 1, 1, 0]]])], **same)
    cases += in_types("ConvTranspose", one[:, :0], one[:0], bias, expected=[np.float32([[[3, 3, 3]]])])
    cases += in_types(
        "ConvTranspose", normal(1, 4, 0), normal(4, 2, 2), expected=[np.zeros((1, 2, 1), np.float32)]
    )
    cases += in_types("ConvTranspose", normal(1, 3, 5), normal(3, 4, 2), dtypes=[np.float16])
    check_cases(tmp_path, cases)


def test_windows_in_all_real_types(tmp_path, normal):
    cases = []
    x = normal(2, 6, 7, 9)
    for window in [
        {"strides": [2, 3], "pads": [1, 0, 1, 1]},
        {"strides": [2, 2], "auto_pad": "SAME_LOWER"},
        {"dilations": [2, 3]},
    ]:
        cases += in_types("Conv", x, normal(4, 3, 3, 2), normal(4), group=2, **window)
        for ceil_mode in (0, 1) if "pads" in window else (0,):
            pool = {"kernel_shape": [3, 2], "ceil_mode": ceil_mode, **window}
            cases += in_types("MaxPool", x, outputs=2, **pool)
            cases += in_types("AveragePool", x, **pool)
            cases += in_types("LpPool", x, p=2 + ceil_mode, **pool)
    cases += in_types("AveragePool", x, kernel_shape=[3, 3], pads=[1, 1, 1, 1], count_include_pad=1)
    for op in ("GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool"):
        cases += in_types(op, x, opset=7)
    cases += in_types("GlobalLpPool", x, p=1, dtypes=[np.float16, np.float32])
    cases += in_types("LRN", x, size=3, alpha=0.5, beta=0.6)

    def row(*values):
        return np.float32([[values]])

    # The window that would start in the padding is dropped, and the last may hang over the end.
    halves = {"kernel_shape": [2], "strides": [2], "ceil_mode": 1}
    cases += in_types("LpPool", row(3, 4, 5), expected=[row(5, 5)], **halves)
    cases += in_types("LpPool", row(3, 4), pads=[0, 1], expected=[row(5)], **halves)
    cases += in_types("LpPool", row(3e30, 4e30, 1, np.nan), expected=[row(5e30, np.nan)], **halves)
    cases += in_types("MaxPool", row(np.nan, 1, 2, np.nan, 3), expected=[row(np.nan, np.nan, 3)], **halves)
    cases += in_types("AveragePool", row(1, 3, 5), count_include_pad=1, expected=[row(2, 5)], **halves)
    spread = {"kernel_shape": [2], "strides": [2], "dilations": [2], "auto_pad": "SAME_LOWER"}
    cases += in_types("LpPool", row(3, 1, 4, 1, 3), expected=[row(1, 2**0.5, 1)], **spread)
    cases += in_types("GlobalLpPool", row(), expected=[row(0)])
    cases.append(one_node("MaxPool", np.float64([[[1, 1 + 1e-12]]]), kernel_shape=[2], outputs=2))
    check_cases(tmp_path, cases)


def test_undoing_windows(tmp_path, normal):
    cases = []
    for shape, image, block, attributes in [
        ((2, 12, 20), [5, 7], [2, 3], {}),
        ((1, 8, 9), [6, 7], [2, 2], {"strides": [2, 2], "pads": [1, 0, 1, 2], "dilations": [2, 3]}),
        ((1, 6, 3), [9], [2], {"strides": [3]}),
    ]:
        x = np.rint(normal(*shape) * 9)
        sizes = np.int64(image), np.int64(block)
        dtypes = [np.float32, np.float16, np.int16, np.int64]
        cases += in_types("Col2Im", x, *sizes, constants=[1, 2], dtypes=dtypes, **attributes)
    window = {"kernel_shape": [2, 3], "strides": [2, 3]}
    pool = one_node("MaxPool", normal(2, 3, 6, 9), outputs=2, **window)
    pooled = by_ort(pool.model, pool.inputs)
    cases += in_types("MaxUnpool", *pooled, opset=9, dtypes=[np.float32, np.float64, np.float16], **window)
    cases += in_types(
        "MaxUnpool", *pooled, np.int64([2, 3, 7, 10]), constants=[2], dtypes=[np.float32], **window
    )
    # After ceil_mode the window implies too large an output, and the indices count through the given one.
    values, indices, right = np.float32([[[5], [6]]]), np.int64([[[0], [1]]]), np.float32([[[5], [6]]])
    cases += in_types(
        "MaxUnpool", values, indices, np.int64([1, 2, 1]), kernel_shape=[2], constants=[2], expected=[right]
    )
    check_cases(tmp_path, cases)


def test_grids(tmp_path, normal):
    cases = []
    for mode, padding, align in itertools.product(
        ["linear", "nearest", "cubic"], ["zeros", "border", "reflection"], [0, 1]
    ):
        attributes = {"mode": mode, "padding_mode": padding, "align_corners": align}
        cases += in_types("GridSample", normal(2, 3, 4, 5), normal(2, 7, 3, 2) * 2, **attributes)
        if mode != "cubic":
            cases.append(one_node("GridSample", normal(1, 2, 3, 4, 2), normal(1, 2, 3, 5, 3), **attributes))
    x, grid = normal(1, 2, 4, 4), normal(1, 3, 3, 2)
    cases += [one_node("GridSample", x, grid, opset=16, mode=mode) for mode in ("bilinear", "bicubic")]
    cases += in_types("GridSample", x, grid, dtypes=[np.float16])
    line = np.float32([[[1, 2, 4]]])
    points = np.float32([-0.5, 0.5, np.nan, np.inf, -1e30]).reshape(1, 5, 1)
    for x, mode, padding, right in [
        (line, "nearest", "zeros", [1, 4, np.nan, 0, 0]),
        (line, "linear", "border", [1.5, 3, np.nan, 4, 1]),
        (line[..., :1], "linear", "reflection", [1, 1, np.nan, np.nan, 1]),
        (np.int16(line), "linear", "border", [1, 3, 0, 4, 1]),
        (np.int64(line) + 2**60, "nearest", "zeros", [2**60 + 1, 2**60 + 4, 0, 0, 0]),
        (line > 1, "nearest", "zeros", [0, 1, 0, 0, 0]),
    ]:
        attributes = {"mode": mode, "padding_mode": padding, "align_corners": 1}
        cases.append(one_node("GridSample", x, points, expected=[np.array([[right]], x.dtype)], **attributes))
    for align, size in itertools.product([0, 1], [[2, 3, 5, 4], [2, 1, 3, 2, 4]]):
        theta = normal(2, len(size) - 2, len(size) - 1)
        cases += in_types("AffineGrid", theta, np.int64(size), constants=[1], align_corners=align)
    theta, centre = np.float32([[[1, 2, 3], [4, 5, 6]]]), np.float32([[[[3, 6]]]])
    cases += in_types(
        "AffineGrid", theta, np.int64([1, 1, 1, 1]), constants=[1], align_corners=1, expected=[centre]
    )
    check_cases(tmp_path, cases)


def test_regions(tmp_path, normal):
    x = normal(2, 5, 9, 11)
    boxes = np.float32(
        [[0, 0, 20, 16], [3.3, 2.1, 9.7, 15.2], [-9, -7, 31, 40], [4, 4, 4.2, 4.1], [50, 50, 60, 60]]
    )
    images = np.int64([0, 1, 1, 0, 1])
    bins = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5}
    cases = []
    for opset, mode, samples in itertools.product([10, 16], ["avg", "max"], [0, 2]):
        cases += in_types(
            "RoiAlign", x, boxes, images, opset=opset, mode=mode, sampling_ratio=samples, **bins
        )
    cases += in_types(
        "RoiAlign", x, boxes, images, coordinate_transformation_mode="output_half_pixel", **bins
    )
    cases += in_types("RoiAlign", x, boxes[:0], images[:0], expected=[normal(0, 5, 1, 1)])
    cases += in_types("RoiAlign", x, boxes[:1] * np.nan, images[:1], expected=[normal(1, 5, 1, 1) * np.nan])
    regions = np.hstack([np.float32(images)[:, None], boxes])
    cases += in_types("MaxRoiPool", x, regions, pooled_shape=[3, 2], spatial_scale=0.5)
    spoiled, whole = np.float32([[[[1, np.nan, 2]]]]), np.float32([[0, 0, 0, 1e30, 0]])
    cases += in_types("MaxRoiPool", spoiled, whole, pooled_shape=[1, 1], expected=[spoiled[..., 1:2]])
    check_cases(tmp_path, cases)


def test_deformed_convolution(tmp_path, normal):
    x, w, bias = normal(2, 4, 9, 8), normal(6, 2, 3, 2), normal(6)
    attributes = {"group": 2, "offset_group": 2, "pads": [1, 1, 1, 1], "strides": [1, 2], "dilations": [1, 2]}
    offsets, mask = normal(2, 24, 9, 4) * 2, normal(2, 12, 9, 4)
    cases = [
        *in_types("DeformConv", x, w, offsets, bias, mask, constants=[1], **attributes),
        *in_types("DeformConv", x, w, offsets, None, mask, **attributes),
        *in_types("DeformConv", x, w, offsets, constants=[1], **attributes),
    ]
    # Moving each tap one step along the first axis is a convolution of the input without its first plane.
    x, w = normal(1, 2, 4, 3, 3), normal(3, 2, 2, 2, 2)
    offsets = np.zeros((1, 8, 3, 3, 2, 2), np.float32)
    offsets[:, :, 0] = 1
    plain = one_node("Conv", x[:, :, 1:], w, pads=[0, 0, 0, 1, 0, 0])
    cases += in_types(
        "DeformConv", x, w, offsets.reshape(1, 24, 3, 2, 2), expected=by_ort(plain.model, plain.inputs)
    )
    check_cases(tmp_path, cases)


def test_resizing_in_all_types(tmp_path, normal):
    cases = []
    x, sizes = normal(1, 2, 5, 4) * 70, np.int64([1, 2, 10, 2])
    for dtype, mode in itertools.product(
        [np.float64, np.uint8, np.int8, np.int32], ["nearest", "linear", "cubic"]
    ):
        typed = x.astype(np.int32).astype(dtype)
        cases.append(
            one_node("Resize", typed, None, None, sizes, mode=mode, constants=[3], expected=by_reference)
        )
    thirds = one_node(
        "Resize",
        np.float64([0, 1]),
        None,
        None,
        np.int64([4]),
        constants=[3],
        mode="linear",
        coordinate_transformation_mode="align_corners",
    )
    cases.append(Case(thirds.model, thirds.inputs, [np.arange(4) / 3], {"rtol": 1e-15, "atol": 0}))
    for mode in ("nearest", "linear"):
        cases += in_types("Upsample", x, opset=7, mode=mode, scales=[1.0, 1.0, 2.0, 1.5])
        cases.append(one_node("Upsample", x, np.float32([1, 1, 3, 2]), opset=9, mode=mode, constants=[1]))
    check_cases(tmp_path, cases)


def test_bad_image_operators_are_refused(tmp_path, normal):
    x, box, first = normal(1, 2, 3, 3), np.float32([[0, 0, 1, 1]]), np.int64([0])
    w, pair = normal(2, 2, 2, 2), np.int64([2, 2])
    check_cases(
        tmp_path,
        [
            one_node("ConvTranspose", x, normal(3, 2, 2, 2), expected="take 3 channels"),
            one_node("ConvTranspose", x, w, pads=[3, 3, 3, 3], expected="padding is more than"),
            one_node("ConvTranspose", x, w, normal(3), expected="must be [2]"),
            one_node("ConvTranspose", x, w, output_shape=[4], expected="needs 2 values"),
            one_node("ConvTranspose", x, w, strides=[2**31 - 1] * 2, expected="limit"),
            one_node("Col2Im", normal(1, 4, 5), pair + 1, pair, constants=[1, 2], expected="has 5 blocks"),
            one_node("Col2Im", normal(1, 5, 4), pair + 1, pair, constants=[1, 2], expected="no multiple"),
            one_node("MaxUnpool", x, np.full(x.shape, 32), kernel_shape=[2, 2], expected="index 32 is out"),
            one_node("MaxUnpool", x, first, kernel_shape=[2, 2], expected="the indices are"),
            one_node("LpPool", x, kernel_shape=[2, 2], p=0, expected="p is 0"),
            one_node("GridSample", x, normal(1, 2, 2, 3), expected="2 coordinates"),
            one_node("GridSample", x[:, :, :0], w[:1], expected="no pixel to sample"),
            one_node("GridSample", x, w[:1], mode="area", expected="'area' is not supported"),
            one_node("AffineGrid", w[0], np.int64([2, 1, 3, 3]), constants=[1], expected="must have [2,2,3]"),
            one_node("RoiAlign", x, box, first + 1, expected="region 0 is in image 1"),
            one_node("RoiAlign", x, box * 1e20, first, expected="larger than the image"),
            one_node("RoiAlign", x, box, first, sampling_ratio=2**40, expected="the limit is 256"),
            one_node("RoiAlign", x, box, pair, expected="batch_indices is"),
            one_node("MaxRoiPool", x, box, pooled_shape=[1, 1], expected="rows of 5"),
            one_node(
                "MaxRoiPool", x, np.float32([[-1, 0, 0, 1, 1]]), pooled_shape=[1, 1], expected="image -1"
            ),
            one_node("DeformConv", x, w, normal(1, 4, 2, 2), expected="must have [1,8,2,2]"),
            one_node("DeformConv", x, w, normal(1, 8, 2, 2), offset_group=3, expected="offset_group is 3"),
        ],
    )
