"""Each function adds a node or a few to a RandomGraph, and returns a float32 result."""

import math

import numpy as np
from onnx import TensorProto

from random_patterns import activation

UNARY = (
    "Abs Neg Sin Cos Erf Exp Softplus Elu Floor Ceil Round Sign Identity Selu Celu Softsign Atan Asinh Shrink"
)
REDUCTIONS = "Sum Mean Max Min L1 L2 SumSquare LogSumExp Prod"


def unary(graph):
    x = graph.tensor(range(6))
    if graph.chance(0.2):
        return graph.node(
            graph.choice(("Sqrt", "Log", "Reciprocal")), graph.node("Add", graph.node("Abs", x), 0.5)
        )
    return activation(graph, x) if graph.chance(0.3) else graph.node(graph.choice(UNARY.split()), x)


def arithmetic(graph):
    x = graph.tensor(range(6))
    op = graph.choice(("Add", "Add", "Sub", "Mul", "Mul", "Div", "Max", "Min", "Sum", "Mean", "PRelu"))
    if op == "PRelu":
        return graph.node(op, x, graph.operand(graph.narrower(x.shape)))
    if op == "Div":
        return graph.node(op, x, graph.node("Exp", graph.partner(x)))
    more = (
        [graph.operand(graph.narrower(x.shape))] if op in ("Max", "Min", "Sum") and graph.chance(0.4) else []
    )
    return graph.either_way(op, x, graph.of_shape(x.shape) if op == "Mean" else graph.partner(x), *more)


def selection(graph):
    x = graph.tensor()
    test = graph.either_way(
        graph.choice(("Less", "Greater", "LessOrEqual", "GreaterOrEqual")), x, graph.partner(x)
    )
    if graph.chance(0.5):
        other = graph.node("Not", graph.node("Less", x, 0.3))
        test = graph.either_way(graph.choice(("And", "Or", "Xor", "Equal")), test, other)
    return graph.node("Where", test, *graph.sample([x, graph.operand(graph.narrower(x.shape))], 2))


def other_types(graph):
    x = graph.tensor()
    dtype, to = graph.choice(
        ((np.int32, TensorProto.INT32), (np.int64, TensorProto.INT64), (np.float64, TensorProto.DOUBLE))
    )
    op = graph.choice(("Add", "Sub", "Mul", "Div", "Max", *["Mod"] * (dtype != np.float64)))
    other = np.asarray(graph.numbers.choice((-3, -2, 2, 5), graph.narrower(x.shape)), dtype)
    result = graph.node(op, graph.node("Cast", graph.node("Mul", x, 2.7), to=to), other)
    return graph.node("Cast", result, to=TensorProto.FLOAT)


def reduction(graph):
    x = graph.tensor()
    if graph.chance(0.15):
        found = graph.node(
            graph.choice(("ArgMax", "ArgMin")), x, axis=graph.axis(x), keepdims=graph.randrange(2)
        )
        return graph.node("Cast", found, to=TensorProto.FLOAT)
    axes = [
        axis - graph.choice((0, x.rank)) for axis in graph.sample(range(x.rank), graph.randint(1, x.rank))
    ]
    return graph.reduce("Reduce" + graph.choice(REDUCTIONS.split()), x, axes[:3], graph.randrange(2))


def along_an_axis(graph):
    x = graph.tensor()
    axis = graph.axis(x)
    op = graph.choice(("Softmax", "LogSoftmax", "CumSum", *["LayerNormalization"] * (graph.opset >= 17)))
    if op == "CumSum":
        return graph.node(op, x, axis, exclusive=graph.randrange(2), reverse=graph.randrange(2))
    weights = (
        [graph.operand(x.shape[axis:]) for _ in range(graph.randint(1, 2))] if op.startswith("Layer") else []
    )
    return graph.node(op, x, *weights, axis=axis)


def reshaping(graph):
    x = graph.tensor()
    match graph.randrange(5):
        case 0:
            return graph.node("Flatten", x, axis=graph.axis(x))
        case 1:
            return graph.node("Unsqueeze", x, [graph.axis(x)])
        case 2:
            return graph.node("Squeeze", x)
        case 3:  # As exporters do for open sizes.
            size = graph.node("Gather", graph.node("Shape", x), [graph.axis(x)])
            return graph.node("Reshape", x, graph.node("Concat", [-1], size, axis=0))
    return graph.node("Reshape", x, graph.sample(x.shape, x.rank))


def transposition(graph):
    x = graph.tensor(range(2, 6))
    return graph.node("Transpose", x, perm=graph.sample(range(x.rank), x.rank))


def cutting(graph):
    x = graph.tensor(fits=lambda shape: max(shape) > 2)
    axis = graph.choice([axis for axis, size in enumerate(x.shape) if size > 2]) - graph.choice((0, x.rank))
    low, high = sorted(graph.sample(range(x.shape[axis]), 2))
    if graph.chance(0.4):
        parts = graph.several(2, "Split", x, [high, x.shape[axis] - high], axis=axis)
        return graph.node("Concat", *parts[::-1], axis=axis) if graph.chance(0.5) else graph.choice(parts)
    step = graph.choice((1, 1, 2, -1, -3))
    return graph.node("Slice", x, *([[low], [high]] if step > 0 else [[high], [low]]), [axis], [step])


def growing(graph):
    x = graph.tensor()
    match graph.randrange(4):
        case 0:
            return graph.node("Tile", x, graph.choices((1, 1, 2), k=x.rank))
        case 1:
            return graph.node("Expand", x, [2, *(size if size > 1 else 3 for size in x.shape)])
        case 2:
            pads = [graph.randrange(min(size, 3)) for size in x.shape * 2]
            return graph.node("Pad", x, pads, mode=graph.choice(("constant", "edge", "reflect")))
    shape, axis = list(x.shape), graph.axis(x)
    shape[axis] = graph.choice((1, 3, shape[axis]))
    return graph.node("Concat", *graph.sample([x, x, graph.operand(shape)], graph.randint(2, 3)), axis=axis)


def _indices(graph, size, shape):
    values = np.asarray(graph.numbers.integers(-size, size, shape))
    return graph.input(values) if graph.chance(0.5) else values


def gathering(graph):
    x = graph.tensor()
    axis = graph.axis(x)
    if graph.chance(0.3):
        return graph.node("GatherElements", x, _indices(graph, x.shape[axis], x.shape), axis=axis)
    return graph.node(
        "Gather", x, _indices(graph, x.shape[axis], graph.choice(((), (3,), (2, 2)))), axis=axis
    )


def pooling(graph):
    x = graph.tensor((3, 4, 4))
    op = graph.choice(("MaxPool", "AveragePool") * 2 + ("GlobalAveragePool", "GlobalMaxPool"))
    if op.startswith("Global"):
        return graph.node(op, x)
    kernel = [graph.randint(1, min(size, 3)) for size in x.shape[2:]]
    pads = [graph.randrange(width) for width in kernel * 2]
    counting = {"count_include_pad": graph.randrange(2)} if op == "AveragePool" else {}
    return graph.node(
        op, x, kernel_shape=kernel, pads=pads, strides=graph.choices((1, 2), k=len(kernel)), **counting
    )


def resizing(graph):
    scales = np.float32([1, 1, *graph.choices((1, 2, 3), k=2)])
    return graph.node("Resize", graph.tensor((4,)), None, scales, mode=graph.choice(("nearest", "linear")))


def plain_product(graph):
    x = graph.tensor(range(1, 5))
    other = graph.choice(((x.shape[-1],), (x.shape[-1], 3), (2, *[1] * max(x.rank - 2, 0), x.shape[-1], 5)))
    return graph.node("MatMul", x, graph.operand(other, 1 / math.sqrt(x.shape[-1])))


OPERATORS = (
    *(unary, arithmetic) * 3,
    *(selection, other_types, reduction, along_an_axis, reshaping, transposition),
    *(cutting, growing, gathering, pooling, resizing, plain_product),
)
