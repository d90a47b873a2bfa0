"""Forms of the operators that work on each element, reduce, move or pick."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.operator_forms.form import (
    BOOL,
    F16,
    F32,
    F64,
    I8,
    I32,
    I64,
    MAP,
    MS,
    PHOTO,
    TABLE,
    TOKENS,
    U8,
    Drawn,
    Form,
    Shape,
    code_of,
    floats,
    form,
    weight,
)

REAL_FUNCTIONS = """Acos Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish
    IsInf IsNaN LeakyRelu Log Mish Reciprocal Round Selu Shrink Sigmoid Sin Sinh Softplus Softsign Sqrt Tan
    Tanh ThresholdedRelu"""
ON_DOUBLES = "Ceil Cos Exp Floor IsNaN Log Reciprocal Round Sigmoid Sin Sqrt Tanh"
PIXELS = (256, 256, 3)
BROADCASTS = [(TOKENS, ()), (TOKENS, (384,)), (TOKENS, (4, 128, 1)), ((512, 1), (1, 384)), (PIXELS, (3,))]


def unary() -> Iterator[Form]:
    for op in REAL_FUNCTIONS.split():
        low, high = (
            (0.1, 9) if op in ("Log", "Sqrt", "Reciprocal") else (-0.9, 0.9) if op[0] == "A" else (-3, 3)
        )
        for dtype in (
            [F32] + [F64] * (op in ON_DOUBLES.split()) + [F16] * (op in ("Erf", "Sigmoid", "Sqrt", "Tanh"))
        ):
            yield form(op, Drawn(dtype, TOKENS, low, high))
    yield form("IsInf", Drawn(F64, TOKENS))
    yield form("IsNaN", Drawn(F16, TOKENS))
    yield form("Acosh", Drawn(F32, TOKENS, 1, 9))
    yield form("Gelu", floats(*TOKENS), approximate="tanh")
    yield form("Swish", floats(*TOKENS), since=24)
    for dtype in (F32, F64, F16, I32, I64, I8):
        yield from (form(op, Drawn(dtype, TOKENS)) for op in ("Abs", "Neg", "Sign"))
        yield form("Clip", Drawn(dtype, TOKENS), np.array(0, dtype), np.array(1, dtype))
    yield from (form("Relu", Drawn(dtype, TOKENS)) for dtype in (F32, F64, F16, I32, I8))
    yield form("Not", Drawn(BOOL, TOKENS))
    yield from (form("BitwiseNot", Drawn(dtype, TOKENS)) for dtype in (U8, I64))
    yield form("BitCast", floats(*TOKENS), to=code_of(I32), since=26)
    for op in ("Affine", "ParametricSoftplus", "ScaledTanh"):
        yield form(op, floats(*TOKENS), alpha=0.5, beta=2.0, since=9)
    yield form("Scale", floats(*TOKENS), scale=2.0, since=9)
    yield form("ImageScaler", floats(*PHOTO), scale=2.0, bias=[1.0, 2.0, 3.0], since=9)
    yield from (form(MS + op, floats(*TOKENS)) for op in ("Gelu", "FastGelu", "QuickGelu"))
    yield from (form(MS + op, floats(*TOKENS), weight(384)) for op in ("BiasGelu", "FastGelu"))


def casts() -> Iterator[Form]:
    dtypes = (F32, F64, F16, I64, I32, U8, BOOL)
    for source in dtypes:
        x = Drawn(source, TOKENS, 0, 100)
        yield from (form("Cast", x, to=code_of(target)) for target in dtypes if target != source)
    for dtype in (I8, "int16", "uint16", "uint32"):
        for other in (F32, I32):
            yield form("Cast", Drawn(dtype, TOKENS, 0), to=code_of(other))
            yield form("Cast", Drawn(other, TOKENS, 0, 100), to=code_of(dtype))
    for source, target in ((F64, I8), (I8, U8), (BOOL, I8), ("uint16", F64), (I64, "int16")):
        yield form("Cast", Drawn(source, TOKENS, 0, 100), to=code_of(target))
    yield form("CastLike", Drawn(I64, TOKENS), floats(1))


def binary() -> Iterator[Form]:
    for op in [
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Max",
        "Min",
        "Equal",
        "Less",
        "LessOrEqual",
        "Greater",
        "GreaterOrEqual",
    ]:
        low = 1 if op == "Div" else None
        for dtype in (F32, F64, F16, I32, I64, U8):
            shapes: list[tuple[Shape, Shape]] = [(TOKENS, TOKENS), (TOKENS, ())]
            if op in ("Add", "Div", "Max", "Equal") and dtype in (F32, I32, I64):
                shapes += BROADCASTS[1:]
            yield from (form(op, Drawn(dtype, a), Drawn(dtype, b, low)) for a, b in shapes)
    yield form("Mul", floats(*MAP), floats(64, 1, 1))
    yield form("Mul", floats(8, 512, 7, 7), floats(8, 512, 1, 1))
    yield form("Sub", floats(20000, 1, 2), floats(1, 8, 2))
    yield form("Sub", floats(50000, 4), floats(50000, 1))
    for other in (TOKENS, (), (4, 1, 384)):
        yield from (form(op, Drawn(BOOL, TOKENS), Drawn(BOOL, other)) for op in ("And", "Or", "Xor", "Equal"))
    for other in (TOKENS, ()):
        for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"):
            yield from (form(op, Drawn(dtype, TOKENS), Drawn(dtype, other)) for dtype in (U8, I32, I64))
        yield form("BitShift", Drawn(U8, TOKENS), Drawn(U8, other, 0, 8), direction="RIGHT")
        yield form("BitShift", Drawn("uint32", TOKENS, 0), Drawn("uint32", other, 0, 8), direction="LEFT")
        yield from (form("Mod", Drawn(dtype, TOKENS), Drawn(dtype, other, 1)) for dtype in (I32, I64))
        yield form("Mod", floats(*TOKENS), Drawn(F32, other, 1), fmod=1)
        for dtype in (F32, F64, F16, I64, U8):
            yield form("Where", Drawn(BOOL, TOKENS), Drawn(dtype, TOKENS), Drawn(dtype, other))
    yield form("Where", Drawn(BOOL, (1, 1, 128, 128)), floats(1, 12, 128, 128), floats())
    yield form("Where", Drawn(BOOL, (4, 128, 1)), floats(), floats(*TOKENS))
    for dtype in (F32, F64):
        x = Drawn(dtype, TOKENS, 0.1)
        yield from (form("Pow", x, np.array(exponent, dtype)) for exponent in (2, 3, 0.5, 1.7))
        yield form("Pow", x, Drawn(dtype, TOKENS))
        yield form("Sum", x, x, x)
    yield form("Pow", Drawn(I64, TOKENS), 2)
    yield form("Mean", *[floats(*TOKENS)] * 3)
    yield from (form("PRelu", floats(*MAP), weight(*slope)) for slope in ((64, 1, 1), (1,)))


def reduction() -> Iterator[Form]:
    for name in ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]:
        op = f"Reduce{name}"
        low, high = (0.99, 1.01) if name in ("Prod", "LogSum") else (0, 2)
        yield from (form(op, Drawn(F32, (32, 64, 128), low, high), [axis]) for axis in range(3))
        if name not in ("Sum", "Mean", "Max"):
            continue
        yield from (form(op, Drawn(F32, MAP, 0), axes) for axes in (None, [2, 3], [1], [0, 2]))
        yield from (form(op, Drawn(F32, PIXELS, 0), axes) for axes in ([2], [0, 1]))
        for dtype in (F64, F16, I32, I64):
            yield from (form(op, Drawn(dtype, TOKENS, 0), [axis]) for axis in (1, 2))
    yield from (form("ReduceMax", Drawn(dtype, TOKENS), [2]) for dtype in (U8, BOOL))
    for op in ("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceProd", "ReduceMin"):
        yield from (form(op, Drawn(dtype, TOKENS, 1, 2), [2]) for dtype in (F64, I32, I64))
    yield from (form("ReduceSum", floats(*shape), [1]) for shape in ((5000, 8, 4), (100, 2000, 2), TABLE))
    yield form("ReduceMax", Drawn(I8, TOKENS), [2])
    yield from (form(op, floats(40000, 3), [0]) for op in ("ReduceL2", "ReduceMax"))
    yield form("ReduceMax", Drawn(U8, (8, 512, 7, 7)), [2, 3])
    yield form("CumSum", floats(40000, 3), 1)
    for op in ("ArgMax", "ArgMin"):
        yield form(op, floats(40000, 3), axis=0)
        yield from (form(op, floats(*shape), axis=1) for shape in ((8400, 80), (5000, 21)))
        yield form(op, floats(50000, 2), axis=1)
        yield form(op, Drawn(U8, MAP), axis=1)
        for dtype in (F32, I32):
            yield from (form(op, Drawn(dtype, TOKENS), axis=axis) for axis in range(3))
        yield form(op, floats(1, 50257), axis=1)
        yield form(op, floats(*TABLE), axis=1, select_last_index=1)
    for dtype in (F32, F64, I64):
        yield from (form("CumSum", Drawn(dtype, TOKENS), axis) for axis in range(3))
    yield form("CumSum", floats(*TOKENS), 1, reverse=1, exclusive=1)
    yield from (form("CumProd", Drawn(F32, TOKENS, 0.9, 1.1), axis, since=26) for axis in (1, 2))
    for op in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"):
        yield form(op, Drawn(F32, (256, 1000), 0), Drawn(I64, (256,), 0, 1000))


def movement() -> Iterator[Form]:
    end = 2**31
    for dtype in (F32, U8, I64):
        x = Drawn(dtype, MAP)
        for perm in ([0, 2, 3, 1], [0, 1, 3, 2], [0, 2, 1, 3]):
            yield form("Transpose", x, perm=perm)
        yield form("Transpose", Drawn(dtype, PIXELS), perm=[2, 0, 1])
        yield form("Transpose", Drawn(dtype, PHOTO), perm=[0, 2, 3, 1])
        yield from (form("Concat", x, x, axis=axis) for axis in (1, 3))
        yield form("Concat", *[Drawn(dtype, (50000, 1))] * 4, axis=1)
        yield from (form("Split", x, axis=axis, num_outputs=2, outputs=2) for axis in (1, 3))
        yield form("Split", Drawn(dtype, (50000, 4)), axis=1, num_outputs=4, outputs=4)
        yield from (form("Slice", x, [start], [end], [axis]) for start, axis in ((0, 1), (8, 1), (8, 3)))
        yield form("Slice", x, [0, 0], [end, end], [2, 3], [2, 2])
        yield form("Slice", Drawn(dtype, PIXELS), [-1], [-end], [2], [-1])
        yield form("Slice", Drawn(dtype, (25200, 85)), [0], [4], [1])
        for mode in ("constant", "reflect", "edge", "wrap"):
            yield form("Pad", x, [0, 0, 2, 2, 0, 0, 2, 2], mode=mode)
        yield form("Pad", Drawn(dtype, PIXELS), [4, 4, 0, 4, 4, 0])
        yield from (form("Expand", Drawn(dtype, shape), TOKENS) for shape in ((384,), (4, 128, 1)))
        yield form("Expand", Drawn(dtype, (256, 256, 1)), PIXELS)
        yield from (form("Tile", Drawn(dtype, (128, 96)), repeats) for repeats in ([16, 1], [2, 8]))
        yield form("Tile", Drawn(dtype, (50000, 2)), [1, 2])
    yield form("Transpose", floats(20000, 3, 3), perm=[0, 2, 1])
    yield form("Transpose", Drawn(F16, (4, 50000)), perm=[1, 0])
    x = floats(*MAP)
    yield from (form("DepthToSpace", x, blocksize=2, mode=mode) for mode in ("DCR", "CRD"))
    yield form("SpaceToDepth", x, blocksize=2)
    yield from (form(op, floats(4, 256, 256), upper=0) for op in ("Trilu", MS + "Trilu"))
    yield form("CenterCropPad", floats(*PHOTO), [224, 224], axes=[2, 3])
    yield form("Crop", floats(*PHOTO), border=[8, 8, 8, 8], since=9)
    yield form("DynamicSlice", x, [8], [40], [2], since=9)
    yield from (form(op, x) for op in ("Identity", "Dropout", "Flatten", "Squeeze", "Shape", "Size"))
    yield form("Reshape", x, [64, -1])
    yield form("Unsqueeze", x, [0])
    yield form(MS + "ExpandDims", x, np.int32(0))
    yield form("ConstantOfShape", Drawn(I64, (2,), 512, 513))
    yield from (form("Range", Drawn(t, (), 0, 1), np.array(2000, t), np.array(1, t)) for t in (I64, I32))
    yield form("EyeLike", floats(512, 512))
    yield form("Col2Im", floats(1, 16 * 9, 56 * 56), [56, 56], [3, 3], pads=[1, 1, 1, 1])


def indexing() -> Iterator[Form]:
    for dtype in (F32, U8, I64):
        x = Drawn(dtype, TOKENS)
        yield form("Gather", weight(5000, 384, dtype=dtype), Drawn(I64, (4, 128), 0, 5000))
        yield form("Gather", Drawn(dtype, (256,)), Drawn(I64, TOKENS, 0, 256))
        yield from (form("Gather", x, Drawn(I64, (100,), 0), axis=axis) for axis in (1, 2))
        yield form("Gather", Drawn(dtype, TABLE), 3, axis=1)
        for axis in (1, 2):
            yield form("GatherElements", x, Drawn(I64, TOKENS, 0), axis=axis)
            yield form(
                "ScatterElements", x, Drawn(I64, (4, 64, 64), 0, 64), Drawn(dtype, (4, 64, 64)), axis=axis
            )
    x = floats(*TOKENS)
    yield form("Scatter", x, Drawn(I64, (4, 1, 384), 0), floats(4, 1, 384), axis=1, since=10)
    yield form("ScatterElements", x, Drawn(I64, TOKENS, 0), x, axis=1, reduction="add")
    for op in ("GatherND", MS + "GatherND"):
        yield form(op, floats(100, 100, 16), Drawn(I64, (20000, 2), 0))
    yield form("GatherND", floats(512, 512), Drawn(I64, (50000, 2), 0, 512))
    yield form("ScatterND", floats(2000, 128), np.arange(0, 2000, 2)[:, None], floats(1000, 128))
    yield form("ScatterND", floats(512, 512), Drawn(I64, (50000, 2), 0, 512), floats(50000), reduction="add")
    rows = floats(2000, 64), floats(5000, 64)
    yield form("ScatterND", rows[0], Drawn(I64, (5000, 1), 0, 2000), rows[1], reduction="add")
    yield form("ScatterElements", rows[0], Drawn(I64, (5000, 64), 0, 2000), rows[1], reduction="max")
    yield form("TensorScatter", floats(1, 8, 512, 64), floats(1, 8, 1, 64), [100], since=24)
    yield from (form("TopK", floats(1, 50257), [k], outputs=2) for k in (1, 50, 5000))
    yield from (form("TopK", x, [k], axis=axis, outputs=2) for k in (1, 8) for axis in (1, 2))
    yield from (form("TopK", floats(*TABLE), [k], largest=0, outputs=2) for k in (1, 3))
    yield form("TopK", floats(8400, 80), [2], outputs=2)
    yield form("TopK", floats(2000, 1000), [5], outputs=2)
    yield form("TopK", Drawn(I64, TABLE), [30], outputs=2)
    yield from (form("Hardmax", x, axis=axis) for axis in (1, 2))
    for axis in (0, -1):
        yield form("OneHot", Drawn(I64, (2000,), 0), 100, np.array([0, 1], F32), axis=axis)
    yield from (form("NonZero", Drawn(dtype, TOKENS)) for dtype in (BOOL, F32))
    yield form("Compress", floats(*TABLE), Drawn(BOOL, (10000,)), axis=0)
    yield form("Compress", floats(200000), Drawn(BOOL, (200000,)))
    yield from (form("Unique", Drawn(dtype, (20000,)), outputs=4) for dtype in (I64, F32))
    yield form("ReverseSequence", floats(128, 4, 384), Drawn(I64, (4,), 1, 128))
    boxes, scores = Drawn(F32, (1, 2000, 4), 0, 600), Drawn(F32, (1, 4, 2000), 0, 1)
    yield form("NonMaxSuppression", boxes, scores, [100], np.array([0.5], F32), np.array([0.3], F32))


def random() -> Iterator[Form]:
    x = Drawn(F32, TOKENS, 0, 1)
    forms = [form(op, shape=TOKENS) for op in ("RandomNormal", "RandomUniform")]
    forms += [form(op, x) for op in ("RandomNormalLike", "RandomUniformLike", "Bernoulli")]
    forms.append(form("Multinomial", floats(4, 32000), sample_size=4))
    return (replace(plain, is_random=True) for plain in forms)
