"""Recurrent layers, normalisations and matrix products, against ONNX Runtime and their definitions."""

import itertools
from functools import partial

import numpy as np
from onnx import helper, numpy_helper

from net_cases import BF16, F16, F32, F64, answer, checked_as, numbers, omitting, with_nan
from reference_cases import by_ort, by_reference, check_cases, one_node

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer_inputs(random, op, steps=5, batch=3, inputs=7, hidden=6, directions=1):
    width, state = GATES[op] * hidden, (directions, batch, hidden)
    lengths = np.array([(steps - 3 * row) % (steps + 1) for row in range(batch)], np.int32)
    weights = [random(directions, width, depth) / F32(max(depth, 1) ** 0.5) for depth in (inputs, hidden)]
    common = [random(steps, batch, inputs), *weights, random(directions, 2 * width), lengths, random(*state)]
    return common + ([random(*state), random(directions, 3 * hidden)] if op == "LSTM" else [])


def layer(op, inputs, **options):
    options = {"hidden_size": inputs[2].shape[2], "outputs": 3 if op == "LSTM" else 2} | options
    return one_node(op, *inputs, **options)


def recurrent_cases(random, op):
    variants = {"RNN": [{}], "GRU": [{}, {"linear_before_reset": 1}], "LSTM": [{}, {"input_forget": 1}]}[op]
    for direction, variant in itertools.product(("forward", "reverse", "bidirectional"), variants):
        directions = 2 if direction == "bidirectional" else 1
        options = {"direction": direction, **variant}
        inputs = layer_inputs(random, op, 29, 11, 19, 53, directions)
        yield layer(op, inputs, constants=(1, 2, 3), **options)
        yield layer(op, inputs[:3], opset=7, **options)
        inputs = layer_inputs(random, op, directions=directions)
        yield layer(op, inputs, clip=0.4, **options)
        for dtype, constants in ((F64, ()), (F64, (1, 2)), (F16, (1, 2)), (BF16, ())):
            typed = [values if values.dtype == np.int32 else values.astype(dtype) for values in inputs]
            yield checked_as(
                layer(op, typed, opset=22, constants=constants, **options), F32, reference=by_ort
            )
        # ONNX Runtime has only the first layout.
        y, *states = answer(layer(op, inputs, **options))
        swapped = [
            values.swapaxes(0, 1) if place in (0, 5, 6) else values for place, values in enumerate(inputs)
        ]
        expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
        yield layer(op, swapped, layout=1, expected=expected, **options)

    inputs = layer_inputs(random, op)
    x, w, r = inputs[:3]
    yield omitting(layer(op, inputs), 0)
    yield omitting(layer(op, inputs), 1)
    yield checked_as(layer(op, [values.astype(F64) for values in (x[:, :1], w, r)], outputs=2), F64)
    yield layer(op, [with_nan(x, 50), w, r], outputs=2, expected=by_reference)
    yield layer(op, [x[..., :0], w[..., :0], *inputs[2:]], expected=answer(layer(op, [x * 0, *inputs[1:]])))
    empty = [np.zeros((0, 1, 3, 6), F32), np.zeros((1, 3, 6), F32)]
    yield layer(op, [x[:0], w, r], outputs=2, expected=empty)
    yield layer(op, [*inputs[:4], np.array([1, 6, 1], np.int32)], expected="sequence_lens holds 6")
    yield layer(op, [x, w[:, 1:], r], expected="W has shape")
    yield layer(op, inputs, hidden_size=2**62, expected="hidden_size is")
    yield layer(op, inputs, activations=["Tanh"] * 5, expected="names 5 activations")


def activation_cases(random):
    x, w, r = layer_inputs(random, "RNN", steps=1)[:3]
    sums = (x @ w[0].T)[:, None]
    for name, parameters, expected in [
        ("Relu", {}, np.maximum(sums, 0)),
        ("Affine", {"activation_alpha": [2.0], "activation_beta": [3.0]}, 2 * sums + 3),
        ("LeakyRelu", {}, np.where(sums < 0, sums / 100, sums)),
        ("ThresholdedRelu", {"activation_alpha": [0.25]}, np.where(sums < 0.25, 0, sums)),
        ("ScaledTanh", {"activation_alpha": [2.0], "activation_beta": [3.0]}, 2 * np.tanh(3 * sums)),
        ("HardSigmoid", {}, np.clip(sums / 5 + 0.5, 0, 1)),
        ("Elu", {}, np.where(sums < 0, np.expm1(sums), sums)),
        ("Softsign", {}, sums / (1 + abs(sums))),
        ("softplus", {}, np.log1p(np.exp(sums))),
    ]:
        expected[0, 0, 1] = np.nan
        for dtype in (F32, F64):
            inputs = [values.astype(dtype) for values in (with_nan(x, 9), w, r)]
            yield layer(
                "RNN", inputs, outputs=1, activations=[name], expected=[expected.astype(dtype)], **parameters
            )
    names = ["HardSigmoid", "Tanh", "LeakyRelu", "Sigmoid", "ScaledTanh", "Softsign"]
    parameters = {"activation_alpha": [0.3, 0.1, 0.9], "activation_beta": [0.4, 1.2]}
    inputs = layer_inputs(random, "LSTM", directions=2)
    yield layer("LSTM", inputs, direction="bidirectional", activations=names, **parameters)
    yield layer("RNN", [x, w, r], activations=["Gelu"], expected="'Gelu' is no activation")


def test_recurrent_layers(tmp_path):
    random = numbers(1)
    check_cases(
        tmp_path, [*activation_cases(random), *(case for op in GATES for case in recurrent_cases(random, op))]
    )


def defined(op, *inputs, expected, types=None, **options):
    """`expected` computes the outputs from the inputs in float64."""

    def reference(_, wide):
        with np.errstate(all="ignore"):
            results = expected(*wide.values())
        return results if isinstance(results, list) else [results]

    return checked_as(one_node(op, *inputs, **options), F64, *(types or ()), reference=reference)


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + F32(1e-5))


def softmax(x, axes, logarithm):
    result = np.exp(x) / np.exp(x).sum(axes, keepdims=True)
    return np.log(result) if logarithm else result


def grouped(x, scale, bias, groups):
    y = standardised(x.reshape(len(x), groups, -1), 2).reshape(len(x), len(scale), -1)
    return (y * scale[:, None] + bias[:, None]).reshape(x.shape)


def layer_norm(x, scale, bias=0):
    inverse = 1 / np.sqrt(x.var((2, 3), keepdims=True) + F32(1e-5))
    return [standardised(x, (2, 3)) * scale + bias, x.mean((2, 3), keepdims=True), inverse]


def rms_norm(x, scale):
    return x / np.sqrt((x * x).mean((2, 3), keepdims=True) + F32(1e-5)) * scale


def lp_norm(x, p, axis):
    norm = np.linalg.norm(x, p, axis, keepdims=True)
    return np.where(norm == 0, 0, x / norm)


def norm_cases(random, x):
    new = partial(random, dtype=x.dtype)
    for op, (opset, axes) in itertools.product(
        ("Softmax", "LogSoftmax"), ((7, (1, 2, 3)), (12, (1, 2, 3)), (13, 1))
    ):
        yield defined(
            op, x, opset=opset, axis=1, expected=partial(softmax, axes=axes, logarithm=op != "Softmax")
        )
    for inputs in ([new(5, 7), new(7)], [new(6, 1, 1)]):
        types = (x.dtype, F32, F32)
        yield defined("LayerNormalization", x, *inputs, axis=2, outputs=3, expected=layer_norm, types=types)
        yield defined("RMSNormalization", x, inputs[0], opset=23, axis=-2, expected=rms_norm)
    types = (x.dtype, BF16, BF16)
    yield defined(
        "LayerNormalization", x, new(7), axis=2, outputs=3, stash_type=16, expected=layer_norm, types=types
    )
    yield defined("RMSNormalization", x, random(7), opset=23, axis=2, expected=rms_norm, types=[F32])
    yield defined("InstanceNormalization", x, new(6), new(6), opset=7, expected=partial(grouped, groups=6))
    for opset, size in ((18, 3), (21, 6)):
        expected = partial(grouped, groups=3)
        yield defined(
            "GroupNormalization", x, new(size), new(size), opset=opset, num_groups=3, expected=expected
        )
    for p, axis in ((1, 0), (2, 1), (1, -1)):
        sparse = np.where(x > 0, 0, x).astype(x.dtype)
        yield defined("LpNormalization", sparse, p=p, axis=axis, expected=partial(lp_norm, p=p, axis=axis))
    for axes in ((0, 2, 3), (-1, 1)):

        def expected(x, axes=axes):
            return (x - x.mean(axes, keepdims=True)) / (x.std(axes, keepdims=True) + 1e-9)

        yield defined("MeanVarianceNormalization", x, opset=9, axes=axes, expected=expected)


def batch_norm(x, *parameters, outputs=1):
    scale, bias, mean, variance = (
        values.reshape(values.shape + (1,) * (3 - values.ndim)) for values in parameters
    )
    if outputs == 1:
        return (x - mean) / np.sqrt(variance + F32(1e-5)) * scale + bias
    axes = (0, 2, 3) if parameters[0].ndim == 1 else 0
    current = [x.mean(axes), x.var(axes)]
    running = [0.75 * old + 0.25 * now for old, now in zip(parameters[2:], current, strict=True)]
    return [standardised(x, axes) * scale + bias, *running, *current][:outputs]


def batch_norm_cases(random, x):
    def case(shape, outputs, dtype=x.dtype, **options):
        parameters = [abs(random(*shape, dtype=dtype)) for _ in range(4)]
        expected = partial(batch_norm, outputs=outputs)
        options |= {"outputs": outputs, "momentum": 0.75, "types": [x.dtype] + [dtype] * (outputs - 1)}
        return defined("BatchNormalization", x, *parameters, expected=expected, **options)

    for dtype in (x.dtype, F32, F64):
        yield case((6,), 1, dtype)
        yield case((6,), 3, dtype, training_mode=1)
    yield omitting(case((6,), 3, training_mode=1), 1)
    yield case((6,), 5, opset=9)
    yield case((6, 5, 7), 1, opset=7, spatial=0)
    yield case((6, 5, 7), 5, opset=7, spatial=0)


def after_a_convolution(case):
    """The same case, whose first input comes channels-last."""
    graph = case.model.graph
    graph.initializer.append(numpy_helper.from_array(np.eye(6, dtype=F32)[..., None, None], "same"))
    graph.node[0].input[0] = "map"
    graph.node.insert(0, helper.make_node("Conv", ["x0", "same"], ["map"]))
    return case


def edge_cases(random):
    x, six = random(2, 6, 5, 7), random(6)
    for dtype, empty in itertools.product((F32, F64), (x[:0], x[:, :, :0])):
        empty, ones = empty.astype(dtype), np.ones(6, dtype)
        same = partial(one_node, opset=23, expected=[empty])
        for op in ("Softmax", "LogSoftmax", "LpNormalization", "MeanVarianceNormalization"):
            yield same(op, empty)
        for op in ("LayerNormalization", "RMSNormalization"):
            yield same(op, empty, ones[:1], axis=2)
        yield same("InstanceNormalization", empty, ones, ones)
        yield same("GroupNormalization", empty, ones, ones, num_groups=2)
        unknown = [empty, ones * np.nan, ones * np.nan]
        yield same("BatchNormalization", empty, *[ones] * 4, training_mode=1, outputs=3, expected=unknown)
    yield omitting(one_node("LayerNormalization", x, random(7), outputs=3), 1)
    yield one_node("GroupNormalization", x, six, six, num_groups=4, expected="must divide the 6 channels")
    yield one_node("GroupNormalization", x, six, six, num_groups=3, opset=18, expected="must have [3]")
    yield one_node("InstanceNormalization", six, six, six, expected="a channel axis")
    yield one_node("LpNormalization", x, p=3, expected="p is 3")
    yield one_node("MeanVarianceNormalization", x[0], axes=[3], expected="axis 3 is out of range")
    yield one_node("BatchNormalization", x, *[six] * 4, training_mode=1, expected="running statistics")
    yield one_node("BatchNormalization", x, *[six] * 4, outputs=2, expected="outside training mode")


def test_normalisations(tmp_path):
    random = numbers(2)
    x = random(3, 6, 5, 7)
    inputs = [x.astype(dtype) for dtype in (F32, F64, F16)]
    inputs += [with_nan(values, index) for values in inputs[:2] for index in (0, 333, -1)]
    cases = [
        case for values in inputs for make in (norm_cases, batch_norm_cases) for case in make(random, values)
    ]
    check_cases(
        tmp_path, [*cases, *map(after_a_convolution, batch_norm_cases(random, x)), *edge_cases(random)]
    )


def product_cases(random):
    for dtype, depth in itertools.product((F32, F64, np.int32, np.int64, np.uint32, np.uint64), (0, 5)):
        a, b, c = (abs(random(*shape) * 50).astype(dtype) for shape in ((2, 3, depth), (depth, 4), (4,)))
        yield one_node("MatMul", a, b, opset=9, expected=[a @ b])
        yield one_node("MatMul", a[0, 0], b, expected=[a[0, 0] @ b])
        options = {"transA": 1, "transB": 1, "alpha": 2.0, "beta": 3.0}
        yield one_node("Gemm", a[0].T, b.T, c, opset=9, expected=[2 * a[0] @ b + 3 * c], **options)
        yield one_node("Gemm", a[0], b, None, opset=11, expected=[a[0] @ b])
    for dtype, index in itertools.product((F32, F64), (0, 100, -1)):
        a, b = with_nan(random(9, 19, dtype=dtype), index), with_nan(random(19, 21, dtype=dtype), index)
        yield one_node("MatMul", a, b, expected=[a @ b])


def test_matrix_products(tmp_path):
    check_cases(tmp_path, product_cases(numbers(3)))
