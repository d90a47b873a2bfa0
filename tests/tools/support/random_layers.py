"""Like random_operators.py, for whole layers, quantisation, and shapes that depend on data."""

import numpy as np
from onnx import TensorProto


def normalisation(graph):
    x = graph.tensor((3, 4), lambda shape: shape[-1] > 2)
    ops = {"InstanceNormalization": 6, "LpNormalization": 1, "GroupNormalization": 21, "RMSNormalization": 23}
    op = graph.choice([op for op, since in ops.items() if since <= graph.opset])
    if op == "LpNormalization":
        return graph.node(op, x, axis=graph.axis(x), p=graph.choice((1, 2)))
    if op == "RMSNormalization":
        return graph.node(op, x, graph.operand(x.shape[-1:]))
    groups = [count for count in range(1, x.shape[1] + 1) if x.shape[1] % count == 0]
    grouping = {"num_groups": graph.choice(groups)} if op == "GroupNormalization" else {}
    return graph.node(op, x, *graph.normal((2, x.shape[1])), **grouping)


def upsampling(graph):
    x = graph.tensor((4,))
    if x.shape[1] % 4 == 0:
        return graph.node("DepthToSpace", x, blocksize=2, mode=graph.choice(("DCR", "CRD")))
    if graph.opset >= 16 and graph.chance(0.3):
        return graph.node("GridSample", x, graph.normal((x.shape[0], 3, 5, 2), 0.6))
    features, kernel = graph.choice((1, 3, 8)), graph.choices((1, 2, 3), k=2)
    weights = graph.normal((x.shape[1], features, *kernel), 0.3)
    strides, pads = graph.choices((1, 2), k=2), [(width - 1) // 2 for width in kernel * 2]
    return graph.node("ConvTranspose", x, weights, graph.normal(features), strides=strides, pads=pads)


def recurrence(graph):
    x, size = graph.tensor((3,)), graph.choice((1, 3, 8))
    op, gates = graph.choice((("RNN", 1), ("GRU", 3), ("LSTM", 4)))
    direction, ways = graph.choice((("forward", 1), ("reverse", 1), ("bidirectional", 2)))
    weights = [graph.normal((ways, gates * size, depth), 0.3) for depth in (x.shape[2], size)]
    bias = graph.normal((ways, 2 * gates * size))
    return graph.choice(graph.several(2, op, x, *weights, bias, hidden_size=size, direction=direction))


def whole_attention(graph):
    query = graph.tensor((4,))
    (batch, heads, queries, depth), (keys, width) = query.shape, graph.sizes(2)
    shared = graph.choice((1, heads)) if graph.opset >= 23 else heads
    key, value = (graph.of_shape((batch, shared, keys, size)) for size in (depth, width))
    if graph.opset < 23:
        scores = graph.node("Einsum", query, key, equation="bhqd,bhkd->bhqk")
        return graph.node("Einsum", graph.node("Softmax", scores), value, equation="...qk,...kw->...qw")
    mask = [graph.operand((queries, keys))] if graph.chance(0.5) else []
    return graph.node("Attention", query, key, value, *mask, is_causal=graph.randrange(2))


def quantisation(graph):
    x = graph.tensor(range(2, 5), lambda shape: np.prod(shape) < 500)  # With more, some lie near a tie.
    if graph.chance(0.5):
        zero = graph.choice((np.int8(-3), np.uint8(120)))
        return graph.node("DequantizeLinear", graph.node("QuantizeLinear", x, 0.03, zero), 0.03, zero)
    codes, scale, zero = graph.several(3, "DynamicQuantizeLinear", x)
    # ONNX Runtime's sums of pairs saturate on some processors, so the weights have 7 bits.
    weights = graph.numbers.integers(-64, 64, (x.shape[-1], *graph.sizes(1)), np.int8)
    sums = graph.node("Cast", graph.node("MatMulInteger", codes, weights, zero), to=TensorProto.FLOAT)
    return graph.node("Mul", graph.node("Mul", sums, 0.002), scale)


def ranking(graph):
    x = graph.tensor()
    axis = graph.axis(x)
    count = graph.randint(1, x.shape[axis])
    values, places = graph.several(2, "TopK", x, [count], axis=axis, largest=graph.randrange(2))
    if graph.chance(0.5):
        return values
    return graph.node("ScatterElements", x, places, graph.operand(values.shape), axis=axis)


def filtering(graph):
    x = graph.tensor()
    chosen = graph.node("Greater", x, 0.1)
    if graph.chance(0.5):
        return graph.node("Compress", x, graph.node("Reshape", chosen, [-1]))
    return graph.node("GatherND", x, graph.node("Transpose", graph.node("NonZero", chosen)))


def branching(graph):
    x = graph.tensor()
    test = graph.node("Greater", graph.reduce("ReduceSum", x, range(x.rank), keepdims=0), 0.0)
    return graph.branch(test, x, graph.of_shape(x.shape))


LAYERS = (normalisation, upsampling, recurrence, whole_attention, quantisation, ranking, filtering, branching)
