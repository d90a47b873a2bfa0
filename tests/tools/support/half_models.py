"""Networks in float16 and bfloat16, and ways to run and compare them."""

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper

from builders import parse_model, save_tensor
from programs import cuelight, report

ROUND = "--round-each-node"
HALVES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}

CNN = """({T}[n,3,12,12] x) => ({T}[n,5] y) {{
    c = Conv<pads=[1,1,1,1]>(x, stem, bias)
    b = BatchNormalization(c, gain, bias, mean, variance)
    r = Relu(b)
    d = Conv<pads=[1,1,1,1], group=16>(r, depthwise)
    k = Clip(d, zero, six)
    e = Conv(k, pointwise)
    s = Add(e, r)
    m = MaxPool<kernel_shape=[2,2], strides=[2,2]>(s)
    j = Concat<axis=1>(m, m)
    g = GlobalAveragePool(j)
    f = Flatten(g)
    l = Gemm<transB=1>(f, classes)
    y = Softmax(l)
}}"""
TRANSFORMER = """({T}[n,6,16] x) => ({T}[n,6,16] y)
    <int64[4] heads = {{0,6,2,8}}, int64[3] flat = {{0,6,16}}> {{
    n = LayerNormalization(x, gain, bias)
    q0 = MatMul(n, wq) q1 = Reshape(q0, heads) q = Transpose<perm=[0,2,1,3]>(q1)
    k0 = MatMul(n, wk) k1 = Reshape(k0, heads) k = Transpose<perm=[0,2,3,1]>(k1)
    v0 = MatMul(n, wv) v1 = Reshape(v0, heads) v = Transpose<perm=[0,2,1,3]>(v1)
    s0 = MatMul(q, k) s1 = Div(s0, six) s = Add(s1, mask) p = Softmax(s)
    a0 = MatMul(p, v) a1 = Transpose<perm=[0,2,1,3]>(a0) a = Reshape(a1, flat)
    r = Add(a, x)
    mu = ReduceMean<axes=[-1]>(r) centred = Sub(r, mu) square = Pow(centred, two)
    spread = ReduceMean<axes=[-1]>(square) deviation = Sqrt(spread) z = Div(centred, deviation)
    u0 = MatMul(z, wq) u = Add(u0, bias) e = Erf(u) g = Mul(u, e)
    y = Add(g, r)
}}"""
NETWORKS = {"cnn": (CNN, (2, 3, 12, 12)), "transformer": (TRANSFORMER, (2, 6, 16))}


def random_values(shape, dtype=np.float16, seed=0, scale=1):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * scale).astype(dtype)


def network(name, half="float16"):
    """The model and an input."""
    text, shape = NETWORKS[name]
    shapes = {
        "stem": (16, 3, 3, 3),
        "depthwise": (16, 1, 3, 3),
        "pointwise": (16, 16, 1, 1),
        "classes": (5, 32),
    }
    shapes |= {"bias": (16,), "gain": (16,), "mean": (16,), "wq": (16, 16), "wk": (16, 16), "wv": (16, 16)}
    weights = {key: random_values(size, float, seed, 0.3) for seed, (key, size) in enumerate(shapes.items())}
    weights |= {
        "variance": np.linspace(0.5, 2, 16),
        "zero": 0,
        "two": 2,
        "six": 6,
        "mask": [0] * 5 + [-np.inf],
    }
    weights = {key: np.array(values, HALVES[half]) for key, values in weights.items()}
    return parse_model(text.format(T=half), weights), random_values(shape, HALVES[half])


def run_any_type(folder, model, x, *options):
    """Through .pb files, as .npy has no bfloat16."""
    onnx.save(model, folder / "model.onnx")
    given = save_tensor(folder / "x.pb", x)
    cuelight("run", folder / "model.onnx", "-i", given, "-o", folder / "out", "--format=pb", *options)
    count = len(list((folder / "out").iterdir()))
    return [numpy_helper.to_array(onnx.load_tensor(folder / f"out/output_{i}.pb")) for i in range(count)]


def same_bits(a, b):
    return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())


def kernels(model, *options):
    return [step["kernel"] for step in report("inspect", model, *options)["schedule"]]
