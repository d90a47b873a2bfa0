"""The patterns that are fused, spelt in their various ways for a Draft, whole or with one flaw."""

import math
from dataclasses import dataclass

import numpy as np

LEAKS = ("inner output", "inner read", "inner read by a branch")
CONSTANTS = ("near constant", "fed constant")


@dataclass(frozen=True)
class Claim:
    """With no flaw, the two nodes are meant to share a step. With one, they must not."""

    pattern: str
    flaw: str | None
    nodes: tuple[str, str]


class Spelling:
    def __init__(self, draft, pattern, flaws):
        self.draft, self.pattern = draft, pattern
        self.flaw = draft.choice(flaws) if draft.chance(0.5) else None

    def constants(self, *values):
        values = list(values)
        at = self.draft.randrange(len(values))
        if self.flaw == "near constant":
            values[at] *= 1 + self.draft.choice((-1, 1)) * self.draft.choice((1e-6, 1e-4, 1e-2))
        if self.flaw == "fed constant":
            values[at] = self.draft.input(np.float32(values[at]))
        return values

    def in_order(self, *operands):
        return operands[::-1] if self.flaw == "swapped" else operands

    def finish(self, first, last, inner):
        """A step that had both `first` and `last` would hide each of `inner`."""
        leaked = self.draft.choice(inner)
        if self.flaw == "inner read":
            leaked = self.draft.node("Sin", leaked)
        if self.flaw == "inner read by a branch":
            leaked = self.draft.branch(self.draft.input(self.draft.chance(0.5)), leaked)
        if self.flaw in LEAKS:
            self.draft.outputs.append(leaked)
        self.draft.claims.append(Claim(self.pattern, self.flaw, (first.name, last.name)))
        return last


def _gated(draft, x, curve, half, one):
    """x / 2 * (1 + curve), and the tensors on the way."""
    gate = draft.either_way("Add", curve, one)
    a, b, c = draft.sample([x, gate, half], 3)
    product = draft.node("Mul", a, b)
    return draft.either_way("Mul", product, c), [curve, gate, product]


def gelu(draft, x=None):
    x = x or draft.tensor()
    spelling = Spelling(draft, "gelu", (*LEAKS, *CONSTANTS, "swapped"))
    divides = spelling.flaw == "swapped" or draft.chance(0.5)
    root, half, one = spelling.constants(2**0.5 if divides else 0.5**0.5, 0.5, 1.0)
    scaled = draft.node("Div", *spelling.in_order(x, root)) if divides else draft.either_way("Mul", x, root)
    curve = draft.node("Erf", scaled)
    result, inner = _gated(draft, x, curve, half, one)
    return spelling.finish(curve, result, [scaled, *inner])


def tanh_gelu(draft, x=None):
    x = x or draft.tensor()
    spelling = Spelling(draft, "tanh gelu", (*LEAKS, *CONSTANTS, "other power"))
    weight, root, half, one = spelling.constants(0.044715, math.sqrt(2 / math.pi), 0.5, 1.0)
    if spelling.flaw == "other power":
        cube = draft.choice((lambda: draft.node("Pow", x, 2.0), lambda: draft.node("Mul", x, x)))()
    elif draft.chance(0.5):
        cube = draft.node("Pow", x, draft.choice((3.0, 3)))
    else:
        cube = draft.either_way("Mul", draft.node("Mul", x, x), x)
    term = draft.either_way("Mul", cube, weight)
    curve = draft.node("Tanh", draft.either_way("Mul", draft.either_way("Add", x, term), root))
    result, inner = _gated(draft, x, curve, half, one)
    return spelling.finish(curve, result, [cube, term, *inner])


def silu(draft, x=None):
    x = x or draft.tensor()
    spelling = Spelling(draft, "silu", (*LEAKS, "other operand"))
    gate = draft.node("Sigmoid", x)
    other = draft.node("Neg", x) if spelling.flaw == "other operand" else x
    return spelling.finish(gate, draft.either_way("Mul", other, gate), [gate])


def layer_norm(draft):
    x = draft.tensor(range(2, 5), lambda shape: shape[-1] > 2 and shape[-2] > 1)
    spelling = Spelling(draft, "layer norm", (*LEAKS, *CONSTANTS, "swapped", "other axis", "two axes"))
    count = draft.choice((1, 1, 2))
    axes = [axis + draft.choice((0, x.rank)) for axis in draft.sample(range(-count, 0), count)]
    if spelling.flaw == "other axis":
        axes = [-2]
    mean = draft.reduce("ReduceMean", x, axes)
    centred = draft.node("Sub", *spelling.in_order(x, mean))
    if spelling.flaw == "near constant":
        square = draft.node("Pow", centred, 4.0)  # Any nearer has no value below the mean.
    elif spelling.flaw == "fed constant" or draft.chance(0.5):
        square = draft.node("Pow", centred, *spelling.constants(2.0))
    else:
        square = draft.node("Mul", centred, centred)
    if spelling.flaw == "two axes":
        axes = range(count - 3, 0)
    variance = draft.reduce("ReduceMean", square, axes)
    spread = draft.node("Sqrt", draft.either_way("Add", variance, draft.choice((1e-12, 1e-5, 0.1))))
    result = spelling.finish(spread, draft.node("Div", centred, spread), [mean, centred, variance, spread])
    for op in draft.choice(("", "Mul", "Add", "Mul Add", "Mul Add", "Add Mul")).split():
        other = draft.operand(x.shape[-count:]) if draft.chance(0.7) else draft.partner(x)
        result = draft.either_way(op, result, other)
    return result


def _head(draft, shape):
    """A tensor of this shape, by way of transposes and factors."""
    if draft.chance(0.5):
        return draft.of_shape(shape)
    if draft.chance(0.3):
        return draft.either_way("Mul", _head(draft, shape), draft.choice((0.6, -0.4)))
    order = draft.sample(range(len(shape)), len(shape))
    return draft.node("Transpose", _head(draft, [shape[at] for at in np.argsort(order)]), perm=order)


def attention(draft):
    spelling = Spelling(draft, "attention", (*LEAKS, "swapped", "other axis", "scale for each key"))
    query = draft.tensor(range(2, 5), lambda shape: math.prod(shape[:-1]) < 300)
    *batch, queries, depth = query.shape
    keys, width = draft.choice((2, 5, 17, 33)), draft.choice((1, 3, depth))
    if draft.chance(0.1):
        batch = draft.narrower(batch)
    product = scores = draft.node("MatMul", query, _head(draft, (*batch, depth, keys)))
    if spelling.flaw == "scale for each key":
        scores = draft.either_way("Mul", scores, draft.normal(keys, 0.3))
    elif draft.chance(0.8):
        scores = (
            draft.node("Div", scores, depth**0.5)
            if draft.chance(0.5)
            else draft.either_way("Mul", scores, 0.3)
        )
    if draft.chance(0.6):
        mask = draft.normal(draft.narrower(scores.shape))
        if mask.shape[-1:] == (keys,):
            mask[..., 1:][mask[..., 1:] < 0] = draft.choice((-np.inf, -1e4, np.finfo(np.float32).min / 2))
        scores = draft.either_way("Add", scores, draft.input(mask) if draft.chance(0.5) else mask)
    axis = (-2 if spelling.flaw == "other axis" else -1) + draft.choice((0, scores.rank))
    weights = draft.node("Softmax", scores, axis=axis)
    rows = (width, queries) if spelling.flaw == "swapped" else (keys, width)
    result = draft.node("MatMul", *spelling.in_order(weights, _head(draft, (*batch, *rows))))
    spelling.finish(weights, result, [product, weights])
    if draft.chance(0.5):
        return draft.node("Transpose", result, perm=draft.sample(range(result.rank), result.rank))
    return result


def batch_norm(draft, x):
    gain, bias, mean, variance = draft.normal((4, x.shape[1]))
    epsilon = draft.choice((1e-5, 0.1))
    return draft.node("BatchNormalization", x, gain, bias, mean, np.abs(variance) + 0.5, epsilon=epsilon)


def activation(draft, x):
    op, inputs, attributes = draft.choice(
        [
            *((op, (), {}) for op in ("Relu", "Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid")),
            ("LeakyRelu", (), {"alpha": draft.choice((-0.3, 0.2, 1.5))}),
            ("HardSigmoid", (), {"alpha": 0.4, "beta": 0.3}),
            ("Clip", draft.choice(((0.0, 6.0), (-0.5,), (None, 0.7))), {}),
            *[("HardSwish", (), {})] * (draft.opset >= 14),
            *[("Gelu", (), {"approximate": draft.choice(("none", "tanh"))})] * (draft.opset >= 20),
        ]
    )
    return draft.node(op, x, *inputs, **attributes)


def _per_channel(draft, x):
    if draft.chance(0.4):
        return batch_norm(draft, x)
    shape = draft.choice(((), (x.shape[1], *[1] * (x.rank - 2)), (1, x.shape[1], *[1] * (x.rank - 2))))
    return draft.either_way(draft.choice(("Mul", "Add")), x, draft.normal(shape))


def _bias(draft, x):
    return draft.either_way("Add", x, draft.operand(x.shape[-1:]))


def _residual(draft, x):
    return draft.either_way(draft.choice(("Add", "Add", "Sum")), x, draft.of_shape(x.shape))


def _epilogue(draft, pattern, head, links):
    """Some of `links`, an activation, and at times more that may or may not fit in the step."""
    spelling = Spelling(draft, pattern, (*LEAKS, "subtracted", "widened"))
    chain = [head]
    if spelling.flaw == "subtracted":
        chain.append(draft.node("Sub", draft.operand(head.shape), head))
    if spelling.flaw == "widened":
        chain.append(draft.either_way("Add", head, draft.operand((2, *head.shape))))
    for link in [link for link in (*links, activation) if draft.chance(0.6)] or [activation]:
        chain.append(link(draft, chain[-1]))
    result = spelling.finish(head, chain[-1], chain[:-1])
    if draft.chance(0.3):
        return draft.choice((gelu, tanh_gelu, silu, _per_channel, _bias, _residual))(draft, result)
    return result


def convolution(draft):
    x = draft.tensor((3, 4, 4, 4, 5))
    channels, sizes = x.shape[1], x.shape[2:]
    group = draft.choice([1, 1, *(count for count in range(2, channels + 1) if channels % count == 0)])
    features = group * draft.choice((1, 2, 3) if group > 1 else (1, 3, 5, 8, 17))
    kernel, dilations, strides = (
        [draft.choice(among) for _ in sizes] for among in ((1, 1, 2, 3), (1, 1, 2), (1, 1, 2))
    )
    spans = [(width - 1) * step + 1 for width, step in zip(kernel, dilations, strict=True)]
    pads = [draft.randrange(span) for span in spans]
    pads += [
        max(span - size - pad, draft.randrange(span))
        for span, size, pad in zip(spans, sizes, pads, strict=True)
    ]
    weights = draft.normal(
        (features, channels // group, *kernel), (channels // group * math.prod(kernel)) ** -0.5
    )
    inputs = [weights, *[draft.normal(features)] * draft.chance(0.6)]
    inputs = [draft.input(values) if draft.chance(0.05) else values for values in inputs]
    head = draft.node("Conv", x, *inputs, group=group, dilations=dilations, strides=strides, pads=pads)
    return _epilogue(draft, "convolution", head, (_per_channel, _per_channel, _residual))


def product(draft):
    x = draft.tensor(range(2, 5))
    batch = draft.narrower(x.shape[:-2]) if draft.chance(0.3) else ()
    other = draft.operand((*batch, x.shape[-1], *draft.sizes(1)), x.shape[-1] ** -0.5)
    return _epilogue(draft, "product", draft.node("MatMul", x, other), (_bias, _residual))


def gemm(draft):
    x, (columns,) = draft.tensor((2,)), draft.sizes(1)
    flip_a, flip_b = draft.randrange(2), draft.randrange(2)
    rows, depth = x.shape[::-1] if flip_a else x.shape
    inputs = [draft.operand((columns, depth) if flip_b else (depth, columns), depth**-0.5)]
    if draft.chance(0.7):
        inputs.append(draft.operand(draft.narrower((rows, columns))))
    alpha, beta = draft.choices((1.0, 1.0, -0.5), k=2)
    head = draft.node("Gemm", x, *inputs, transA=flip_a, transB=flip_b, alpha=alpha, beta=beta)
    return _epilogue(draft, "gemm", head, (_residual,))


def channel_affine(draft):
    return _epilogue(
        draft, "channel affine", batch_norm(draft, draft.tensor(range(2, 6))), (_per_channel,) * 2
    )


PATTERNS = (gelu, tanh_gelu, silu, layer_norm, attention, convolution, product, gemm, channel_affine)
