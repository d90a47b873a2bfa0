"""Forms that exporters write and ONNX Runtime runs, though ONNX's text forbids them or says otherwise."""

import itertools

import numpy as np
import pytest

from builders import floats
from programs import SIMULATED_GPU
from reference_cases import check_cases, one_node
from samples import sample
from staged_models import NO, YES, case, integer, integers, ramp


def zeros(*shape):
    return np.zeros(shape, np.float32)


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def empty_operands():
    new = ramp(3, 2, 5, 4)
    for past in (zeros(1, 2, 0, 4), zeros(0, 0, 0, 0), zeros(0)):
        for axis, constants in itertools.product((2, -2), ((), (0,))):
            yield one_node("Concat", past, new, axis=axis, constants=constants, expected=[new])
        yield one_node("Concat", new, past, -new, axis=2, expected=[np.concatenate([new, -new], 2)])
        joined = """(float[] p, float[] x) => (y) {
            s = SequenceConstruct(p, x, p)  y = ConcatFromSequence <axis = -2> (s) }"""
        yield case(joined, [new], p=past, x=new)
        grown = """(float[] p, float[] x, int64 n) => (y) {
            y = Loop(n, "", p) <body = b (int64 i, bool go, float[] cache) => (bool on, float[] longer) {
                on = Identity(go)  longer = Concat <axis = 2> (cache, x) }> }"""
        yield case(grown, [np.concatenate([new, new], 2)], p=past, x=new, n=integer(2))
        halves = "(float16[] p, float16[] x) => (y) { m = Add(x, x)  y = Concat <axis = 2> (p, m) }"
        yield case(halves, [2 * np.float16(new)], p=np.float16(past), x=np.float16(new))
        # Behind a pooling, the operands are channels-last.
        pooled = """(float[] p, float[] x) => (y) {
            m = MaxPool <kernel_shape = [1, 1]> (x)  y = Concat <axis = 2> (p, m) }"""
        yield case(pooled, [new], p=past, x=new)
    yield one_node("Concat", zeros(1, 0), zeros(3, 0), axis=1, expected=[zeros(1, 0)])
    yield one_node("Concat", zeros(2, 0, 3), zeros(4, 0, 5), axis=0, expected=[zeros(6, 0, 3)])
    yield one_node("Concat", zeros(0, 2), zeros(5, 0), axis=0, expected=[zeros(5, 0)])
    # Nothing would fill the 7 places that it asks for.
    yield one_node("Concat", new, zeros(0, 2, 7, 4), axis=2, expected="may differ only on axis 2")
    yield one_node("Concat", new, np.zeros(0, np.int64), axis=2, expected="input 1 is int64[0]")


def windows():
    x = floats(1, -7, 3)[None, None]
    wide = {"kernel_shape": [4], "strides": [2]}
    for op, result in [("MaxPool", 3), ("AveragePool", -1), ("LpPool", 59**0.5)]:
        for ceil_mode in (0, 1):
            yield one_node(op, x, ceil_mode=ceil_mode, **wide, expected=[floats(result)[None, None]])
        yield one_node(op, x, kernel_shape=[4], expected=[zeros(1, 1, 0)])
        yield one_node(op, x, kernel_shape=[5], expected="the window spans 5")
    yield one_node("MaxPool", x, outputs=2, **wide, expected=[x[..., 2:], np.int64([[[2]]])])
    padded = {"kernel_shape": [5], "strides": [2], "pads": [1, 0], "count_include_pad": 1}
    yield one_node("AveragePool", x, **padded, expected=[floats(-0.75)[None, None]])
    yield one_node("AveragePool", x, opset=18, **padded, expected=[floats(-0.6)[None, None]])
    yield one_node("Conv", x, zeros(1, 1, 4), strides=[2], expected="the window spans 4")

    x, halving = counting(1, 1, 5), {"kernel_shape": [2], "strides": [2]}
    yield one_node("MaxPool", x, auto_pad="VALID", ceil_mode=1, **halving, expected=[x[..., [1, 3, 4]]])
    yield one_node("MaxPool", x, auto_pad="VALID", pads=[1, 1], **halving, expected=[x[..., [1, 3]]])
    yield one_node("MaxPool", x, auto_pad="SAME_LOWER", pads=[0, 1], **halving, expected=[x[..., ::2]])

    x = counting(2, 3, 5, 5)
    maxima = np.zeros_like(x)
    maxima[..., 1::2, 1::2] = x[..., 1::2, 1::2]
    unpooled = """(float[2,3,5,5] x) => (y) {
        m, at = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)  s = Shape(x)
        y = MaxUnpool <kernel_shape = [2, 2], strides = [2, 2]> (m, at, s) }"""
    yield case(unpooled, [maxima], x=x)


def resize(x, scale, coordinates, expected, **attributes):
    attributes["coordinate_transformation_mode"] = coordinates
    return one_node("Resize", x, None, floats(scale), expected=[np.float32(expected)], **attributes)


def scales():
    for length, target in [(10, 19), (10, 7), (5, 9), (6, 10), (12, 14)]:
        scale = np.float32(target) / np.float32(length)
        yield resize(zeros(length), scale, "half_pixel", zeros(target), mode="linear")
        yield one_node("Upsample", zeros(length), floats(scale), opset=9, expected=[zeros(target)])
    for step in (3, 5, 6, 11):
        x = counting(5 * step)
        for rounding in ("floor", "ceil"):
            yield resize(x, 1 / step, "asymmetric", x[::step], nearest_mode=rounding)
        yield one_node("Resize", x, floats(1 / step), opset=10, expected=[x[::step]])
    yield one_node("Upsample", counting(6), floats(4 / 3), opset=9, expected=[floats(0, 0, 1, 2, 3, 3, 4, 5)])
    yield resize(counting(12), 1 / 6, "half_pixel", [3, 9], nearest_mode="round_prefer_ceil")
    yield resize(counting(12), 1 / 6, "half_pixel", [2, 8], nearest_mode="round_prefer_floor")
    for mode in ("nearest", "linear", "cubic"):
        yield resize(counting(7), 0.5, "align_corners", [0, 3, 6], mode=mode)
        yield resize(counting(5), 1.1, "half_pixel", counting(5), mode=mode)
    yield resize(counting(3), 1.8, "align_corners", [0, 0.5, 1, 1.5, 2], mode="linear")
    # The axes that keep their size, such as the channels, are not shifted by half a pixel.
    x = counting(3, 2)
    shifting = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "ceil", "opset": 11}
    yield one_node("Resize", x, floats(), floats(1, 0.5), **shifting, expected=[x[:, 1:]])
    cropping = {"coordinate_transformation_mode": "tf_crop_and_resize", "mode": "linear"}
    yield one_node(
        "Resize", counting(9), floats(0.25, 0.75), floats(0.4), **cropping, expected=[floats(2, 4, 6)]
    )


def axes_and_ranks():
    x = ramp(1, 3, 1)
    for constants in ((), (1,)):
        yield one_node("Squeeze", x, integers(), constants=constants, expected=[x.ravel()])
    yield one_node("Squeeze", x, [0, -3], expected=[x[0]])
    yield one_node("Squeeze", x, opset=11, axes=[2, 2], expected=[x[..., 0]])
    yield one_node("PRelu", np.float32(-2), floats(0.25), expected=[floats(-0.5)])
    yield one_node("PRelu", floats(-2, 3), floats(1, 2)[:, None], expected=[np.float32([[-2, 3], [-4, 3]])])
    for end in (2**31 - 1, 2**63 - 1):
        yield one_node("Slice", counting(4), [-2], [end], [0], [-1], expected=[floats(2, 1, 0)])
    a, b, c = ramp(3), ramp(3, 2), floats(1, 2)
    yield one_node("Gemm", a, b, c, constants=[1, 2], expected=[a[None] @ b + c])
    yield one_node("Gemm", a, b.T, transB=1, expected=[a[None] @ b])
    yield one_node("Gemm", a, b[:1], transA=1, expected=[a[:, None] @ b[:1]])
    yield one_node("ReduceSum", np.float32(3), [-1], expected=[np.float32(3)])
    yield one_node("ReduceSum", np.float32(3), [1], expected="axis 1 is out of range")
    yield one_node("Softmax", np.float32(3), expected=[np.float32(1)])
    yield one_node("LogSoftmax", np.float64(3), axis=0, expected=[np.float64(0)])
    yield one_node("ArgMax", np.float32(3), expected=[integer(0)])
    yield one_node("ArgMax", zeros(0, 0), keepdims=0, expected=[integers()])
    yield one_node("Reshape", zeros(0, 5, 2), [0, -1], allowzero=1, expected=[zeros(0, 10)])
    yield one_node("Reshape", zeros(0, 5), [0, 2, -1], allowzero=1, expected="cannot be reshaped")
    yield one_node("Compress", counting(4), [[True, False], [False, True]], expected=[floats(0, 3)])
    x = sample((4, 2, 3))
    normal = (x - x.mean((0, 2), keepdims=True)) / x.std((0, 2), keepdims=True)
    yield one_node("MeanVarianceNormalization", x, expected=[normal])
    yield one_node("Range", *floats(-0.2, -0.8, -0.1), expected=[-floats(2, 3, 4, 5, 6, 7) / 10])
    spectrum = np.fft.fft(x[..., 0] + 1j * x[..., 1], axis=0)[:3]
    halved = np.float32(np.stack([spectrum.real, spectrum.imag], -1))
    yield one_node("DFT", x[..., :2], opset=17, axis=0, onesided=1, expected=[halved])
    yield one_node("DFT", zeros(2, 0, 1), expected=[zeros(2, 0, 2)])


def casts():
    x = floats(-1.5, 300.5, 70000, 5)
    for to, dtype in [(2, np.uint8), (3, np.int8), (4, np.uint16), (5, np.int16)]:
        yield one_node("Cast", x, to=to, expected=[integers(-1, 300, 70000, 5).astype(dtype)])


def unbinding():
    x = ramp(2, 3)
    text = """(float[2,3] x, int64[] split) => (y) <int64 last = {-1}> {
        s = SplitToSequence <axis = 1, keepdims = %d> (x, split)  y = SequenceAt(s, last) }"""
    yield case(text % 0, [x[:, 2]], x=x, split=integer(1))
    for keepdims, split in [(1, integer(1)), (0, integer(2)), (0, integers(1, 1, 1)), (1, integers())]:
        yield case(text % keepdims, [x[:, 2:]], x=x, split=split)


# Its body declares neither the type nor the shape of a row.
ROWS = """(float[t,b,3] x, int64 n, bool c) => (rows) <int64 two = {2}> {
    rows = Loop(n, c) <body = b (int64 i, bool go) => (bool on, row) {
        on = Identity(go)  item = Gather(x, i)  %s }> }"""


def loops():
    doubling = """(float x, int64 n) => (y) <float top = {10}> {
        y = Loop(n, "", x) <body = b (int64 i, bool go, float v) => (bool on, float w) {
            w = Add(v, v)  on = Less(w, top) }> }"""
    for n, result in [(9, 16), (2, 4)]:
        yield case(doubling, [np.float32(result)], x=np.array(1, np.float32), n=integer(n))
    conditions = """(bool[] c, int64 n) => (y) {
        y = Loop(n, %s) <body = b (int64 i, %s go) => (bool[] on, bool[] seen) {
            on = Less(i, n)  seen = Identity(go) }> }"""
    for first, c in [('""', YES), ("c", YES), ("c", YES[None])]:
        yield case(conditions % (first, "bool[1]"), [np.ones((2, 1), bool)], c=c, n=integer(2))
        yield case(conditions % (first, "bool"), [np.ones(2, bool)], c=c, n=integer(2))

    inner = (
        "row = Loop(two, go) <body = c (int64 j, bool g) => (bool h, r) { h = Identity(g)  r = Neg(item) }>"
    )
    scan = "row = Scan(item) <num_scan_inputs = 1, body = c (v) => (r) { r = Concat <axis = 0> (v, v) }>"
    branch = """row = If(go) <then_branch = p () => (u) { u = Neg(item) },
        else_branch = q () => (v) { v = Abs(item) }>"""
    sliced = """front = Constant <value_ints = [0]> ()  one = Constant <value_ints = [1]> ()
        at = Unsqueeze(i, front)  end = Add(at, one)
        piece = Slice(x, at, end)  row = Squeeze(piece, front)"""
    for nodes, rows in [
        ("row = Relu(item)", zeros(0, 4, 3)),
        ("row = ArgMax <keepdims = 0> (item)", np.zeros((0, 3), np.int64)),
        ("s = Shape(item)  t = Transpose(item)  row = Reshape(t, s)", zeros(0, 4, 3)),
        (inner, zeros(0, 2, 4, 3)),
        (scan, zeros(0, 4, 6)),
        (branch, zeros(0, 4, 3)),
        ('row = Dropout(item, "", go)', zeros(0, 4, 3)),
        (sliced, zeros(0, 4, 3)),
    ]:
        yield case(ROWS % nodes, [rows], x=zeros(0, 4, 3), n=integer(0), c=YES)
        yield case(ROWS % nodes, [rows], x=zeros(5, 4, 3), n=integer(5), c=NO)
    halves = (ROWS % "m = Mul(item, item)  row = Relu(m)").replace("float[", "float16[")
    nothing = np.zeros((0, 4, 3), np.float16)
    yield case(halves, [nothing], x=nothing, n=integer(0), c=YES)
    # Each row is summed up to its own length, and the batch is empty.
    summed = """end = Unsqueeze(length, front)  used = Slice(item, front, end)
        row = ReduceSum <keepdims = 0> (used, front) }> }"""
    for loop in [
        """Loop(n, "") <body = b (int64 i, bool go) => (bool on, float[] row) {
            on = Identity(go)  item = Gather(x, i)  length = Gather(lengths, i)""",
        "Scan(x, lengths) <num_scan_inputs = 2, body = b (item, length) => (float[] row) {",
    ]:
        head = "(float[b,4,3] x, int64[b] lengths, int64 n) => (y) <int64[1] front = {0}> { y ="
        yield case(
            f"{head} {loop} {summed}", [zeros(0, 3)], x=zeros(0, 4, 3), lengths=integers(), n=integer(0)
        )
    # Only a run tells this shape, so the declaration decides.
    counted, inputs = ROWS % "row = NonZero(item)", {"x": zeros(0, 4, 3), "n": integer(0), "c": YES}
    yield case(counted, "declares no element type", **inputs)
    yield case(counted.replace("on, row", "on, int64[2,?] row"), [np.zeros((0, 2, 0), np.int64)], **inputs)
    scanned = """(float[] s, float[] x) => (y, rows) {
        y, rows = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [-1],
            body = b (v, item) => (w, row) { w = Add(v, item)  row = Neg(w) }> }"""
    yield case(scanned, [ramp(2, 3), zeros(2, 3, 0)], s=ramp(2, 3), x=zeros(2, 0, 3))


@pytest.mark.parametrize("device", ["--device=cpu", SIMULATED_GPU])
@pytest.mark.parametrize("cases", [empty_operands, windows, scales, axes_and_ranks, casts, unbinding, loops])
def test_they_mean_what_their_exporter_meant(tmp_path, cases, device):
    check_cases(tmp_path, cases(), device)
