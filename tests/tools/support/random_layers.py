"""Like random_operators.py, for whole layers, quantisation, and shapes that depend on data."""

import numpy as np
from onnx import TensorProto


def normalisation(draft):
    x = draft.tensor((3, 4), lambda shape: shape[-1] > 2)
    ops = {"InstanceNormalization": 6, "LpNormalization": 1, "GroupNormalization": 21, "RMSNormalization": 23}
    op = draft.choice([op for op, since in ops.items() if since <= draft.opset])
    if op == "LpNormalization":
        return draft.node(op, x, axis=draft.axis(x), p=draft.choice((1, 2)))
    if op == "RMSNormalization":
        return draft.node(op, x, draft.operand(x.shape[-1:]))
    groups = [count for count in range(1, x.shape[1] + 1) if x.shape[1] % count == 0]
    grouping = {"num_groups": draft.choice(groups)} if op == "GroupNormalization" else {}
    return draft.node(op, x, *draft.normal((2, x.shape[1])), **grouping)


def upsampling(draft):
    x = draft.tensor((4,))
    if x.shape[1] % 4 == 0:
        return draft.node("DepthToSpace", x, blocksize=2, mode=draft.choice(("DCR", "CRD")))
    if draft.opset >= 16 and draft.chance(0.3):
        return draft.node("GridSample", x, draft.normal((x.shape[0], 3, 5, 2), 0.6))
    features, kernel = draft.choice((1, 3, 8)), draft.choices((1, 2, 3), k=2)
    weights = draft.normal((x.shape[1], features, *kernel), 0.3)
    strides, pads = draft.choices((1, 2), k=2), [(width - 1) // 2 for width in kernel * 2]
    return draft.node("ConvTranspose", x, weights, draft.normal(features), strides=strides, pads=pads)


def recurrence(draft):
    x, size = draft.tensor((3,)), draft.choice((1, 3, 8))
    op, gates = draft.choice((("RNN", 1), ("GRU", 3), ("LSTM", 4)))
    direction, ways = draft.choice((("forward", 1), ("reverse", 1), ("bidirectional", 2)))
    weights = [draft.normal((ways, gates * size, depth), 0.3) for depth in (x.shape[2], size)]
    bias = draft.normal((ways, 2 * gates * size))
    return draft.choice(draft.several(2, op, x, *weights, bias, hidden_size=size, direction=direction))


def whole_attention(draft):
    query = draft.tensor((4,))
    (batch, heads, queries, depth), (keys, width) = query.shape, draft.sizes(2)
    shared = draft.choice((1, heads)) if draft.opset >= 23 else heads
    key, value = (draft.of_shape((batch, shared, keys, size)) for size in (depth, width))
    if draft.opset < 23:
        scores = draft.node("Einsum", query, key, equation="bhqd,bhkd->bhqk")
        return draft.node("Einsum", draft.node("Softmax", scores), value, equation="...qk,...kw->...qw")
    mask = [draft.operand((queries, keys))] if draft.chance(0.5) else []
    return draft.node("Attention", query, key, value, *mask, is_causal=draft.randrange(2))


def quantisation(draft):
    x = draft.tensor(range(2, 5), lambda shape: np.prod(shape) < 500)  # With more, some lie near a tie.
    if draft.chance(0.5):
        zero = draft.choice((np.int8(-3), np.uint8(120)))
        return draft.node("DequantizeLinear", draft.node("QuantizeLinear", x, 0.03, zero), 0.03, zero)
    codes, scale, zero = draft.several(3, "DynamicQuantizeLinear", x)
    # ONNX Runtime's sums of pairs saturate on some processors, so the weights have 7 bits.
    weights = draft.numbers.integers(-64, 64, (x.shape[-1], *draft.sizes(1)), np.int8)
    sums = draft.node("Cast", draft.node("MatMulInteger", codes, weights, zero), to=TensorProto.FLOAT)
    return draft.node("Mul", draft.node("Mul", sums, 0.002), scale)


def ranking(draft):
    x = draft.tensor()
    axis = draft.axis(x)
    count = draft.randint(1, x.shape[axis])
    values, places = draft.several(2, "TopK", x, [count], axis=axis, largest=draft.randrange(2))
    if draft.chance(0.5):
        return values
    return draft.node("ScatterElements", x, places, draft.operand(values.shape), axis=axis)


def filtering(draft):
    x = draft.tensor()
    chosen = draft.node("Greater", x, 0.1)
    if draft.chance(0.5):
        return draft.node("Compress", x, draft.node("Reshape", chosen, [-1]))
    return draft.node("GatherND", x, draft.node("Transpose", draft.node("NonZero", chosen)))


def branching(draft):
    x = draft.tensor()
    test = draft.node("Greater", draft.reduce("ReduceSum", x, range(x.rank), keepdims=0), 0.0)
    return draft.branch(test, x, draft.of_shape(x.shape))


LAYERS = (normalisation, upsampling, recurrence, whole_attention, quantisation, ranking, filtering, branching)
