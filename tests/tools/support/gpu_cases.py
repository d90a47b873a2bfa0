"""One-node cases for each of the GPU's kernels, by family."""

import itertools
from functools import partial

import ml_dtypes
import numpy as np
import onnx

from reference_cases import one_node

RANDOM = np.random.default_rng(0)
EDGES = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 2, 0.5, -2.5, 100, -100, 3e38, 1e-30], np.float32)
WHOLE = np.array([0, 1, -1, 7, -128, 300, 2**31 - 1, -(2**31), 2**62 + 1, -(2**63)])
TRUTH = np.array([True, False])
UNARY = "Relu LeakyRelu Clip Sigmoid Tanh HardSigmoid HardSwish Gelu"
UNARY += " Neg Abs Sqrt Reciprocal Exp Log Erf Sin Cos Floor Ceil IsNaN"
BINARY = "Add Sub Mul Max Min Equal Less LessOrEqual Greater GreaterOrEqual"
REDUCTIONS = "ReduceSum ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare"
TYPES = [
    np.float32,
    np.float16,
    ml_dtypes.bfloat16,
    bool,
    np.int8,
    np.uint8,
    np.int16,
    np.uint16,
    np.int32,
    np.uint32,
    np.int64,
]


def normal(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


def flawed(*shape):
    values = normal(*shape)
    values.flat[[1, values.size // 2, -1]] = np.nan, np.inf, -np.inf
    return values


def elementwise():
    yield from (one_node(op, EDGES) for op in UNARY.split())
    yield one_node("Gelu", EDGES, approximate="tanh")
    yield one_node("Swish", EDGES, opset=24)
    for op in [*BINARY.split(), "Div", "Pow", "Sum"]:
        yield one_node(op, EDGES[:, None], EDGES)
    for op in BINARY.split():
        yield from (one_node(op, WHOLE.astype(dtype)[:, None], WHOLE.astype(dtype)) for dtype in TYPES[4:])
    yield from (one_node(op, TRUTH[:, None], TRUTH) for op in ("And", "Or", "Xor"))
    yield from (one_node(op, WHOLE) for op in ("Neg", "Abs"))
    yield one_node("Not", TRUTH)
    yield one_node("Sum", normal(2, 1, 3), normal(4, 1), normal(3), normal(2, 4, 3))
    yield one_node("PRelu", flawed(2, 3, 4), normal(3, 1))
    yield from (one_node("Where", TRUTH[:, None], values, values[::-1].copy()) for values in (EDGES, WHOLE))
    yield one_node("BatchNormalization", flawed(2, 3, 4), normal(3), normal(3), normal(3), normal(3) ** 2)


def halves():
    """Each case of float32 once more, in float16."""
    for case in (*elementwise(), *rows(), *windows()):
        (node,) = case.model.graph.node
        if next(iter(case.inputs.values())).dtype != np.float32 or node.op_type == "Conv":
            continue
        attributes = {it.name: onnx.helper.get_attribute_value(it) for it in node.attribute}
        with np.errstate(over="ignore"):
            inputs = [it.astype(np.float16) if it.dtype == np.float32 else it for it in case.inputs.values()]
        yield one_node(node.op_type, *inputs, opset=case.model.opset_import[0].version, **attributes)


def casts():
    for dtype in TYPES:
        number = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        yield one_node("Cast", EDGES, to=number)
        if dtype != ml_dtypes.bfloat16:
            yield one_node("Cast", WHOLE, to=number)
            yield one_node("CastLike", WHOLE.clip(-999, 999).astype(dtype), EDGES)


def movement():
    for dtype in (np.uint8, np.float16, np.float32, np.float64):
        x = (100 * normal(2, 8, 4, 6) ** 2 % 200).astype(dtype)
        yield one_node("Transpose", x, perm=[2, 0, 3, 1])
        yield one_node("Slice", x, [-1, 1], [-99, 7], [3, 1], [-2, 3])
        yield one_node("Concat", x, x[:, :0], x[:, :3].copy(), axis=1)
        yield one_node("Split", x, [1, 0, 5], axis=3, outputs=3)
        yield one_node("Pad", x, [0, 1, -1, 2, 1, -3, 0, 0], dtype(7))
        yield one_node("Gather", x, np.array([[-4, 3], [0, 0]], np.int32), axis=2)
    yield one_node("DepthToSpace", x, blocksize=2)
    yield one_node("SpaceToDepth", x, blocksize=2)
    yield one_node("Expand", normal(3, 1), [2, 1, 5])
    yield one_node("Tile", normal(2, 3), [3, 2])
    yield one_node("ConstantOfShape", [300, 4000], value=onnx.numpy_helper.from_array(np.array([-3])))
    yield one_node("GatherElements", x, RANDOM.integers(-8, 8, (2, 3, 2, 5)), axis=1)
    yield one_node("GatherND", x, RANDOM.integers(-4, 4, (2, 5, 2)), batch_dims=1)


def rows():
    for x in (normal(3, 70, 5), flawed(3, 70, 5)):
        for op in REDUCTIONS.split():
            yield from (one_node(op, x, axes) for axes in ([1], [0, 2]))
        yield from (one_node(op, x, axis=axis) for op in ("Softmax", "LogSoftmax") for axis in (1, 2))
        yield from (one_node(op, x) for op in ("GlobalAveragePool", "GlobalMaxPool"))
        yield one_node("LayerNormalization", x + 30, normal(70, 5), normal(70, 5), axis=1, outputs=3)
        yield one_node("RMSNormalization", x, normal(5), opset=23)


def windows():
    settings = {
        "kernel_shape": [3, 2],
        "strides": [2, 1],
        "pads": [1, 0, 2, 1],
        "dilations": [1, 2],
        "ceil_mode": 1,
    }
    yield one_node("MaxPool", flawed(2, 3, 8, 7), **settings)
    yield from (
        one_node("AveragePool", flawed(2, 3, 8, 7), count_include_pad=way, **settings) for way in (0, 1)
    )
    for dtype in (np.float32, np.float16):
        x, bias = normal(2, 6, 9, 8, dtype=dtype), normal(4, dtype=dtype)
        for constants in ((), (1, 2)):
            for weights, attributes in (
                ((4, 6, 1, 1), {}),
                ((4, 6, 1, 1), {"strides": [2, 2]}),
                ((4, 3, 3, 2), {"group": 2, "pads": [1, 1, 1, 1], "dilations": [2, 1]}),
                ((4, 6, 3, 3), {"pads": [0, 2, 1, 0], "strides": [1, 2]}),
            ):
                yield one_node(
                    "Conv", x, normal(*weights, dtype=dtype), bias, constants=constants, **attributes
                )
        yield one_node("Conv", x[0], normal(5, 9, 3, dtype=dtype))


def products():
    for dtype in (np.float32, np.float16):
        for a, b in (((5,), (5,)), ((2, 3, 4, 5), (5, 6)), ((4, 5), (3, 5, 1)), ((2, 1, 4, 5), (3, 5, 6))):
            yield one_node("MatMul", normal(*a, dtype=dtype), normal(*b, dtype=dtype))
        for c, beta in (((4,), 1.0), ((4, 1), 1.0), ((), 2.0)):
            operands = (normal(*shape, dtype=dtype) for shape in ((5, 4), (4, 5), c))
            yield one_node("Gemm", *operands, transA=1, transB=1, alpha=0.5, beta=beta)


def attention():
    node = partial(one_node, "Attention", opset=24)
    for past, is_causal, shared in itertools.product((None, 0, 3), (0, 1), (1, 2)):
        cache = [] if past is None else [None, normal(2, 2, past, 5), normal(2, 2, past, 3)]
        options = {"outputs": 1 + 2 * is_causal, "is_causal": is_causal}
        yield node(normal(2, 2 * shared, 7, 5), normal(2, 2, 6, 5), normal(2, 2, 6, 3), *cache, **options)
        options |= {"q_num_heads": 2 * shared, "kv_num_heads": 2}
        yield node(normal(2, 7, 10 * shared), normal(2, 6, 10), normal(2, 6, 6), *cache, **options)
    q, k, v = flawed(2, 6, 7, 5), normal(2, 3, 11, 5), normal(2, 3, 11, 3)
    allowed = (normal(2, 6, 7, 11) > 0) & (np.arange(7) != 3)[:, None]
    added = np.where(allowed, normal(2, 6, 7, 11), -np.inf).astype(np.float32)
    for mask in (allowed, allowed[:, :1, :1], added, added[0, 0, 0], added[..., :6], allowed.astype(np.int8)):
        yield node(q, k, v, mask, is_causal=1)
        yield node(q, k, v, mask, softcap=0.3, scale=2.0)
    yield node(q, k, v, allowed[0, 0, :, :1], opset=23)
    yield node(*(it.astype(np.float16) for it in (q, k, v, added)))


FAMILIES = {
    family.__name__: list(family())
    for family in (elementwise, halves, casts, movement, rows, windows, products, attention)
}
