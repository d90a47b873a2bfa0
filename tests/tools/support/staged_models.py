"""Models with subgraphs, sequences and computed shapes, in ONNX's text syntax."""

import numpy as np
import onnx

from builders import floats
from reference_cases import Case, by_ort


def parse(text, opset=18):
    head = f'<ir_version: 10, opset_import: ["": {opset}, "my": 1]> test '
    return onnx.parser.parse_model(head + text)


def case(text, expected=by_ort, opset=18, **inputs):
    return Case(parse(text, opset), inputs, expected)


def save(folder, text):
    onnx.save(parse(text), folder / "model.onnx")
    return folder / "model.onnx"


def integer(value):
    return np.array(value, np.int64)


def integers(*values):
    return np.array(values, np.int64)


def ramp(*shape):
    return np.sin(np.arange(np.prod(shape), dtype=np.float32) * 1.7 + 0.3).reshape(shape)


YES, NO = np.array(True), np.array(False)

# Squares x, n times. `all` has each square, and `y` is the last one, clipped.
SQUARES = """(int64 n, float[2] x) => (float[2] y, float[?,2] all) <bool yes = {1}, float top = {9}> {
    [start] first = Abs(x)
    [repeat] last, all = Loop(n, yes, first) <body = body (int64 i, bool go, float[2] v)
                                                   => (bool on, float[2] square, float[2] row) {
        [keep] on = Identity(go)
        [flip] minus = Neg(v)
        [multiply] square = Mul(minus, minus)
        [root] row = Sqrt(square)
    }>
    [clip] y = Clip(last, , top)
}"""

# Work before, in and after a loop, a sequence, and a shape that depends on the data.
MIXED = """(float[n,8] x, float[8,8] w) => (float[?,8] y, int64[2,?] where)
    <bool yes = {1}, int64 three = {3}> {
    [project] a = MatMul(x, w)
    [bend] b = Tanh(a)
    [empty] none = SequenceEmpty()
    [repeat] last, list = Loop(three, yes, b, none) <body = body
        (int64 i, bool go, float[?,8] v, seq(float[]) s)
        => (bool on, float[?,8] next, seq(float[]) longer) {
        [keep] on = Identity(go)
        [mix] m = MatMul(v, w)
        [step] next = Add(m, x)
        [append] longer = SequenceInsert(s, next)
    }>
    [more] c = Sigmoid(last)
    [again] d = MatMul(c, w)
    [final] whole = SequenceInsert(list, d)
    [join] joined = ConcatFromSequence <axis = 0> (whole)
    [last] y = MatMul(joined, w)
    [positive] r = Relu(y)
    [find] where = NonZero(r)
}"""
MIXED_INPUTS = {"x": ramp(3, 8), "w": ramp(8, 8) / 2}

# Looks up ids[i] in iteration i.
LOOKUPS = """(int64[3] ids) => (float[3] y) <bool yes = {1}, int64 three = {3}, float[2] table = {5, 6}> {
    [repeat] y = Loop(three, yes) <body = body (int64 i, bool go) => (bool on, float found) {
        on = Identity(go)
        id = Gather(ids, i)
        [look] found = Gather(table, id)
    }>
}"""

ENDLESS = """(float[1] x) => (float[1] y) <bool yes = {1}> {
    [forever] y = Loop(, yes, x) <body = body (int64 i, bool go, float[1] v) => (bool on, float[1] next) {
        on = Identity(go)
        next = %s(v)
    }>
}"""
ONE = floats(1)
