"""Ordinary operators, sequences and control flow on tensors of strings."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from builders import parse_model, save_tensor
from contrib_cases import contrib_node
from programs import report
from reference_cases import Case, check_cases, one_node
from text_cases import strings, words


def integers(*values):
    return np.array(values, np.int64)


def moving_cases(random, **options):
    x, row = words(random, 2, 3, 4), words(random, 4)

    def node(op, *inputs, **attributes):
        return one_node(op, *inputs, **attributes, **options)

    return [
        node("Identity", x),
        node("Reshape", x, integers(0, -1)),
        node("Flatten", x, axis=2),
        node("Squeeze", x[:1], integers(0)),
        node("Unsqueeze", strings("a"), integers(0, 1)),
        node("Shape", x, start=1),
        node("Size", x),
        node("Concat", x, words(random, 2, 0, 4), words(random, 2, 1, 4), axis=1),
        node("Split", x, integers(1, 0, 3), axis=2, outputs=3),
        node("Slice", x, integers(-1, 1), integers(-9, 3), integers(2, 1), integers(-2, 1)),
        node("Slice", x, integers(1), integers(1)),
        node("Gather", x, integers(2, -1, 0, 0).reshape(2, 2), axis=2),
        # ONNX Runtime copies only the first string of each slice.
        node("Gather", x, integers(2, 0), axis=1, expected=[x[:, [2, 0]]]),
        node("Gather", row, np.array(1)),
        node("GatherElements", x, random.integers(-3, 3, (2, 5, 4)), axis=1),
        node("GatherND", x, integers(1, 2, 0, -1).reshape(2, 2)),
        node("Scatter", row, integers(3, 0), words(random, 2), opset=10),
        node("ScatterElements", row, integers(-1, 0), words(random, 2)),
        node(
            "ScatterElements",
            x,
            random.integers(3, size=(2, 7, 3)),
            words(random, 2, 7, 3),
            axis=1,
            reduction="add",
        ),
        node("ScatterND", x, integers(1, 2, 0, 0).reshape(2, 2), words(random, 2, 4)),
        node("ScatterND", x, integers(1, 2, 0, 0, 1, 2).reshape(3, 2), words(random, 3, 4), reduction="add"),
        node("Transpose", x, perm=[2, 0, 1]),
        node("Tile", x, integers(2, 1, 3)),
        node("Expand", row, integers(2, 3, 1)),
        node("Where", random.integers(2, size=(3, 1)).astype(bool), x, row),
        node("Equal", words(random, 30, 1), words(random, 40)),
        node("Equal", strings(""), strings(["", "a"])),
        node("Compress", x, np.array([True, False, True]), axis=1),
        node("Unique", words(random, 3000), outputs=4),
        node("Unique", x, outputs=4, sorted=0),
        node("Unique", strings(["b", "", "a"])[random.integers(3, size=(20, 2))], outputs=4, axis=0),
        node("OneHot", integers(0, 2, -1, 7), np.array(3), strings(["off", "on"])),
        node("ReverseSequence", x, integers(2, 1, 0)),
    ]


@pytest.mark.parametrize("constants", [(), (0,)])
def test_moving_and_comparing(tmp_path, constants):
    check_cases(tmp_path, moving_cases(np.random.default_rng(4), constants=constants))


def test_gaps_are_empty_strings(tmp_path):
    x = strings([["a", "b"], ["c", "d"]])
    cases = [
        one_node("Trilu", x, expected=[strings([["a", "b"], ["", "d"]])]),
        one_node("Pad", x[0], integers(1, 0), expected=[strings(["", "a", "b"])]),
        one_node("Pad", x[0], integers(0, 1), strings("-"), expected=[strings(["a", "b", "-"])]),
    ]
    check_cases(tmp_path, cases)


def test_casts(tmp_path):
    random = np.random.default_rng(5)
    reals = [0.1, 1 / 3, 1e20, 123456789.123, -0.0, np.nan, np.inf, -np.inf, 1e-7, 100, 1e-5, 1e-4, 1e8]
    reals += list(random.standard_normal(200) * 10.0 ** random.integers(-9, 9, 200))
    with np.errstate(over="ignore"):
        numbers = [np.array(reals, dtype) for dtype in ("f2", "f4", "f8")]
    for dtype in ("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"):
        numbers.append(np.array([np.iinfo(dtype).min, 65, np.iinfo(dtype).max], dtype))
    numbers += [np.array([True, False]), np.zeros((0, 2), "f4"), strings(["a"])]
    whole = ["1.5", " 12x", "+7", "-1", "300", "1e3", "0x1A", "0.5", "256", "9007199254740993"]
    real = [*whole, "INF", "-inf", "+INF", "nan", "NaN", "1e40", "65520", "-.25e-2", "1.00048828125000001"]
    cases = []
    for values in numbers:
        texts = strings(real if values.dtype.kind == "f" else whole)
        cases += [
            one_node("Cast", values, to=TensorProto.STRING),
            one_node("Cast", texts, to=onnx.helper.np_dtype_to_tensor_dtype(values.dtype)),
        ]
    cases += [
        one_node("Cast", integers(1, 2), to=TensorProto.STRING, constants=[0]),
        one_node("CastLike", integers(1, 2), strings(["a"]), constants=[0, 1]),
        one_node("CastLike", strings(real), np.zeros(1, "f2")),
    ]
    for case in cases:
        case.tolerance = {"rtol": 0, "atol": 0}
    check_cases(tmp_path, cases)


GRAPHS = [
    "(string[n,m] x) => (string[n,m] x) {}",
    "(string[n,m] x) => (string[2] w) {}",
    "(string[n,m] x) => (float[1] y) { y = Constant <value = float[1] {2}> () }",
    # Shapes come from strings, are computed on the device, and go back to strings.
    """(string[n,m] x) => (string[k] y, float[n,m] ones) {
        size = Shape(x)  count = ReduceProd(size)  y = Reshape(x, count)
        ones = ConstantOfShape <value = float[1] {1}> (size) }""",
    """(string[n,m] x) => (string[n,m] y) {
        same = Equal(x, first)  halves = Cast <to = 10> (same)  three = Constant <value_float = 3.0> ()
        divisor = CastLike(three, halves)  thirds = Div(halves, divisor)  y = Cast <to = 8> (thirds) }""",
    """(string[n,m] x) => (string[a,b] joined, string[a,b,c] stacked, string[n,k] part, int64 length) {
        columns = SplitToSequence <axis = 1> (x)  copy = Identity(columns)
        part = SequenceAt(copy, one)  more = SequenceInsert(columns, part)  fewer = SequenceErase(more, one)
        joined = ConcatFromSequence <axis = 1> (fewer)  length = SequenceLength(more)
        stacked = ConcatFromSequence <axis = 1, new_axis = 1> (more) }""",
    """(string[n,m] x) => (string[a,b] y) {
        size = Size(x)  is_large = Greater(size, one)
        chosen = If(is_large) <then_branch = g () => (string[m,n] t) { t = Transpose(x) },
                               else_branch = g () => (string[n,m] e) { e = Identity(x) }>
        y = Concat <axis = 0> (chosen, chosen) }""",
    # The first strings are made inside the loop.
    """(string[n,m] x) => (string[k] y, string[k] rows) {
        size = Size(x)  none = SequenceEmpty <dtype = 8> ()
        all, stacked = Loop(size, , none) <body = g (int64 i, bool go, seq(string) before)
                => (bool on, seq(string) after, string text) {
            on = Identity(go)  text = Cast <to = 8> (i)  after = SequenceInsert(before, text) }>
        whole = ConcatFromSequence <axis = 0, new_axis = 1> (all)
        y = Concat <axis = 0> (whole, w)  rows = Concat <axis = 0> (stacked, w) }""",
    """(string[n,m] x) => (string[a] y, string[a,b] z) {
        last, all = Loop(one, , w) <body = g (int64 i, bool go, string[2] state)
                => (bool on, string[2] next, string[2] row) {
            on = Identity(go)  next = StringConcat(state, first)  row = Tile(state, once) }>
        y = Tile(last, once)  z = Transpose(all) }""",
    """(string[n,m] x) => (string y, string[a,b] z) {
        last, rows = Scan(first, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
                body = g (string state, string[n] column) => (string next, string[n] row) {
            picked = Gather(column, one)  same = Equal(state, picked)
            next = Where(same, first, picked)  row = Tile(column, once) }>
        y = Identity(last)  z = Transpose(rows) }""",
    """(string[n,m] x) => (string[a,b] y) {
        rows = SplitToSequence(x)
        turned = SequenceMap(rows) <body = g (string[1,m] row) => (string[m,1] t) { t = Transpose(row) }>
        joined = ConcatFromSequence <axis = 1> (turned)  y = Transpose(joined) }""",
    """(string[n,m] x) => (string[m,n] y, bool has) {
        maybe = Optional(x)  has = OptionalHasElement(maybe)  value = OptionalGetElement(maybe)
        y = Transpose(value) }""",
]


@pytest.mark.parametrize("options", [(), ("--local-workers=3",)], ids=["local", "split"])
def test_graphs(tmp_path, options):
    x = words(np.random.default_rng(6), 3, 4)
    weights = {"w": strings(["é", ""]), "first": strings(x[0, 0]), "one": np.array(1), "once": integers(1)}
    cases = [Case(parse_model(graph, weights, opset=21), {"x": x}) for graph in GRAPHS]
    check_cases(tmp_path, cases, *options)


def test_a_batched_scan_pads_with_empty_strings(tmp_path):
    graph = """(int64[2] lengths, string[2,2] x) => (string[2,2] y) {
        y = Scan(lengths, x) <num_scan_inputs = 1, body = g (string a) => (string b) { b = Identity(a) }> }"""
    inputs = {"lengths": integers(1, 2), "x": strings([["a", "b"], ["c", "d"]])}
    check_cases(tmp_path, [Case(parse_model(graph, opset=8), inputs, [strings([["a", ""], ["c", "d"]])])])


def test_errors_name_their_cause(tmp_path):
    x, two = strings(["a", "b"]), integers(0, 1)
    refusal = "strings, which the operator does not take"
    cases = [
        one_node("Add", x, x, expected=refusal),
        one_node("NonZero", x, expected=refusal),
        one_node("Concat", x, two, axis=0, expected="input 1 is int64, but another is strings"),
        one_node("Gather", two, x, expected="input 0 is int64, but another is strings"),
        one_node("Reshape", x, x, expected="input 1 may not be strings"),
        one_node("Gather", x, integers(2), expected="out of range"),
        one_node("ScatterElements", x, two, x, reduction="max", expected="with reduction 'max'"),
        one_node("EyeLike", two.reshape(1, 2), dtype=TensorProto.STRING, expected="cannot give strings"),
        one_node("Cast", strings(["1", "one"]), to=1, expected="element 1 is 'one', which is not a number"),
        one_node("Cast", strings(["inf"]), to=7, expected="which is not an integer"),
        one_node("Cast", strings(["1e999"]), to=11, expected="which is out of range"),
        one_node("Expand", x, integers(1 << 40, 2), expected="past the limit"),
    ]
    check_cases(tmp_path, cases)


def test_a_cast_from_strings_is_blamed_for_its_nan(tmp_path):
    graph = "(string[2] x) => (float[2] y) { [parse] numbers = Cast <to = 1> (x)  [negate] y = Neg(numbers) }"
    onnx.save(parse_model(graph), tmp_path / "model.onnx")
    texts = save_tensor(tmp_path / "x.pb", strings(["1", "nan"]))
    found = report("run", tmp_path / "model.onnx", "-i", texts, "--check-overflow", status=3)["overflows"]
    assert [(origin["node"], origin["index"]) for origin in found] == [("parse", 1)]


def test_contrib_operators_move_strings(tmp_path):
    x = strings(["a", "b"])
    cases = [
        contrib_node("ExpandDims", x, np.array(0, np.int32)),
        contrib_node("GatherND", x, np.array([[1]])),
    ]
    check_cases(tmp_path, cases)
