"""Each function adds a node or a few to a Draft, and returns a float32 result."""

import math

import numpy as np
from onnx import TensorProto

from random_patterns import activation

UNARY = (
    "Abs Neg Sin Cos Erf Exp Softplus Elu Floor Ceil Round Sign Identity Selu Celu Softsign Atan Asinh Shrink"
)
REDUCTIONS = "Sum Mean Max Min L1 L2 SumSquare LogSumExp Prod"


def unary(draft):
    x = draft.tensor(range(6))
    if draft.chance(0.2):
        return draft.node(
            draft.choice(("Sqrt", "Log", "Reciprocal")), draft.node("Add", draft.node("Abs", x), 0.5)
        )
    return activation(draft, x) if draft.chance(0.3) else draft.node(draft.choice(UNARY.split()), x)


def arithmetic(draft):
    x = draft.tensor(range(6))
    op = draft.choice(("Add", "Add", "Sub", "Mul", "Mul", "Div", "Max", "Min", "Sum", "Mean", "PRelu"))
    if op == "PRelu":
        return draft.node(op, x, draft.operand(draft.narrower(x.shape)))
    if op == "Div":
        return draft.node(op, x, draft.node("Exp", draft.partner(x)))
    more = (
        [draft.operand(draft.narrower(x.shape))] if op in ("Max", "Min", "Sum") and draft.chance(0.4) else []
    )
    return draft.either_way(op, x, draft.of_shape(x.shape) if op == "Mean" else draft.partner(x), *more)


def selection(draft):
    x = draft.tensor()
    test = draft.either_way(
        draft.choice(("Less", "Greater", "LessOrEqual", "GreaterOrEqual")), x, draft.partner(x)
    )
    if draft.chance(0.5):
        other = draft.node("Not", draft.node("Less", x, 0.3))
        test = draft.either_way(draft.choice(("And", "Or", "Xor", "Equal")), test, other)
    return draft.node("Where", test, *draft.sample([x, draft.operand(draft.narrower(x.shape))], 2))


def other_types(draft):
    x = draft.tensor()
    dtype, to = draft.choice(
        ((np.int32, TensorProto.INT32), (np.int64, TensorProto.INT64), (np.float64, TensorProto.DOUBLE))
    )
    op = draft.choice(("Add", "Sub", "Mul", "Div", "Max", *["Mod"] * (dtype != np.float64)))
    other = np.asarray(draft.numbers.choice((-3, -2, 2, 5), draft.narrower(x.shape)), dtype)
    result = draft.node(op, draft.node("Cast", draft.node("Mul", x, 2.7), to=to), other)
    return draft.node("Cast", result, to=TensorProto.FLOAT)


def reduction(draft):
    x = draft.tensor()
    if draft.chance(0.15):
        found = draft.node(
            draft.choice(("ArgMax", "ArgMin")), x, axis=draft.axis(x), keepdims=draft.randrange(2)
        )
        return draft.node("Cast", found, to=TensorProto.FLOAT)
    axes = [
        axis - draft.choice((0, x.rank)) for axis in draft.sample(range(x.rank), draft.randint(1, x.rank))
    ]
    return draft.reduce("Reduce" + draft.choice(REDUCTIONS.split()), x, axes[:3], draft.randrange(2))


def along_an_axis(draft):
    x = draft.tensor()
    axis = draft.axis(x)
    op = draft.choice(("Softmax", "LogSoftmax", "CumSum", *["LayerNormalization"] * (draft.opset >= 17)))
    if op == "CumSum":
        return draft.node(op, x, axis, exclusive=draft.randrange(2), reverse=draft.randrange(2))
    weights = (
        [draft.operand(x.shape[axis:]) for _ in range(draft.randint(1, 2))] if op.startswith("Layer") else []
    )
    return draft.node(op, x, *weights, axis=axis)


def reshaping(draft):
    x = draft.tensor()
    match draft.randrange(5):
        case 0:
            return draft.node("Flatten", x, axis=draft.axis(x))
        case 1:
            return draft.node("Unsqueeze", x, [draft.axis(x)])
        case 2:
            return draft.node("Squeeze", x)
        case 3:  # As exporters do for open sizes.
            size = draft.node("Gather", draft.node("Shape", x), [draft.axis(x)])
            return draft.node("Reshape", x, draft.node("Concat", [-1], size, axis=0))
    return draft.node("Reshape", x, draft.sample(x.shape, x.rank))


def transposition(draft):
    x = draft.tensor(range(2, 6))
    return draft.node("Transpose", x, perm=draft.sample(range(x.rank), x.rank))


def cutting(draft):
    x = draft.tensor(fits=lambda shape: max(shape) > 2)
    axis = draft.choice([axis for axis, size in enumerate(x.shape) if size > 2]) - draft.choice((0, x.rank))
    low, high = sorted(draft.sample(range(x.shape[axis]), 2))
    if draft.chance(0.4):
        parts = draft.several(2, "Split", x, [high, x.shape[axis] - high], axis=axis)
        return draft.node("Concat", *parts[::-1], axis=axis) if draft.chance(0.5) else draft.choice(parts)
    step = draft.choice((1, 1, 2, -1, -3))
    return draft.node("Slice", x, *([[low], [high]] if step > 0 else [[high], [low]]), [axis], [step])


def growing(draft):
    x = draft.tensor()
    match draft.randrange(4):
        case 0:
            return draft.node("Tile", x, draft.choices((1, 1, 2), k=x.rank))
        case 1:
            return draft.node("Expand", x, [2, *(size if size > 1 else 3 for size in x.shape)])
        case 2:
            pads = [draft.randrange(min(size, 3)) for size in x.shape * 2]
            return draft.node("Pad", x, pads, mode=draft.choice(("constant", "edge", "reflect")))
    shape, axis = list(x.shape), draft.axis(x)
    shape[axis] = draft.choice((1, 3, shape[axis]))
    return draft.node("Concat", *draft.sample([x, x, draft.operand(shape)], draft.randint(2, 3)), axis=axis)


def _indices(draft, size, shape):
    values = np.asarray(draft.numbers.integers(-size, size, shape))
    return draft.input(values) if draft.chance(0.5) else values


def gathering(draft):
    x = draft.tensor()
    axis = draft.axis(x)
    if draft.chance(0.3):
        return draft.node("GatherElements", x, _indices(draft, x.shape[axis], x.shape), axis=axis)
    return draft.node(
        "Gather", x, _indices(draft, x.shape[axis], draft.choice(((), (3,), (2, 2)))), axis=axis
    )


def pooling(draft):
    x = draft.tensor((3, 4, 4))
    op = draft.choice(("MaxPool", "AveragePool") * 2 + ("GlobalAveragePool", "GlobalMaxPool"))
    if op.startswith("Global"):
        return draft.node(op, x)
    kernel = [draft.randint(1, min(size, 3)) for size in x.shape[2:]]
    pads = [draft.randrange(width) for width in kernel * 2]
    counting = {"count_include_pad": draft.randrange(2)} if op == "AveragePool" else {}
    return draft.node(
        op, x, kernel_shape=kernel, pads=pads, strides=draft.choices((1, 2), k=len(kernel)), **counting
    )


def resizing(draft):
    scales = np.float32([1, 1, *draft.choices((1, 2, 3), k=2)])
    return draft.node("Resize", draft.tensor((4,)), None, scales, mode=draft.choice(("nearest", "linear")))


def plain_product(draft):
    x = draft.tensor(range(1, 5))
    other = draft.choice(((x.shape[-1],), (x.shape[-1], 3), (2, *[1] * max(x.rank - 2, 0), x.shape[-1], 5)))
    return draft.node("MatMul", x, draft.operand(other, 1 / math.sqrt(x.shape[-1])))


OPERATORS = (
    *(unary, arithmetic) * 3,
    *(selection, other_types, reduction, along_an_axis, reshaping, transposition),
    *(cutting, growing, gathering, pooling, resizing, plain_product),
)
