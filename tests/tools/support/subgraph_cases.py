"""Cases of If, Loop and Scan, and of a model's own functions. The fuzzers start from them too."""

import itertools

import numpy as np

from builders import floats
from reference_cases import by_ort
from staged_models import LOOKUPS, MIXED, MIXED_INPUTS, NO, SQUARES, YES, case, integer, integers, ramp

NESTED_IF = """(bool p, bool q, float[2] x) => (float[?] y, float[2] z) <float[2] w = {10, 20}> {
    y = If(p) <
        then_branch = outer () => (float[?] t) {
            near = Mul(late, w)
            t = If(q) <then_branch = inner () => (float[2] u) { u = Add(near, late) },
                       else_branch = other () => (float[4] u) { u = Concat <axis = 0> (x, near) }>
        },
        else_branch = plain () => (float[2] t) <float[2] own = {7, 8}> { t = Identity(own) }>
    late = Neg(x)
    z = Add(late, w)
}"""

# A Squeeze that only one branch may do, as PyTorch writes it; and a fault among the other's constants.
UNTAKEN = """(float[n,2] x) => (float[?] y) <int64[1] zero = {0}, int64[1] one = {1}, int64[1] odd = {7}> {
    rows = Shape <end = 1> (x)
    single = Equal(rows, one)
    y = If(single) <then_branch = a () => (float[2] t) { t = Squeeze(x, zero) },
                    else_branch = b () => (float[?] e) { bad = Div(odd, zero)  e = Reshape(x, bad) }>
}"""

COUNT_DOWN = """(int64 n, bool c, float x) => (float y, float[?] all) <float one = {1}> {
    y, all = Loop(%s, %s, x) <body = body (int64 i, bool go, float v) => (bool on, float less, float row) {
        less = Sub(v, one)
        on = Greater(less, one)
        at = Cast <to = 1> (i)
        row = Mul(less, at)
    }>
}"""

SWAP = """(int64 n, float[1] a, float[2] b) => (float[?] y, float[?] z) <bool yes = {1}> {
    y, z = Loop(n, yes, a, b) <body = body (int64 i, bool go, float[?] u, float[?] v)
                                    => (bool on, float[?] same, float[?] grown) {
        on = Identity(go)
        same = Identity(v)
        grown = Concat <axis = 0> (u, v)
    }>
}"""

# The inner loop runs i + 1 times, and slices by its counter.
TRIANGLE = """(float[5,3] x) => (float[5,1,3] y) <bool yes = {1}, int64 five = {5}, int64 one = {1},
                                                 int64[1] front = {0}, float[1,3] none = {0, 0, 0}> {
    y = Loop(five, yes) <body = rows (int64 i, bool go) => (bool on, float[1,3] total) {
        on = Identity(go)
        count = Add(i, one)
        total = Loop(count, yes, none) <body = sum (int64 j, bool more, float[1,3] s)
            => (bool still, float[1,3] t) {
            still = Identity(more)
            from = Unsqueeze(j, front)
            to = Add(from, one)
            row = Slice(x, from, to)
            t = Add(s, row)
        }>
    }>
}"""

SCAN = """(float[2] s, float[?,?] a, float[?,?] b) => (float[2] last, float[?,?] sums, float[?,?] products) {
    last, sums, products = Scan(s, a, b) <num_scan_inputs = 2, %s
        body = body (float[2] state, float[2] p, float[2] q)
            => (float[2] next, float[2] copy, float[2] both) {
            next = Add(state, p)
            copy = Neg(next)
            both = Mul(next, q)
        }>
}"""

BATCHED_SCAN = """(int64[2] lengths, float[2,2] s, float[2,3,2] a) => (float[2,2] last, float[2,3,2] sums) {
    last, sums = Scan(lengths, s, a) <num_scan_inputs = 1, directions = [%d],
        body = body (float[2] state, float[2] p) => (float[2] next, float[2] copy) {
            next = Add(state, p)
            copy = Neg(next)
        }>
}"""


def branches():
    for p, q in itertools.product((YES, NO), repeat=2):
        yield case(NESTED_IF, p=p, q=q, x=floats(1, 2))
    yield case(UNTAKEN, [floats(1, 2)], x=floats(1, 2)[None])
    yield case(
        UNTAKEN, "in else_branch of node 'If_2' (If): node 'If_2/else_branch/Div_0' (Div)", x=ramp(3, 2)
    )


def loops():
    x = np.float32(4.5)
    for n, c in itertools.product((-1, 0, 2, 9), (YES, NO)):
        yield case(COUNT_DOWN % ("n", "c"), n=integer(n), c=c, x=np.array(x))
    yield case(COUNT_DOWN % ("", "c"), n=integer(0), c=YES, x=np.array(x))
    yield case(COUNT_DOWN % ("", ""), n=integer(0), c=YES, x=np.array(x))
    yield case(COUNT_DOWN % ("n", ""), n=integer(9), c=NO, x=np.array(x))
    for n in (0, 1, 6):
        yield case(SWAP, n=integer(n), a=floats(1), b=floats(2, 3))
        yield case(SQUARES, n=integer(n), x=floats(-1.1, 0.9))
    yield case(TRIANGLE, [np.cumsum(ramp(5, 3), 0)[:, None]], x=ramp(5, 3))
    listed = """(int64[1] n) => (int64[?,1] y) <bool yes = {1}> {
        y = Loop(n, yes) <body = body (int64[1] i, bool go) => (bool on, int64[1] j) {
            on = Identity(go)  j = Neg(i) }> }"""
    yield case(listed, n=integers(3))
    yield case(MIXED, **MIXED_INPUTS)
    yield case(LOOKUPS, "in iteration 2 of node 'repeat' (Loop): node 'look' (Gather)", ids=integers(0, 1, 2))
    growing = SWAP.replace("y, z = Loop(n, yes, a, b)", "y, z = Loop(n, yes, a)").replace(
        ", float[?] v)", ")"
    )
    growing = growing.replace("Identity(v)", "Concat <axis = 0> (u, u)").replace("(u, v)", "(u, b)")
    yield case(
        growing, "iteration 1 is float32[4], but iteration 0 is", n=integer(2), a=floats(1), b=floats(2, 3)
    )


def scans():
    s = floats(1, 2)
    yield case(SCAN % "", s=s, a=ramp(4, 2), b=ramp(4, 2) + 1)
    for flags in itertools.product((0, 1), repeat=2):
        turned = f"scan_input_directions = [{flags[0]}, 1], scan_output_directions = [{flags[1]}, 0],"
        moved = "scan_input_axes = [0, -1], scan_output_axes = [1, -2],"
        yield case(SCAN % (turned + moved), s=s, a=ramp(3, 2), b=ramp(2, 3))
    nothing = np.zeros((0, 2), np.float32)
    yield case(SCAN % "", [s, nothing, nothing], s=s, a=nothing, b=nothing)
    yield case(
        SCAN % "", "scanned input 1 has length 3, but the first has 4", s=s, a=ramp(4, 2), b=ramp(3, 2)
    )
    yield case(SCAN % "scan_input_axes = [0],", "has 1 entries, but must have 2", s=s, a=nothing, b=nothing)
    for direction in (0, 1):
        yield case(BATCHED_SCAN % direction, opset=8, lengths=integers(3, 2), s=ramp(2, 2), a=ramp(2, 3, 2))


X = floats(-1, 0.5, 3)


def function(text, opset=18, overload=""):
    overload = overload and f'overload: "{overload}",'
    return f'\n<domain: "my", {overload} opset_import: ["": {opset}, "my": 1]>\n{text}'


def calling(nodes, *functions, expected=by_ort, outputs="float[3] y"):
    return case(f"(float[3] x) => ({outputs}) {{ {nodes} }}" + "".join(functions), expected, x=X)


LEAK = function("Leak <slope: float = 0.5> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }")
TWICE = function("Twice <s> (a) => (b) { x = my.Leak <slope: float = @s> (a)  b = my.Leak(x) }")
BOUND = function("Bound (a, low, high) => (b, size) { b = Clip(a, low, high)  size = Abs(b) }")
