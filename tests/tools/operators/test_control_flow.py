"""If, Loop, Scan, sequences, optionals and shapes that depend on data."""

import numpy as np
import onnx
import pytest

from builders import floats
from programs import failure
from reference_cases import by_ort, by_reference, check_cases
from staged_models import (
    SQUARES,
    YES,
    case,
    integer,
    integers,
    parse,
    ramp,
    save,
)
from subgraph_cases import branches, loops, scans


def sequences():
    three = [ramp(2), ramp(3), ramp(1)]

    def one(call, output="seq(float[])", expected=by_ort, s=three, at=0):
        text = f"(seq(float[]) s, float[2] x, int64 at) => ({output} y) {{ y = {call} }}"
        return case(text, expected, s=s, x=floats(8, 9), at=integer(at))

    for at in (-3, -1, 0, 2):
        yield one("SequenceAt(s, at)", "float[?]", at=at)
        yield one("SequenceErase(s, at)", at=at)
        yield one("SequenceInsert(s, x, at)", at=at)
    yield one("SequenceInsert(s, x, at)", at=3)
    yield one("SequenceInsert(s, x)", expected=[[floats(8, 9)]], s=[])
    yield one("SequenceErase(s)")
    yield one("SequenceLength(s)", "int64")
    yield one("ConcatFromSequence <axis = -1> (s)", "float[?]")
    yield one("ConcatFromSequence <axis = -1, new_axis = 1> (s)", "float[?,?,?]", s=[ramp(2, 3), -ramp(2, 3)])
    yield one("SequenceAt(s, at)", expected="position 3 is out of range for a sequence of 3", at=3)
    yield one("SequenceErase(s)", expected="out of range for a sequence of 0", s=[])
    yield one("SequenceInsert(s, at)", expected="a sequence of float32 cannot hold a tensor of int64")
    yield one("ConcatFromSequence <axis = 0, new_axis = 1> (s)", expected="element 1 is float32[3]")
    yield one("SequenceLength(x)", expected="its first input is a tensor, but must be a sequence")
    yield one("Relu(s)", expected="input 0 is a sequence, but must be a tensor")
    yield one("Identity(s)", expected="is a sequence of int64, but the model takes", s=[integers(1)])
    # Two sequences that grow from one do not see each other's element.
    forked = """(float[2] x) => (seq(float[]) a, seq(float[]) b, seq(float[]) s) {
        s = SequenceConstruct(x)  n = Neg(x)  a = SequenceInsert(s, x)  b = SequenceInsert(s, n) }"""
    yield case(forked, x=floats(1, 2))
    split = "(float[3,5] x, int64[%s] by) => (seq(float[]) y) { y = SplitToSequence <axis = 1> (x, by) }"
    yield case(split % "?", x=ramp(3, 5), by=integers(2, 0, 3))
    yield case(split.replace("[%s]", ""), x=ramp(3, 5), by=integer(2))
    yield case(split % "?", "does not add up", x=ramp(3, 5), by=integers(2**62, 2**62, 5))


def optionals():
    text = """(float[2] x, optional(float[2]) o) => (float[2] y, optional(float[2]) same) {
        there = OptionalHasElement(o)
        y = If(there) <then_branch = a () => (float[2] t) { v = OptionalGetElement(o)  t = Add(x, v) },
                       else_branch = b () => (float[2] e) { e = Neg(x) }>
        same = Identity(o)
    }"""
    x = floats(1, 2)
    yield case(text, [x + x, x], x=x, o=x)
    yield case(text, [-x, None], x=x, o=None)
    yield case(text, [-x, None], x=x)
    yield case("(optional(float[2]) o) => (float[2] y) { y = OptionalGetElement(o) }", "is empty", o=None)


def computed_shapes():
    # The shape comes through a convolution, a large tensor, and a TopK of a computed count.
    text = """(float[1,1,200,200] x) => (float[?] y, float[?,?] z)
        <float[1,1,1,1] w = {2}, float limit = {1.999}, int64[1] flat = {-1}> {
        c = Conv(x, w)
        high = Greater(c, limit)
        ones = Cast <to = 7> (high)
        sum = ReduceSum(ones)
        count = Reshape(sum, flat)
        all = Reshape(c, flat)
        y, places = TopK(all, count)
        size = Shape(y)
        square = Concat <axis = 0> (size, count)
        z = Expand(y, square)
    }"""
    yield case(text, x=ramp(1, 1, 200, 200))
    yield case(text, x=np.zeros((1, 1, 200, 200), np.float32))
    # From shapes alone, but by way of more than is folded otherwise.
    text = """(float[n] x) => (int64[?] y) <int64 zero = {0}, int64 one = {1}, int64 step = {9000}> {
        n = Size(x)  all = Range(zero, n, one)  top = ReduceMax <keepdims = 0> (all)
        y = Range(zero, top, step) }"""
    yield case(text, x=ramp(30000))
    text = """(float[n] x) => (float[?] y, int64[n] ones) {
        n = Shape(x)  ones = ConstantOfShape <value = int64[1] {1}> (n)  sum = ReduceSum(ones)
        y = Reshape(x, sum) }"""
    yield case(text, x=ramp(30000))


@pytest.mark.parametrize("options", [[], ["--no-fuse", "--streams", "2"]], ids=["default", "unfused"])
@pytest.mark.parametrize("cases", [branches, loops, scans, sequences, optionals, computed_shapes])
def test_models_with_stages(tmp_path, cases, options):
    check_cases(tmp_path, cases(), *options)


def test_a_shadowed_name_means_the_innermost_tensor(tmp_path):
    text = """(int64 n, float[1] x) => (float[1] y) <bool yes = {1}> {
        y = Loop(n, yes, x) <body = body (int64 n, bool go, float[1] x) => (bool on, float[1] next) {
            on = Identity(go)  next = Add(x, x) }> }"""
    check_cases(tmp_path, [case(text, by_reference, n=integer(3), x=floats(1))])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Clip(last", "Clip(square", "tensor 'square' is not an input"),
        ("Neg(v)", "Neg(last)", "cycle"),
        ("Neg(v)", "Blur(v)", "unsupported operator: Blur (node 'flip')"),
        ("n, yes, first", "n, yes", "its body has 3 inputs, but must have 2"),
        ("last, all = Loop", "last, all, more = Loop", "its body has 3 outputs, but must have 4"),
        ("<body =", "<corpus =", "unknown attribute 'corpus'"),
    ],
)
def test_a_malformed_loop_is_refused_at_load(tmp_path, old, new, message):
    assert message in failure("compile", save(tmp_path, SQUARES.replace(old, new)), "-o", tmp_path / "plan")


@pytest.mark.parametrize("depth", [64, 65, 100])
def test_nesting_has_a_limit(tmp_path, depth):
    model = parse("(bool c, float[1] x) => (float[1] y) { y = Neg(x) }")
    graph = model.graph
    for _ in range(depth):
        node = graph.node[0]
        node.CopyFrom(onnx.helper.make_node("If", ["c"], ["y"]))
        for name in ("else_branch", "then_branch"):
            graph = node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
            graph.node.add(op_type="Neg", input=["x"], output=["y"])
            graph.output.add(name="y")
    nested = case("() => () {}", [floats(-2)] if depth <= 64 else "limit of 64 levels", c=YES, x=floats(2))
    nested.model = model
    check_cases(tmp_path, [nested])
