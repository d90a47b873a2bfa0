"""A model's own functions, and sparse weights."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from builders import floats
from reference_cases import check_cases
from staged_models import NO, YES, case, integers, ramp
from subgraph_cases import BOUND, LEAK, TWICE, X, calling, function


def test_calls_stand_for_their_functions_nodes(tmp_path):
    def leaked(slope):
        return [np.where(X < 0, X * np.float32(slope), X)]

    table = function("Table () => (t) { t = Constant <value = float[3] {1, 2, 3}> () }")
    pick = function("""Pick <slope> (c, a) => (b) {
        b = If(c) <then_branch = t () => (float[3] u) { u = LeakyRelu <alpha: float = @slope> (a) },
                   else_branch = e () => (float[3] u) <float[3] w = {1, 2, 3}> { u = Mul(a, w) }> }""")
    picks = (
        "(bool c, float[3] x) => (float[3] y) { h = my.Pick <slope = 2.0> (c, x)  y = my.Pick(c, h) }" + pick
    )
    old = function("Old (a) => (b) { b = Softmax <axis = 0> (a) }", opset=11)
    whole = np.exp(ramp(2, 3)) / np.exp(ramp(2, 3)).sum()
    cases = [
        calling("y = my.Leak(x)", LEAK, expected=leaked(0.5)),
        calling("y = my.Leak <slope = 0.25> (x)", LEAK, expected=leaked(0.25)),
        calling("y = my.Twice <s = 3.0> (x)", TWICE, LEAK, expected=leaked(1.5)),
        calling("y = my.Twice(x)", TWICE, LEAK, expected=leaked(0.25)),
        calling(
            "h = Constant <value = float {1}> ()  y = my.Bound(x, , h)", BOUND, expected=[np.minimum(X, 1)]
        ),
        calling('"", y = my.Bound(x)', BOUND, expected=[abs(X)]),
        calling("a = my.Table()  b = my.Table()  y = Sum(a, b, x)", table, expected=[X + floats(2, 4, 6)]),
        calling(
            "y, z = my.Same(x)",
            function("Same (a) => (a, a) {}"),
            expected=[X, X],
            outputs="float[3] y, float[3] z",
        ),
        calling(
            "h = my.F:one(x)  y = my.F:two(h)",
            function("F (a) => (b) { b = Neg(a) }", overload="one"),
            function("F (a) => (b) { b = Relu(a) }", overload="two"),
            expected=[floats(1, 0, 0)],
        ),
        case(picks, leaked(0.02), c=YES, x=X),
        case(picks, [X * floats(1, 4, 9)], c=NO, x=X),
        case("(float[2,3] x) => (float[2,3] y) { y = my.Old(x) }" + old, [whole], x=ramp(2, 3)),
    ]
    check_cases(tmp_path, cases)


def test_faulty_functions_are_refused(tmp_path):
    doubling = [function(f"F{n} (a) => (b) {{ h = my.F{n + 1}(a)  b = my.F{n + 1}(h) }}") for n in range(40)]
    cases = [
        calling("y = my.F(x)", function("F (a) => (b) { b = my.F(a) }"), expected="a function calls itself"),
        calling(
            "y = my.F0(x)",
            *doubling,
            function("F40 (a) => (b) { b = Neg(a) }"),
            expected="expand past the limit",
        ),
        calling(
            "y = my.F(x)", function("F (a) => (b) { b = Blur(a) }"), expected="unsupported operator: Blur"
        ),
        calling(
            "[call] y = my.F(x)",
            function("F (a) => (b) { [inner] b = Neg(x) }"),
            expected="node 'call/inner'",
        ),
        calling("y = my.Leak(x, x)", LEAK, expected="it has 2 inputs"),
        calling("y = my.Leak(x)", LEAK, LEAK, expected="function 'Leak': it is defined twice"),
        calling("y = my.Leak:other(x)", LEAK, expected="unsupported operator: my.Leak:other"),
    ]
    check_cases(tmp_path, cases)


def test_sparse_weights_are_made_dense(tmp_path):
    def sparse(indices, expected, dims=(2, 3)):
        made = case("(float[2,3] x) => (float[2,3] y) { y = Add(x, w) }", expected, x=ramp(2, 3))
        values = numpy_helper.from_array(floats(5, 7), "w")
        tensor = helper.make_sparse_tensor(values, numpy_helper.from_array(indices), dims)
        made.model.graph.sparse_initializer.append(tensor)
        return made

    dense = [ramp(2, 3) + floats(0, 5, 0, 0, 0, 7).reshape(2, 3)]
    constant = sparse(integers(1, 5), dense)
    node = onnx.helper.make_node(
        "Constant", [], ["w"], sparse_value=constant.model.graph.sparse_initializer.pop()
    )
    constant.model.graph.node.append(node)
    cases = [
        sparse(integers(1, 5), dense),
        sparse(integers(0, 1, 1, 2).reshape(2, 2), dense),
        constant,
        sparse(integers(1, 6), "index 6 lies outside"),
        sparse(integers(1, 5), "past the limit of 2 GiB", dims=(2**17, 2**17)),
    ]
    check_cases(tmp_path, cases)
