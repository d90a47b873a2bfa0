"""Paths that only larger tensors reach, at sizes that end inside a vector, a batch of rows and a slice."""

from itertools import product

import numpy as np
import pytest

import cuelight
from benchmarks.operator_forms.form import code_of
from ort_comparison import mismatch
from reference_cases import by_ort, by_reference, one_node
from samples import INTEGERS, REALS, below, sample

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

F32, F64 = REALS
SPECIALS = [np.nan, np.inf, -np.inf, 0.0, -0.0]


def answer(case, threads=1):
    return cuelight.InferenceSession(case.model.SerializeToString(), threads=threads).run(None, case.inputs)


def with_specials(x, values=SPECIALS):
    x = x.copy()
    if x.dtype.kind == "f":
        x.flat[below(x.size, len(values))] = values
    return x


def broadcast_cases():
    shapes = [((6007, 3), (3,)), ((5003, 4), (5003, 1)), ((701, 1, 2), (1, 13, 2)), ((1, 2999), (7, 1))]
    shapes += [((9, 70, 30), (9, 1, 30)), ((17001,), ())]
    for (left, right), dtype in product(shapes, [F32, F64, np.uint8, np.int16, np.int32, np.int64]):
        a, b = with_specials(sample(left, dtype)), sample(right, dtype, 1)
        yield one_node("Sub", b, a, expected=[b - a])
        yield one_node("Max", a, b, a, expected=[np.maximum(a, b)])
        yield one_node("Less", a, b, expected=[a < b])
        yield one_node("Where", b > 0, a, b, expected=[np.where(b > 0, a, b)])
        yield one_node("Where", a > 0, b, a, expected=[np.where(a > 0, b, a)])
    for other in [(), (17001,)]:
        a, b = sample(17001, np.bool_), sample(other, np.bool_, 1)
        for op, wanted in {"And": b & a, "Or": b | a, "Xor": b ^ a, "Equal": b == a}.items():
            yield one_node(op, b, a, expected=[wanted])
    for dtype in (np.float16, F32, F64):
        x = with_specials(sample(17001, dtype))
        yield from (one_node(op, x, expected=[of(x)]) for op, of in [("IsNaN", np.isnan), ("Sign", np.sign)])
    for dtype in INTEGERS:
        a, b = sample(5001, dtype), sample(5001, dtype, 1) >> below(np.iinfo(dtype).bits, 5001, dtype=dtype)
        b[b == 0] = 1
        yield one_node("Div", a, b, expected=[(a - np.fmod(a, b)) // b])
    for dtype, exponent in product([F32, F64, np.int64], (2, 3)):
        x = below(50, 1001, -50, dtype)
        yield one_node("Pow", x, dtype(exponent), expected=[x**exponent])


def cast_cases():
    dtypes = [F32, F64, np.float16, np.int32, np.int64, np.uint8, np.bool_, np.int16, np.uint16, np.uint32]
    dtypes.append(np.int8)
    for source, target in product(dtypes, dtypes):
        x = (below(500 if source == np.int8 else 800, 1001) / 4).astype(source)
        yield one_node("Cast", x, to=code_of(target), expected=[x.astype(target)])
    for source, target in product(INTEGERS, [*INTEGERS, np.bool_, F64]):
        x = np.concatenate([sample(1001, source), np.array([2**7, 2**8, 2**16, 2**32]).astype(source)])
        yield one_node("Cast", x, to=code_of(target), expected=[x.astype(target)])
    for source, target in product(REALS, [np.int32, np.int64]):
        low, high = np.iinfo(target).min, np.iinfo(target).max
        x, y = [np.nan, np.inf, -np.inf, -float(low), low, -7.9], [0, high, low, high, low, -7]
        yield one_node(
            "Cast", np.array(x * 21, source), to=code_of(target), expected=[np.array(y * 21, target)]
        )
    x, y = F32([np.nan, -3, 3e9, 5e9] * 21), np.uint32([0, 0, 3e9, 2**32 - 1] * 21)
    yield one_node("Cast", x, to=code_of(np.uint32), expected=[y])
    yield one_node("Cast", F32([300, -129.5] * 41), to=code_of(np.int8), expected=[np.int8([44, 127] * 41)])
    # Just past a tie of float16, by less than float32 can hold.
    x = np.tile([1 + 2**-11 + 2**-40, -1 - 3 * 2**-11 + 2**-40, 65520 - 2**-20, 1e300, 2**-25 + 2**-70], 21)
    yield one_node("Cast", x, to=code_of(np.float16), expected=[x.astype(np.float16)])


def movement_cases():
    for dtype in (np.uint8, np.float16, F32, np.int64):
        x = sample((3001, 7, 3), dtype)
        yield one_node("Slice", x, [-1, 1], [-9, 6], [2, 1], [-1, 2], expected=[x[:, 1:6:2, ::-1]])
        yield one_node("Tile", x, [1, 1, 2], expected=[np.tile(x, 2)])
        parts = [x[..., :1], x, x[..., 1:]]
        yield one_node(
            "Concat", *(part.copy() for part in parts), axis=2, expected=[np.concatenate(parts, 2)]
        )
        yield one_node("Split", x, [1, 0, 6], axis=1, outputs=3, expected=np.split(x, [1, 1], 1))
        for mode, pads in product(["constant", "edge", "reflect", "wrap"], [(2, 9, 0), (0, 1, 2), (3, 0, 0)]):
            padded = np.pad(x, [(pad, pad) for pad in pads], mode)
            yield one_node("Pad", x, [*pads, *pads], mode=mode, expected=[padded])
        narrow = [(2, 1001, 9), (2, 5, 1001), (1, 1024, 49), (1, 1024, 1024), (5003, 3, 5)]
        narrow += [(2, 2, 1001), (2, 1001, 2), (2, 4, 1001), (2, 1001, 4)]
        for shape in [*narrow, (2, 37, 53), (2, 3, 1001), (2, 1001, 3), (1, 300, 290)]:
            x = sample(shape, dtype)
            yield one_node("Transpose", x, perm=[0, 2, 1], expected=[x.transpose(0, 2, 1)])
        for index in (np.int32, np.int64):
            places = below(290, x.shape, -290, index)
            yield one_node("GatherElements", x, places, axis=2, expected=[np.take_along_axis(x, places, 2)])


def search_cases():
    for dtype, shape, axis in product(
        [F32, F64, np.int32, np.int64, np.uint8],
        [(5, 37, 301), (3, 17001, 3), (7, 1, 49), (301, 1, 21)],
        range(3),
    ):
        x = with_specials(sample(shape, dtype))
        yield one_node("ReduceMax", x, [axis], expected=[x.max(axis, keepdims=True)])
        yield one_node("ReduceMin", x, [0, 2], expected=[x.min((0, 2), keepdims=True)])
        first = x.argmax(axis, keepdims=True)
        yield one_node("ArgMax", x, axis=axis, expected=[first])
        last = shape[axis] - 1 - np.flip(x, axis).argmin(axis, keepdims=True)
        yield one_node("ArgMin", x, axis=axis, select_last_index=1, expected=[last])
        yield one_node(
            "TopK", x, [1], axis=axis, outputs=2, expected=[np.take_along_axis(x, first, axis), first]
        )
        if dtype in REALS:
            ones = np.indices(shape)[axis] == first
            yield one_node("Hardmax", x, axis=axis, expected=[ones.astype(dtype)])
        # Ranks, among which NaN is the largest.
        ranks = np.unique(x, return_inverse=True)[1].reshape(shape)
        for k, largest in product([k for k in (1, 3, 16, 17) if k <= shape[axis]], (0, 1)):
            places = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(range(k), axis)
            wanted = [np.take_along_axis(x, places, axis), places]
            yield one_node("TopK", x, [k], axis=axis, largest=largest, outputs=2, expected=wanted)
    for x in (below(300, 5003), F32(below(3000, 5003)), below(5, (5003, 3))):
        values, firsts, groups, sizes = np.unique(x, True, True, True, axis=0)
        yield one_node("Unique", x, axis=0, outputs=4, expected=[values, firsts, groups.ravel(), sizes])
        order = firsts.argsort()
        wanted = [values[order], firsts[order], order.argsort()[groups.ravel()], sizes[order]]
        yield one_node("Unique", x, axis=0, sorted=0, outputs=4, expected=wanted)


def windows():
    for shape, size, stride, dilation in [
        ((2, 1, 45, 67), 9, 1, 1),
        ((1, 3, 31, 1500), 3, 2, 1),
        ((1, 40, 13, 130), 5, 1, 2),
        ((2, 2, 9001), 4, 3, 2),
        ((2, 1, 9001), 300, 70, 1),
        ((3, 1, 28, 29), 2, 2, 1),
        ((1, 5, 7, 9, 21), 3, 1, 1),
    ]:
        axes = len(shape) - 2
        sizes = {"kernel_shape": [size] * axes, "strides": [stride] * axes, "dilations": [dilation] * axes}
        yield sample(shape), sizes | {"pads": [size // 2] * axes + [1] * axes}


def max_pool_cases():
    for x, window in windows():
        yield one_node("MaxPool", x, **window)
        # A window's maximum is NaN just where that of a mask of the NaNs is 1.
        holes = with_specials(x, [np.nan] * 9)
        plain, mask = (one_node("MaxPool", F32(each), **window) for each in (x, np.isnan(holes)))
        maxima, has_nan = (by_ort(case.model, case.inputs)[0] for case in (plain, mask))
        yield one_node("MaxPool", holes, expected=[np.where(has_nan, np.nan, maxima)], **window)
    x = with_specials(sample((2, 3, 131, 133)), [np.nan])
    yield one_node("GlobalMaxPool", x, expected=[x.max((2, 3), keepdims=True)])


def product_cases():
    shapes = [((199, 131), (131, 71)), ((2, 300), (300, 531)), ((3, 7, 5), (3, 5, 3)), ((200, 259), (259,))]
    shapes += [((9, 4, depth), (9, depth, 3)) for depth in range(1, 6)]
    for (left, right), dtype in product(shapes, [F64, np.int32, np.int64]):
        a, b = (
            below(99, shape, -99, F64) if dtype == F64 else sample(shape, dtype) for shape in (left, right)
        )
        yield one_node("MatMul", a, b, expected=[a @ b])
        if b.ndim == 2:
            c = b[0].copy()
            options = {"transA": 1, "transB": 1, "alpha": 2.0, "beta": 3.0}
            yield one_node("Gemm", a.T.copy(), b.T.copy(), c, expected=[2 * (a @ b) + 3 * c], **options)
    for dtype, equation in product([F64, np.int32], ["bid,bjd->bji", "bid,bjd->ij", "bid,bjd->ijb"]):
        a, b = below(9, (3, 37, 21), -9, dtype), below(9, (3, 19, 21), -9, dtype)
        yield one_node("Einsum", a, b, equation=equation, expected=[np.einsum(equation, a, b)])


def sum_cases():
    for dtype, shape, axis in product(REALS, [(5, 37, 601), (3, 17001, 3)], range(3)):
        x = with_specials(sample(shape, dtype))
        wide = x.astype(F64)
        yield one_node("ReduceSum", x, [axis], expected=[dtype(wide.sum(axis, keepdims=True))])
        logarithms = np.logaddexp.reduce(wide, axis, keepdims=True)
        yield one_node("ReduceLogSumExp", x, [axis], expected=[dtype(logarithms)])
        yield one_node("CumSum", x, axis, expected=[dtype(wide.cumsum(axis))])
        yield one_node("CumSum", below(9, shape), axis, reverse=1, exclusive=1)
    for (x, window), counts in product(windows(), (0, 1)):
        yield one_node("AveragePool", x, count_include_pad=counts, ceil_mode=1 - counts, **window)
    yield one_node("GlobalAveragePool", sample((2, 3, 131, 133)))
    yield one_node(
        "Col2Im",
        sample((2, 18, 19 * 20)),
        [37, 41],
        [3, 3],
        strides=[2, 2],
        dilations=[1, 2],
        pads=[1, 1, 1, 1],
    )
    yield one_node("AffineGrid", sample((2, 2, 3)), [2, 1, 19, 301])
    yield one_node("Softmax", sample((3, 601), F64))
    yield from (one_node(op, sample((5003, 3))) for op in ("Softmax", "LogSoftmax"))
    for channels in (2, 3, 7):
        x, w = sample((2, channels, 9, 151)), sample((channels, 1, 3, 5))
        yield one_node("Conv", x, w, group=channels, pads=[1, 3, 1, 2], dilations=[1, 2], constants=[1])
    for filters, constants in product((2, 3, 4), ([], [1, 2])):
        x, w, bias = sample((2, 19, 9, 31)), sample((19 * filters, 1, 3, 2)), sample(19 * filters)
        yield one_node("Conv", x, w, bias, group=19, pads=[1, 0, 1, 2], strides=[2, 1], constants=constants)
    yield one_node("Gemm", sample((301, 30)), sample((1, 30)), sample(1), transB=1, constants=[1, 2])
    yield from (one_node(op, sample((2, 5003, 3)), axis=1) for op in ("Softmax", "LogSoftmax"))
    yield one_node("Conv", sample((2, 3, 9, 31)), sample((6, 1, 3, 3)), group=3, constants=[1])
    for pads, extra in [([0] * 4, [0, 0]), ([1, 2, 0, 1], [1, 0])]:
        x, w = sample((3, 5, 1, 1)), sample((5, 11, 4, 3))
        yield one_node(
            "ConvTranspose", x, w, strides=[2, 1], dilations=[1, 2], pads=pads, output_padding=extra
        )
    yield one_node("InstanceNormalization", sample((37, 5, 7)), *sample((2, 5)))
    yield from (one_node(op, sample((301, 21)) / 2, [1]) for op in ("ReduceL1", "ReduceProd"))
    for groups in (1, 3):
        x, w, bias = sample((2, 3, 37, 41)), sample((3, 2, 4, 3)), sample(2 * groups)
        yield one_node(
            "ConvTranspose", x, w, bias, group=groups, strides=[2, 3], pads=[1, 2, 0, 1], dilations=[1, 2]
        )
    for shape in [(601, 30), (3, 30, 401)]:
        yield one_node("BatchNormalization", sample(shape, F64), *abs(sample((4, 30), F64)))
    yield one_node("Gemm", sample((300, 101)) / 9, sample((300, 7)) / 9, transA=1)
    for dtype, result in product(REALS, ["ab", "ac", "bc", "ca"]):
        x = sample((3, 37, 301), dtype)
        yield one_node(
            "Einsum", x, equation=f"abc->{result}", expected=[dtype(np.einsum(f"abc->{result}", F64(x)))]
        )
    yield one_node("SoftmaxCrossEntropyLoss", sample((3, 601)), below(601, 3))


def lane_cases():
    """Lanes that are short, long, strided and in pieces, and whose count ends inside a block."""
    for dtype, shape, axes in product(
        REALS, [(5, 77, 161), (3, 17001, 3), (37, 9, 70)], [(0,), (1,), (2,), (0, 2)]
    ):
        x = with_specials(sample(shape, dtype) + 100)
        wide = F64(x)
        centred = wide - wide.mean(axes, keepdims=True)
        wanted = centred / (wide.std(axes, keepdims=True) + 1e-9)
        yield one_node("MeanVarianceNormalization", x, axes=axes, expected=[dtype(wanted)])
        if len(axes) > 1:
            continue
        for p in (1, 2):
            wanted = wide / np.linalg.norm(wide, p, axes[0], keepdims=True)
            yield one_node("LpNormalization", x, axis=axes[0], p=p, expected=[dtype(wanted)])
        shifted = wide - wide.max(axes, keepdims=True)
        logarithms = shifted - np.log(np.exp(shifted).sum(axes, keepdims=True))
        if dtype == F64:
            yield one_node("LogSoftmax", x, axis=axes[0], expected=[logarithms])
            yield one_node("Softmax", x, axis=axes[0], expected=[np.exp(logarithms)])
    for length in (3, 70, 161):
        yield one_node("LayerNormalization", sample((37, length), F64), *sample((2, length), F64))


def resize_cases():
    sizes = [
        ((1, 2, 23, 37), (1, 2, 46, 74)),
        ((1, 41, 57, 3), (1, 17, 23, 3)),
        ((1, 9, 11, 7), (1, 20, 15, 7)),
    ]
    sizes.append(((1, 1, 2, 9), (1, 1, 3, 4999)))  # Its table is too large to keep.
    for (given, wanted), mode, antialias in product(sizes, ["nearest", "linear", "cubic"], (0, 1)):
        if mode == "nearest" and antialias:
            continue
        for dtype in REALS:
            x = sample(given, dtype)
            yield one_node(
                "Resize", x, None, None, wanted, mode=mode, antialias=antialias, expected=by_reference
            )


def cropping_cases():
    box = F32([0, -0.27, 0.21, 0, 1, 0.83, 1.31, 1])
    options = {
        "coordinate_transformation_mode": "tf_crop_and_resize",
        "extrapolation_value": 7.0,
        "mode": "linear",
    }
    for channels in (3, 9):
        yield one_node(
            "Resize",
            sample((2, 9, 11, channels)),
            box,
            None,
            [2, 13, 17, channels],
            expected=by_reference,
            **options,
        )


def check(cases, compare):
    for case in cases:
        ours = answer(case)
        expected = case.expected(case.model, case.inputs) if callable(case.expected) else case.expected
        name = f"{case.model.graph.node[0]} {[(x.dtype.name, x.shape) for x in case.inputs.values()]}"
        for one, shared, wanted in zip(ours, answer(case, threads=3), expected, strict=True):
            assert one.tobytes() == shared.tobytes(), name
            assert compare(one, wanted), f"{name}: {mismatch(one, wanted)}"


@pytest.mark.parametrize(
    "cases", [broadcast_cases, cast_cases, movement_cases, search_cases, max_pool_cases, product_cases]
)
def test_exact_answers(cases):
    check(
        cases(),
        lambda ours, wanted: ours.dtype == wanted.dtype and np.array_equal(ours, wanted, equal_nan=True),
    )


@pytest.mark.parametrize("cases", [sum_cases, lane_cases])
def test_sums(cases):
    check(cases(), lambda ours, wanted: mismatch(ours, wanted) is None)


@pytest.mark.parametrize("shape", [(37, 70), (37, 161), (37, 70, 3), (37, 301, 9)])
def test_a_lane_has_the_same_bits_in_any_batch(shape):
    x = sample(shape, F64)
    for op, options in [
        ("Softmax", {"axis": 1}),
        ("LpNormalization", {"axis": 1}),
        ("MeanVarianceNormalization", {"axes": [1]}),
        ("ReduceL2", {"axes": [1], "opset": 13}),
    ]:
        whole, last = (answer(one_node(op, each, **options))[0] for each in (x, x[-1:]))
        assert whole[-1:].tobytes() == last.tobytes(), op


@pytest.mark.parametrize(("padding", "aligns"), list(product(["zeros", "border"], (0, 1))))
def test_few_channels_are_warped_as_many_are(padding, aligns):
    x = with_specials(sample((2, 9, 16, 33)))
    grid = with_specials(sample((2, 41, 43, 2)) / 3, [*SPECIALS, 1, -1, 1e30] * 9)
    few, many = (
        answer(one_node("GridSample", each, grid, padding_mode=padding, align_corners=aligns))[0]
        for each in (x[:, :4].copy(), x)
    )
    assert mismatch(few, many[:, :4]) is None


def test_resize():
    # The reference has float32 scales.
    check(
        [*resize_cases(), *cropping_cases()],
        lambda ours, wanted: np.allclose(ours, wanted, rtol=0, atol=1e-4),
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32])
def test_resized_integers_are_the_rounded_doubles(dtype):
    x, limits = sample((1, 41, 57, 3), dtype), np.iinfo(dtype)
    for wanted in [(1, 17, 23, 3), (1, 82, 100, 3)]:
        ours, wide = (
            answer(one_node("Resize", each, None, None, wanted, mode="cubic", antialias=1))[0]
            for each in (x, F64(x))
        )
        np.testing.assert_array_equal(ours, np.rint(wide).clip(limits.min, limits.max))


@pytest.mark.parametrize("dtype", REALS)
def test_elementary_functions_are_right_to_a_few_bits(dtype):
    sizes = np.concatenate(
        [np.geomspace(1e-30, 1e30, 3001), np.linspace(0, 1, 3001), np.arange(2001) * np.pi / 2]
    )
    x = np.concatenate([sizes, -sizes, np.arange(-9, 9, 0.5), SPECIALS]).astype(dtype)
    functions = {"Sin": np.sin, "Cos": np.cos, "Tan": np.tan, "Asin": np.arcsin, "Acos": np.arccos}
    functions |= {"Atan": np.arctan, "Tanh": np.tanh, "Floor": np.floor, "Ceil": np.ceil, "Round": np.rint}
    for op, function in (functions | ({"Exp": np.exp} if dtype == F64 else {})).items():
        wanted = function(x.astype(F64)).astype(dtype)
        ours = answer(one_node(op, x))[0]
        np.testing.assert_allclose(ours, wanted, rtol=8 * np.finfo(dtype).eps, err_msg=op)
        np.testing.assert_array_equal(np.signbit(ours[wanted == 0]), np.signbit(wanted[wanted == 0]), op)


def test_a_zero_divisor_is_found_in_a_batch_of_rows():
    b = np.ones((5003, 1), np.int32)
    b[4000] = 0
    with pytest.raises(cuelight.Error, match="divided by zero"):
        answer(one_node("Div", sample((5003, 4), np.int32), b))
