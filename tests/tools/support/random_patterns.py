"""The patterns that are fused, spelt in their various ways for a RandomGraph, whole or with one flaw."""

import math
from dataclasses import dataclass

import numpy as np

LEAKS = ("inner output", "inner read", "inner read by a branch")
CONSTANTS = ("near constant", "fed constant")


@dataclass(frozen=True)
class PatternUse:
    """With no flaw, the two nodes are meant to share a step. With one, they must not."""

    pattern: str
    flaw: str | None
    nodes: tuple[str, str]


class Spelling:
    def __init__(self, graph, pattern, flaws):
        self.graph, self.pattern = graph, pattern
        self.flaw = graph.choice(flaws) if graph.chance(0.5) else None

    def constants(self, *values):
        values = list(values)
        at = self.graph.randrange(len(values))
        if self.flaw == "near constant":
            values[at] *= 1 + self.graph.choice((-1, 1)) * self.graph.choice((1e-6, 1e-4, 1e-2))
        if self.flaw == "fed constant":
            values[at] = self.graph.input(np.float32(values[at]))
        return values

    def in_order(self, *operands):
        return operands[::-1] if self.flaw == "swapped" else operands

    def finish(self, first, last, inner):
        """A step that had both `first` and `last` would hide each of `inner`."""
        leaked = self.graph.choice(inner)
        if self.flaw == "inner read":
            leaked = self.graph.node("Sin", leaked)
        if self.flaw == "inner read by a branch":
            leaked = self.graph.branch(self.graph.input(self.graph.chance(0.5)), leaked)
        if self.flaw in LEAKS:
            self.graph.outputs.append(leaked)
        self.graph.pattern_uses.append(PatternUse(self.pattern, self.flaw, (first.name, last.name)))
        return last


def _gated(graph, x, curve, half, one):
    """x / 2 * (1 + curve), and the tensors on the way."""
    gate = graph.either_way("Add", curve, one)
    a, b, c = graph.sample([x, gate, half], 3)
    product = graph.node("Mul", a, b)
    return graph.either_way("Mul", product, c), [curve, gate, product]


def gelu(graph, x=None):
    x = x or graph.tensor()
    spelling = Spelling(graph, "gelu", (*LEAKS, *CONSTANTS, "swapped"))
    divides = spelling.flaw == "swapped" or graph.chance(0.5)
    root, half, one = spelling.constants(2**0.5 if divides else 0.5**0.5, 0.5, 1.0)
    scaled = graph.node("Div", *spelling.in_order(x, root)) if divides else graph.either_way("Mul", x, root)
    curve = graph.node("Erf", scaled)
    result, inner = _gated(graph, x, curve, half, one)
    return spelling.finish(curve, result, [scaled, *inner])


def tanh_gelu(graph, x=None):
    x = x or graph.tensor()
    spelling = Spelling(graph, "tanh gelu", (*LEAKS, *CONSTANTS, "other power"))
    weight, root, half, one = spelling.constants(0.044715, math.sqrt(2 / math.pi), 0.5, 1.0)
    if spelling.flaw == "other power":
        cube = graph.choice((lambda: graph.node("Pow", x, 2.0), lambda: graph.node("Mul", x, x)))()
    elif graph.chance(0.5):
        cube = graph.node("Pow", x, graph.choice((3.0, 3)))
    else:
        cube = graph.either_way("Mul", graph.node("Mul", x, x), x)
    term = graph.either_way("Mul", cube, weight)
    curve = graph.node("Tanh", graph.either_way("Mul", graph.either_way("Add", x, term), root))
    result, inner = _gated(graph, x, curve, half, one)
    return spelling.finish(curve, result, [cube, term, *inner])


def silu(graph, x=None):
    x = x or graph.tensor()
    spelling = Spelling(graph, "silu", (*LEAKS, "other operand"))
    gate = graph.node("Sigmoid", x)
    other = graph.node("Neg", x) if spelling.flaw == "other operand" else x
    return spelling.finish(gate, graph.either_way("Mul", other, gate), [gate])


def layer_norm(graph):
    x = graph.tensor(range(2, 5), lambda shape: shape[-1] > 2 and shape[-2] > 1)
    spelling = Spelling(graph, "layer norm", (*LEAKS, *CONSTANTS, "swapped", "other axis", "two axes"))
    count = graph.choice((1, 1, 2))
    axes = [axis + graph.choice((0, x.rank)) for axis in graph.sample(range(-count, 0), count)]
    if spelling.flaw == "other axis":
        axes = [-2]
    mean = graph.reduce("ReduceMean", x, axes)
    centred = graph.node("Sub", *spelling.in_order(x, mean))
    if spelling.flaw == "near constant":
        square = graph.node("Pow", centred, 4.0)  # Any nearer has no value below the mean.
    elif spelling.flaw == "fed constant" or graph.chance(0.5):
        square = graph.node("Pow", centred, *spelling.constants(2.0))
    else:
        square = graph.node("Mul", centred, centred)
    if spelling.flaw == "two axes":
        axes = range(count - 3, 0)
    variance = graph.reduce("ReduceMean", square, axes)
    spread = graph.node("Sqrt", graph.either_way("Add", variance, graph.choice((1e-12, 1e-5, 0.1))))
    result = spelling.finish(spread, graph.node("Div", centred, spread), [mean, centred, variance, spread])
    for op in graph.choice(("", "Mul", "Add", "Mul Add", "Mul Add", "Add Mul")).split():
        other = graph.operand(x.shape[-count:]) if graph.chance(0.7) else graph.partner(x)
        result = graph.either_way(op, result, other)
    return result


def _head(graph, shape):
    """A tensor of this shape, by way of transposes and factors."""
    if graph.chance(0.5):
        return graph.of_shape(shape)
    if graph.chance(0.3):
        return graph.either_way("Mul", _head(graph, shape), graph.choice((0.6, -0.4)))
    order = graph.sample(range(len(shape)), len(shape))
    return graph.node("Transpose", _head(graph, [shape[at] for at in np.argsort(order)]), perm=order)


def attention(graph):
    spelling = Spelling(graph, "attention", (*LEAKS, "swapped", "other axis", "scale for each key"))
    query = graph.tensor(range(2, 5), lambda shape: math.prod(shape[:-1]) < 300)
    *batch, queries, depth = query.shape
    keys, width = graph.choice((2, 5, 17, 33)), graph.choice((1, 3, depth))
    if graph.chance(0.1):
        batch = graph.narrower(batch)
    product = scores = graph.node("MatMul", query, _head(graph, (*batch, depth, keys)))
    if spelling.flaw == "scale for each key":
        scores = graph.either_way("Mul", scores, graph.normal(keys, 0.3))
    elif graph.chance(0.8):
        scores = (
            graph.node("Div", scores, depth**0.5)
            if graph.chance(0.5)
            else graph.either_way("Mul", scores, 0.3)
        )
    if graph.chance(0.6):
        mask = graph.normal(graph.narrower(scores.shape))
        if mask.shape[-1:] == (keys,):
            mask[..., 1:][mask[..., 1:] < 0] = graph.choice((-np.inf, -1e4, np.finfo(np.float32).min / 2))
        scores = graph.either_way("Add", scores, graph.input(mask) if graph.chance(0.5) else mask)
    axis = (-2 if spelling.flaw == "other axis" else -1) + graph.choice((0, scores.rank))
    weights = graph.node("Softmax", scores, axis=axis)
    rows = (width, queries) if spelling.flaw == "swapped" else (keys, width)
    result = graph.node("MatMul", *spelling.in_order(weights, _head(graph, (*batch, *rows))))
    spelling.finish(weights, result, [product, weights])
    if graph.chance(0.5):
        return graph.node("Transpose", result, perm=graph.sample(range(result.rank), result.rank))
    return result


def batch_norm(graph, x):
    gain, bias, mean, variance = graph.normal((4, x.shape[1]))
    epsilon = graph.choice((1e-5, 0.1))
    return graph.node("BatchNormalization", x, gain, bias, mean, np.abs(variance) + 0.5, epsilon=epsilon)


def activation(graph, x):
    op, inputs, attributes = graph.choice(
        [
            *((op, (), {}) for op in ("Relu", "Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid")),
            ("LeakyRelu", (), {"alpha": graph.choice((-0.3, 0.2, 1.5))}),
            ("HardSigmoid", (), {"alpha": 0.4, "beta": 0.3}),
            ("Clip", graph.choice(((0.0, 6.0), (-0.5,), (None, 0.7))), {}),
            *[("HardSwish", (), {})] * (graph.opset >= 14),
            *[("Gelu", (), {"approximate": graph.choice(("none", "tanh"))})] * (graph.opset >= 20),
        ]
    )
    return graph.node(op, x, *inputs, **attributes)


def _per_channel(graph, x):
    if graph.chance(0.4):
        return batch_norm(graph, x)
    shape = graph.choice(((), (x.shape[1], *[1] * (x.rank - 2)), (1, x.shape[1], *[1] * (x.rank - 2))))
    return graph.either_way(graph.choice(("Mul", "Add")), x, graph.normal(shape))


def _bias(graph, x):
    return graph.either_way("Add", x, graph.operand(x.shape[-1:]))


def _residual(graph, x):
    return graph.either_way(graph.choice(("Add", "Add", "Sum")), x, graph.of_shape(x.shape))


def _epilogue(graph, pattern, head, links):
    """Some of `links`, an activation, and at times more that may or may not fit in the step."""
    spelling = Spelling(graph, pattern, (*LEAKS, "subtracted", "widened"))
    chain = [head]
    if spelling.flaw == "subtracted":
        chain.append(graph.node("Sub", graph.operand(head.shape), head))
    if spelling.flaw == "widened":
        chain.append(graph.either_way("Add", head, graph.operand((2, *head.shape))))
    for link in [link for link in (*links, activation) if graph.chance(0.6)] or [activation]:
        chain.append(link(graph, chain[-1]))
    result = spelling.finish(head, chain[-1], chain[:-1])
    if graph.chance(0.3):
        return graph.choice((gelu, tanh_gelu, silu, _per_channel, _bias, _residual))(graph, result)
    return result


def convolution(graph):
    x = graph.tensor((3, 4, 4, 4, 5))
    channels, sizes = x.shape[1], x.shape[2:]
    group = graph.choice([1, 1, *(count for count in range(2, channels + 1) if channels % count == 0)])
    features = group * graph.choice((1, 2, 3) if group > 1 else (1, 3, 5, 8, 17))
    kernel, dilations, strides = (
        [graph.choice(among) for _ in sizes] for among in ((1, 1, 2, 3), (1, 1, 2), (1, 1, 2))
    )
    spans = [(width - 1) * step + 1 for width, step in zip(kernel, dilations, strict=True)]
    pads = [graph.randrange(span) for span in spans]
    pads += [
        max(span - size - pad, graph.randrange(span))
        for span, size, pad in zip(spans, sizes, pads, strict=True)
    ]
    weights = graph.normal(
        (features, channels // group, *kernel), (channels // group * math.prod(kernel)) ** -0.5
    )
    inputs = [weights, *[graph.normal(features)] * graph.chance(0.6)]
    inputs = [graph.input(values) if graph.chance(0.05) else values for values in inputs]
    head = graph.node("Conv", x, *inputs, group=group, dilations=dilations, strides=strides, pads=pads)
    return _epilogue(graph, "convolution", head, (_per_channel, _per_channel, _residual))


def product(graph):
    x = graph.tensor(range(2, 5))
    batch = graph.narrower(x.shape[:-2]) if graph.chance(0.3) else ()
    other = graph.operand((*batch, x.shape[-1], *graph.sizes(1)), x.shape[-1] ** -0.5)
    return _epilogue(graph, "product", graph.node("MatMul", x, other), (_bias, _residual))


def gemm(graph):
    x, (columns,) = graph.tensor((2,)), graph.sizes(1)
    flip_a, flip_b = graph.randrange(2), graph.randrange(2)
    rows, depth = x.shape[::-1] if flip_a else x.shape
    inputs = [graph.operand((columns, depth) if flip_b else (depth, columns), depth**-0.5)]
    if graph.chance(0.7):
        inputs.append(graph.operand(graph.narrower((rows, columns))))
    alpha, beta = graph.choices((1.0, 1.0, -0.5), k=2)
    head = graph.node("Gemm", x, *inputs, transA=flip_a, transB=flip_b, alpha=alpha, beta=beta)
    return _epilogue(graph, "gemm", head, (_residual,))


def channel_affine(graph):
    return _epilogue(
        graph, "channel affine", batch_norm(graph, graph.tensor(range(2, 6))), (_per_channel,) * 2
    )


PATTERNS = (gelu, tanh_gelu, silu, layer_norm, attention, convolution, product, gemm, channel_affine)
