"""Draws of the operators that compute on elements, rows and matrices."""

import numpy as np
from onnx import helper

from node_draw import DTYPES, draws


@draws("""Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu
    HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Shrink
    Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu""")
def unary(d):
    reals = {name: d.option(0.5, 2.0, -1.5) for name in ("alpha", "beta", "gamma", "bias")}
    reals["lambd"] = d.option(0.0, 2.0)
    flags = {name: d.flag() for name in ("detect_negative", "detect_positive")}
    return d.case(d.with_edges(d.tensor()), approximate=d.option("none", "tanh"), **reals, **flags)


@draws("""Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual
    Mod Mul Or PRelu Pow Sub Xor""")
def binary(d):
    shape = d.shape()
    a, b = (d.with_edges(d.values(d.narrower(shape), place)) for place in range(2))
    if d.op in ("Div", "Mod") and b.dtype.kind != "f":
        b = np.where(b == 0, 3, b).astype(b.dtype)
    if d.op == "Pow" and a.dtype.kind != "f":
        b = np.asarray(d.numbers.integers(-2 * (b.dtype.kind != "u"), 6, b.shape), b.dtype)
    return d.case(a, b, fmod=d.flag(), direction=d.choice(("LEFT", "RIGHT")))


@draws("Max Mean Min Sum")
def variadic(d):
    shape = d.shape()
    return d.case(*(d.with_edges(d.values(d.narrower(shape))) for _ in range(d.randint(1, 4))))


@draws("Where")
def where(d):
    shape = d.shape()
    return d.case(*(d.values(d.narrower(shape), place) for place in range(3)))


@draws("Clip")
def clip(d):
    low, high = (d.maybe(d.single(d.values(()), d.dtype()), 0.6) for _ in range(2))
    if d.opset < 11:
        low, high = (bound if bound is None else bound.item() for bound in (low, high))
    return d.case(d.with_edges(d.tensor()), min=low, max=high)


@draws("BitCast Cast CastLike")
def cast(d):
    x, to = d.tensor(), d.choice(list(DTYPES.values()))
    if d.op == "BitCast":
        to = d.choice(
            [other for other in DTYPES.values() if other.itemsize == x.itemsize and other.kind != "b"]
        )
    elif to.kind in "fb":
        x = d.with_edges(x)
    elif to.itemsize <= 2:
        x = d.with_edges(x, (300.5, -200.5, 40000))
    elif to.kind == "u" and x.dtype.kind == "f":
        x = np.asarray(abs(x))  # For the rest, ONNX Runtime's answer depends on the processor.
    return d.case(x, target_type=d.values(d.shape(), dtype=to), to=helper.np_dtype_to_tensor_dtype(to))


@draws("""ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare""")
def reduction(d):
    x = d.with_edges(d.values(d.shape(most=3)), (0, np.inf, -np.inf))
    if d.op == "ReduceLogSum":
        x = np.asarray(abs(x) + 1, x.dtype)
    return d.case(
        x, axes=d.maybe(d.axes(max(x.ndim, 1)), 0.8), keepdims=d.flag(), noop_with_empty_axes=d.flag()
    )


@draws("ArgMax ArgMin Hardmax LogSoftmax LpNormalization Softmax")
def along_an_axis(d):
    x = d.with_edges(d.tensor(), (0, 0, -np.inf) if "max" in d.op.lower() else (0,))
    axis = d.maybe(d.axis(x.ndim), 0.8)
    return d.case(x, axis=axis, keepdims=d.flag(), select_last_index=d.flag(), p=d.option(1, 2))


@draws("CumProd CumSum")
def running(d):
    x = d.tensor()
    return d.case(x, d.single(d.axis(x.ndim), d.dtype(1)), exclusive=d.flag(), reverse=d.flag())


def _factor_shapes(d):
    batch, depth = d.shape(0, 2, 3), d.size()
    left = [depth] if d.chance(0.2) else [*d.narrower(batch), d.size(), depth]
    return left, [depth] if d.chance(0.2) else [*d.narrower(batch), depth, d.size()]


@draws("MatMul")
def matmul(d):
    return d.case(*map(d.values, _factor_shapes(d)))


@draws("Gemm")
def gemm(d):
    rows, depth, columns = d.shape(3, 3)
    flips = {"transA": d.flag(), "transB": d.flag()}
    a, b = [rows, depth][:: -1 if flips["transA"] else 1], [depth, columns][:: -1 if flips["transB"] else 1]
    if d.chance(0.2):
        a, rows = [depth], 1
    if d.chance(0.1):
        b, columns = [depth], 1
    c = d.maybe(d.values(d.narrower([rows, columns])), 0.7)
    scales = {name: d.option(0.0, 0.5, -2.0, 1.0) for name in ("alpha", "beta")}
    return d.case(d.values(a), d.values(b), c, **flips, **scales)


@draws("Einsum")
def einsum(d):
    sizes, batch = {label: d.size(4) for label in "abcdE"}, d.maybe(d.shape(0, 2, 3), 0.3)
    terms, inputs = [], []
    for _ in range(d.randint(1, 3)):
        labels = d.choices(list(sizes), k=d.randint(0, 3))
        shape = [sizes[label] if d.chance(0.95) else 1 for label in labels]
        if batch is not None and d.chance(0.8):
            place = d.randint(0, len(labels))
            labels.insert(place, "...")
            shape[place:place] = [d.choice((1, size, size)) for size in batch]
        terms.append(labels)
        inputs.append(d.values(shape))
    used = sorted({label for term in terms for label in term})
    result = d.maybe("->" + "".join(d.sample(used, d.randint(0, len(used)))), 0.7) or ""
    return d.case(*inputs, equation=d.choice((",", " , ")).join(map("".join, terms)) + result)


@draws("Det")
def determinant(d):
    return d.case(d.values([*d.shape(0, 2), *[d.size(4)] * 2]))


@draws("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(d):
    samples, classes = d.shape(1, 3), d.randint(1, 4)
    labels = d.numbers.integers(0, classes, samples).astype(d.dtype(1))
    return d.case(
        d.values([samples[0], classes, *samples[1:]]),
        labels,
        d.maybe(abs(d.values([classes]))),
        outputs=d.randint(1, 2),
        reduction=d.option("none", "sum", "mean"),
        ignore_index=d.option(0, 1, -100),
    )


@draws("BatchNormalization")
def batch_norm(d):
    x, spatial = d.tensor(1, 5), d.flag() if d.opset < 9 else None
    features = (x.shape[1:] if spatial == 0 else x.shape[1:2]) or [1]
    scale, bias, mean, variance = (d.values(features, place) for place in range(1, 5))
    trains = d.opset >= 14 and d.chance(0.3)
    settings = {"epsilon": 0.1 if trains else d.option(0.1), "momentum": d.option(0.5), "spatial": spatial}
    return d.case(
        x, scale, bias, mean, abs(variance), outputs=3 if trains else 1, training_mode=int(trains), **settings
    )


@draws("GroupNormalization InstanceNormalization")
def group_norm(d):
    groups = d.randint(1, 3)
    shape = [d.size(), groups * d.size(2), *d.shape(0, 3)]
    count = groups if d.op == "GroupNormalization" and d.opset < 21 else shape[1]
    return d.case(d.values(shape), d.values([count]), d.values([count]), num_groups=groups, epsilon=0.1)


@draws("LayerNormalization RMSNormalization")
def layer_norm(d):
    x = d.tensor(1)
    axis = d.axis(x.ndim)

    def weights():
        row = x.shape[axis:]
        return d.values(d.choice((row, row, d.narrower(x.shape), [int(np.prod(row))])), 1)

    return d.case(x, weights(), B=d.maybe(weights()), outputs=d.choice((1, 1, 2, 3)), axis=axis, epsilon=0.1)


@draws("MeanVarianceNormalization")
def mean_variance_norm(d):
    # Far enough apart that no variance is lost to rounding.
    shape = d.shape(1, 5, 3)
    x = d.numbers.permutation(int(np.prod(shape))).reshape(shape) - np.prod(shape) / 2
    return d.case(x.astype(d.dtype()), axes=d.maybe(d.axes(x.ndim), 0.7))


@draws("LRN")
def local_response_norm(d):
    settings = {"alpha": d.option(0.5), "beta": d.option(0.5, 2.0), "bias": d.option(2.0)}
    return d.case(d.tensor(3, 5), size=d.randint(1, 7), **settings)


@draws("Dropout")
def dropout(d):
    """Only the forms that draw no numbers."""
    trains = d.opset >= 12 and d.chance(0.3)
    ratio = 0.0 if trains else d.option(0.3)
    if d.opset >= 12 and ratio is not None:
        ratio = d.single(ratio, d.dtype(1))
    mode = d.single(trains, bool) if trains or d.chance(0.3) else None
    return d.case(d.tensor(), outputs=d.randint(1, 2), ratio=ratio, training_mode=mode, seed=d.option(3))


def _scale(d, shape, dtype=np.float32):
    """Powers of two, so that a tie is one in any order of the arithmetic."""
    return np.asarray(2.0 ** d.numbers.integers(-3, 2, shape), dtype)


@draws("DequantizeLinear QuantizeLinear")
def quantization(d):
    x = d.tensor()
    axis, block, shape = d.axis(x.ndim), None, d.choice(([], [1]))
    if x.ndim and d.chance(0.6):
        shape = [x.shape[axis]]
        if d.opset >= 21 and d.chance(0.5):
            block, shape = d.randint(1, 3), list(x.shape)
            shape[axis] = -(-shape[axis] // block)
    if d.op == "QuantizeLinear":
        x = d.with_edges(x, (0.5, 1.5, -2.5, 1000, -1000, np.inf, -np.inf))
    zero = d.maybe(d.values(shape, 2) * (d.dtype(2) != np.int32), 0.7)
    zero = zero if zero is None else np.asarray(zero)
    return d.case(x, _scale(d, shape, d.dtype(1)), zero, axis=axis, block_size=block)


@draws("DynamicQuantizeLinear")
def dynamic_quantization(d):
    x = d.tensor()
    return d.case(np.asarray(d.choice((x, x, abs(x), -abs(x), x * 0))), outputs=3)


def integer_product(d, a, b, columns, bias=None, **attributes):
    """Of factors of these shapes. The second's scale and zero point may have the shape `columns`."""
    each, single = d.choice(([], [1], columns)), d.choice(([], [1]))
    if d.op.endswith("Integer"):
        zeros = d.maybe(d.values(single, 0)), d.maybe(d.values(each, 1))
        return d.case(d.values(a, 0), d.values(b, 1), *zeros, **attributes)
    return d.case(
        *(d.values(a, 0), _scale(d, single, d.dtype(1)), d.values(single, 0)),
        *(d.values(b, 3), _scale(d, each, d.dtype(4)), d.values(each, 3)),
        *(_scale(d, single, d.dtype(6)), d.values(single, 7), bias),
        **attributes,
    )


@draws("MatMulInteger QLinearMatMul")
def integer_matmul(d):
    a, b = _factor_shapes(d)
    return integer_product(d, a, b, [*b[:-2], 1, b[-1]] if len(b) > 2 else b[1:])


@draws("GRU LSTM RNN")
def recurrent(d):
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[d.op]
    direction = d.option("forward", "reverse", "bidirectional")
    ways, steps, batch, width, hidden = 1 + (direction == "bidirectional"), *d.shape(3, 3, 4), d.randint(1, 4)
    names = ("Relu", "Tanh", "Sigmoid", "Affine", "LeakyRelu", "ScaledTanh", "HardSigmoid", "Elu", "Softsign")
    activations = d.maybe(d.choices((*names, "Softplus", "ThresholdedRelu"), k=functions * ways), 0.3)

    def small(*shape):
        return d.values(shape) / 4

    return d.case(
        *(
            small(steps, batch, width),
            small(ways, gates * hidden, width),
            small(ways, gates * hidden, hidden),
        ),
        outputs=3,
        B=d.maybe(small(ways, 2 * gates * hidden)),
        sequence_lens=d.maybe(np.int32(d.integers(batch, 0, steps))),
        initial_h=d.maybe(small(ways, batch, hidden)),
        initial_c=d.maybe(small(ways, batch, hidden)),
        P=d.maybe(small(ways, 3 * hidden), 0.3),
        hidden_size=hidden,
        direction=direction,
        activations=activations,
        activation_alpha=activations and [0.7] * len(activations),
        activation_beta=activations and [0.3] * len(activations),
        clip=d.maybe(0.4, 0.3),
        input_forget=d.maybe(1, 0.2),
        linear_before_reset=d.flag(),
    )


@draws("Attention")
def attention(d):
    batch, queries, keys, depth, width = d.shape(5, 5, 4)
    kv_heads = d.randint(1, 2)
    q_heads, is_packed, past = kv_heads * d.randint(1, 2), d.chance(0.4), d.maybe(d.size(), 0.4)

    def heads(count, length, size):
        return d.values([batch, length, count * size] if is_packed else [batch, count, length, size])

    total = keys + (past or 0)
    mask = [
        *d.narrower([batch, q_heads]),
        d.choice((queries, queries, 1)),
        d.choice((total,) * 4 + (1, keys)),
    ]
    mask = d.with_edges(d.values(mask, dtype=d.choice((d.dtype(), bool))), (-np.inf,))
    return d.case(
        *(heads(q_heads, queries, depth), heads(kv_heads, keys, depth), heads(kv_heads, keys, width)),
        outputs=d.choice((3, 4) if past is not None else (1, 1, 3, 4)),
        attn_mask=d.maybe(mask),
        past_key=None if past is None else d.values([batch, kv_heads, past, depth]),
        past_value=None if past is None else d.values([batch, kv_heads, past, width]),
        nonpad_kv_seqlen=d.maybe(d.integers(batch, 0, keys)) if past is None else None,
        q_num_heads=q_heads if is_packed else None,
        kv_num_heads=kv_heads if is_packed else None,
        is_causal=d.flag(),
        scale=d.option(0.3),
        softcap=d.maybe(2.0, 0.3),
        qk_matmul_output_mode=d.option(0, 1, 2, 3),
    )


@draws("RotaryEmbedding")
def rotary(d):
    batch, length, heads, half = d.size(), d.size(), d.randint(1, 3), d.randint(1, 4)
    turned, is_packed = d.randint(1, half), d.chance(0.5)
    positions = d.maybe(d.numbers.integers(0, 6, [d.choice((batch, batch, 1)), length]))
    table = [batch, length, turned] if positions is None else [6, turned]
    return d.case(
        d.values([batch, length, heads * 2 * half] if is_packed else [batch, heads, length, 2 * half]),
        *(d.values(table), d.values(table), positions),
        interleaved=d.flag(),
        num_heads=heads if is_packed or d.chance(0.5) else None,
        rotary_embedding_dim=2 * turned if turned < half else d.option(0),
    )


@draws("DFT")
def fourier(d):
    x = d.values([*d.shape(1, 3, 8), d.randint(1, 2)]) / 8
    length = d.maybe(d.single(d.randint(1, 9), d.dtype(1)), 0.4)
    axis = d.maybe(d.choice((d.randrange(x.ndim - 1), d.randrange(-x.ndim, -1))), 0.7)
    return d.case(x, length, axis=axis, inverse=d.flag(), onesided=d.option(0, 1))


@draws("STFT")
def short_time_fourier(d):
    frame = d.randint(1, 8)
    x = d.values([d.size(2), frame + d.randint(0, 12), *d.choice(([], [1], [1], [2]))]) / 8
    step, length = (d.single(value, d.dtype(1)) for value in (d.randint(1, 4), frame))
    return d.case(x, step, d.maybe(d.values([frame])), d.maybe(length, 0.7), onesided=d.flag())


@draws("BlackmanWindow HammingWindow HannWindow")
def cosine_window(d):
    return d.case(d.single(d.size(12), d.dtype()), periodic=d.flag(), output_datatype=d.option(1, 11))


@draws("MelWeightMatrix")
def mel_weights(d):
    sizes = (d.size(8), d.choice((16, 31, 64, 400)), d.choice((8000, 16000)))
    edges = (d.choice((0, 20, 300)), d.choice((2000, 3800)))
    inputs = [np.array(size, d.dtype()) for size in sizes] + [np.array(edge, d.dtype(3)) for edge in edges]
    return d.case(*inputs, output_datatype=d.option(1, 11))
