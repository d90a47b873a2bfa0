"""Small models that can be sharded in each way, with inputs of two sizes."""

from dataclasses import dataclass, field

import numpy as np
import onnx

from builders import parse_model

# Links that cost nothing, so that even these models gain.
FREE_LINKS = {"placement": "shard", "assume_link": (0, 1e6)}
WIDTH, HEADS = 192, 6


@dataclass
class Sharded:
    graph: str
    weights: dict
    feeds: list
    divided: set = field(default_factory=set)  # Nodes that must be,
    owned: set = field(default_factory=set)  # and nodes that one shard must have alone.
    opset: int = 20

    def save(self, folder):
        model = parse_model(self.graph, self.weights, self.opset)
        model.ir_version = 10
        model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
        onnx.save(model, folder / "model.onnx")
        return folder / "model.onnx"


_random = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return (_random.standard_normal(shape) / max(shape[0], shape[-1]) ** 0.5).astype(dtype)


def rows(dtype=np.float32):
    return [{"x": 9 * normal(batch, length, WIDTH, dtype=dtype)} for batch, length in ((1, 37), (3, 1))]


def _encoder(attention, divided, dtype=np.float32, opset=20):
    kind = "float" if dtype == np.float32 else "float16"
    heads = " ".join(
        f"""[{n}] {n}0 = MatMul(x, w{n})  {n}1 = Add({n}0, bias)  {n}2 = Reshape({n}1, split)
            {n} = Transpose <perm = [0, 2, 1, 3]> ({n}2)"""
        for n in "qkv"
    )
    graph = f"""({kind}[b,n,{WIDTH}] x) => ({kind}[b,n,{WIDTH}] y) {{ {heads} {attention}
        back = Transpose <perm = [0, 2, 1, 3]> (seen)  joined = Reshape(back, join)
        [out] o = MatMul(joined, wo)  r = Add(o, x)  h = LayerNormalization(r, bias)
        [gate] g = MatMul(h, wg)  bent = Gelu(g)  [up] u = MatMul(h, wu)  both = Mul(bent, u)
        [down] d = MatMul(both, wd)  y = Add(d, h) }}"""
    sizes = dict.fromkeys(("wq", "wk", "wv", "wo"), (WIDTH, WIDTH))
    sizes |= {"wg": (WIDTH, 500), "wu": (WIDTH, 500), "wd": (500, WIDTH), "bias": (WIDTH,)}
    weights = {name: normal(*shape, dtype=dtype) for name, shape in sizes.items()}
    weights |= {"split": np.array([0, 0, HEADS, -1]), "join": np.array([0, 0, -1])}
    if "mask" in attention:
        weights["mask"] = normal(HEADS, 1, 1, dtype=dtype)
    return Sharded(graph, weights, rows(dtype), {"q", "k", "v", "out", "gate", "down", divided}, opset=opset)


_SPELT_OUT = """turned = Transpose <perm = [0, 1, 3, 2]> (k)  scores = MatMul(q, turned)
    masked = Add(scores, mask)  [attend] p = Softmax(masked)  seen = MatMul(p, v)"""


def _convolutions():
    """The 3x3 one takes Winograd's way, and an outlier makes it sum some tiles again."""
    graph = """(float[b,32,24,24] x) => (float[b,?] y) {
        [wide] a = Conv <pads = [1, 1, 1, 1]> (x, w1)  n = BatchNormalization(a, s, m, m, s)  r = Relu(n)
        [point] p = Conv(r, w2, m)  added = Add(p, r)  [strided] c = Conv <strides = [2, 2]> (added, w3)
        pooled = GlobalAveragePool(c)  flat = Flatten(pooled)
        [last] y = Gemm <transB = 1> (flat, w4, c4) }"""
    weights = {"w1": normal(384, 32, 3, 3), "w2": normal(384, 384, 1, 1), "w3": normal(100, 384, 2, 2)}
    weights |= {"s": 1 + abs(normal(384)), "m": normal(384), "w4": normal(1000, 100), "c4": normal(1000)}
    weights["w1"][:96, 0] = 0  # So only some filters meet the outlier.
    feeds = [{"x": normal(batch, 32, 24, 24)} for batch in (1, 2)]
    feeds[1]["x"][0, 0, 5, 5] = 1e4
    return Sharded(graph, weights, feeds, {"wide", "point", "strided", "last"})


def _quantised():
    graph = f"""(float[b,n,{WIDTH}] x) => (float[b,n,?] y) {{
        [bits] h = com.microsoft.MatMulNBits <K = {WIDTH}, N = 320, bits = 4, block_size = 32,
                                              accuracy_level = 4> (x, codes, scales, zeros)
        q, scale, zero = DynamicQuantizeLinear(h)  [bytes] sums = MatMulInteger(q, w, zero, wz)
        f = Cast <to = 1> (sums)  both = Mul(scale, ws)  scaled = Mul(f, both)  y = Add(scaled, ws) }}"""
    weights = {"codes": _random.integers(0, 256, (320, 6, 16), np.uint8), "scales": normal(320 * 6)}
    weights |= {"zeros": _random.integers(0, 256, 320 * 3, np.uint8), "ws": normal(250)}
    weights |= {
        "w": _random.integers(-60, 60, (320, 250), np.int8),
        "wz": _random.integers(-3, 3, 250, np.int8),
    }
    return Sharded(graph, weights, rows(), {"bits", "bytes"})


def _towers():
    def tower(n):
        return f"""[{n}] {n}0, {n}1 = LSTM <hidden_size = 64> (x, w{n}, r{n})  {n}2 = Squeeze({n}0, one)
                   {n}3 = MatMul({n}2, m{n})  {n} = Softmax({n}3)"""

    graph = f"""(float[n,b,{WIDTH}] x) => (float[n,b,?] y) {{
        {tower("left")} {tower("right")} y = Concat <axis = -1> (left, right) }}"""
    weights = {"one": np.array([1])}
    for n in ("left", "right"):
        weights |= {f"w{n}": normal(1, 256, WIDTH), f"r{n}": normal(1, 256, 64), f"m{n}": normal(64, 64)}
    return Sharded(graph, weights, rows(), owned={"left", "right"})


def _control_flow():
    graph = f"""(float[b,n,{WIDTH}] x) => (float[b,n,{WIDTH}] y) <int64 three = {{3}}, bool yes = {{1}}> {{
        [first] a = MatMul(x, w)
        y = Loop(three, yes, a) <body = body (int64 i, bool go, float[?,?,?] v)
            => (bool on, float[?,?,?] next) {{
            on = Identity(go)  is_later = Cast <to = 9> (i)
            next = If(is_later) <then_branch = p () => (float[?,?,?] t) {{ [later] t = MatMul(v, u) }},
                                 else_branch = q () => (float[?,?,?] e) {{ [again] e = MatMul(v, w) }}>
        }}> }}"""
    weights = {"w": normal(WIDTH, WIDTH), "u": normal(WIDTH, WIDTH)}
    return Sharded(graph, weights, rows(), {"first", "later", "again"})


def _tables():
    """`tied` is read by rows too, so it must stay whole."""
    graph = """(int64[b,n] ids) => (float[?,?] y) {
        [lookup] e = Gather(table, ids)  [mix] h = MatMul(e, w)  t = Gather(tied, ids)  s = Add(h, t)
        flat = Flatten <axis = 2> (s)  [head] y = Gemm <transB = 1> (flat, tied) }"""
    weights = {"table": normal(300, WIDTH), "tied": normal(40, WIDTH), "w": normal(WIDTH, WIDTH)}
    feeds = [{"ids": _random.integers(0, 40, shape)} for shape in ((1, 9), (2, 1))]
    return Sharded(graph, weights, feeds, {"lookup", "mix"})


SHARDED = {
    "encoder": _encoder(_SPELT_OUT, "attend"),
    "float16 encoder": _encoder(_SPELT_OUT, "attend", np.float16),
    "Attention": _encoder("[attend] seen = Attention <is_causal = 1> (q, k, v)", "attend", opset=23),
    "convolutions": _convolutions(),
    "quantised": _quantised(),
    "towers": _towers(),
    "control flow": _control_flow(),
    "tables": _tables(),
}
