"""What a file declares, or holds without reading, stops no run that ONNX Runtime makes."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from builders import floats, parse_model, save_model, save_tensor
from clusters import on
from programs import cuelight, failure, report, run, run_ort

RELU = "(float[2] x) => (float[2] y) { y = Relu(x) }"
UNREADABLE = {
    "string_data": TensorProto(name="w", data_type=TensorProto.STRING, dims=[1], raw_data=b"label"),
    "complex": numpy_helper.from_array(np.complex64([1j]), "w"),
}


def assert_like_ort(model, inputs, *options):
    for ours, theirs in zip(run(model, inputs, *options), run_ort(model, inputs), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_axes_that_share_a_name_may_differ(trio, tmp_path):
    graph = """(float[b,s] new, float[b,s] mask) => (float[b,s] y, int64[2] size) {
        a = Neg(new) m = Abs(mask) y = Concat<axis=1>(a, m) size = Shape(mask) }"""
    model, plan = save_model(tmp_path / "model.onnx", graph), tmp_path / "model.plan"
    inputs = {"new": floats([1]), "mask": floats([1, 2, 3])}
    for options in ([], [on(*trio)], ["--input-shape=new:1,-1;mask:1,-1", "--dynamic-dims=1,3;2,2"]):
        assert_like_ort(model, inputs, *options)
    cuelight("compile", model, "-o", plan)
    assert run(plan, inputs)[0].tolist() == [[-1, 1, 2, 3]]


@pytest.mark.parametrize("shape", [(), (1,), (1, 1), (2, 3), (0,)])
@pytest.mark.parametrize("default", [None, np.float32(5), floats(5)])
def test_an_input_with_no_axes_takes_any_shape(shape, default, tmp_path):
    weights = {} if default is None else {"k": default}
    model = save_model(tmp_path / "model.onnx", "(float k) => (float y) { y = Mul(k, k) }", weights)
    k = np.full(shape, 3, np.float32)
    np.testing.assert_array_equal(run(model, {"k": k})[0], k * k, strict=True)


def test_an_input_with_no_axes_may_decide_a_shape_or_be_given_one(tmp_path):
    model = save_model(tmp_path / "model.onnx", "(float[6] x, int64 to) => (float y) { y = Reshape(x, to) }")
    inputs = {"x": floats(1, 2, 3, 4, 5, 6), "to": np.int64([3, 2])}
    for options in ([], ["--input-shape=to:2"]):
        assert run(model, inputs, *options)[0].tolist() == [[1, 2], [3, 4], [5, 6]]


@pytest.mark.parametrize("nodes", ["m = Reshape(k, size)", "m = Flatten<axis=1>(k)"])
def test_a_model_that_cannot_take_the_scalar_that_it_declares_loads(nodes, trio, tmp_path):
    graph = f"(float k) => (float[?,?] y) {{ {nodes} n = Neg(m) y = Abs(n) }}"
    model, plan = save_model(tmp_path / "model.onnx", graph, {"size": np.int64([2, 1])}), tmp_path / "m.plan"
    cuelight("compile", model, "-o", plan)
    for path, options in ((model, []), (plan, []), (model, [on(*trio)])):
        assert run(path, {"k": floats(-1, 2)}, *options)[0].tolist() == [[1], [2]]
    assert "_0' (" in failure("run", model, "-i", save_tensor(tmp_path / "k.npy", np.float32(1)))


@pytest.mark.parametrize(
    "mask",
    [
        "m = ConstantOfShape<value = float[1] {1}>(square)",
        "m = Expand(one, square)",
        "r = Unsqueeze(one, axis) m = Tile(r, square)",
        "c = Unsqueeze(x, axis) m = Max(c, x)",
    ],
)
def test_a_size_may_be_counted_from_a_large_tensor(mask, tmp_path):
    graph = f"""(float[n] x) => (float[?] y) {{ n = Shape(x) square = Concat<axis=0>(n, n) {mask}
        t = Trilu<upper=0>(m) rows = ReduceSum<keepdims=0>(t, axis) most = ReduceMax(rows)
        size = Cast<to=7>(most) y = Expand(one, size) }}"""
    model = save_model(tmp_path / "model.onnx", graph, {"one": floats(1), "axis": np.int64([1])})
    for length in (3, 6000):
        assert run(model, {"x": np.ones(length, np.float32)})[0].shape == (length,)


@pytest.mark.parametrize(
    "mask",
    [
        "m = Expand(x, square)",
        "n = Shape(x) cube = Concat<axis=0>(n, square) c = Expand(x, cube) m = Squeeze(c)",
        "r = Mul(x, row) c = Unsqueeze(r, axis) m = Max(r, c)",
    ],
)
def test_a_size_may_be_counted_from_a_small_input_that_weights_enlarge(mask, tmp_path):
    graph = f"""(float[1] x) => (float[?] y) {{ {mask} t = Trilu<upper=0>(m) a = Neg(t) b = Neg(a) u = Abs(b)
        rows = ReduceSum<keepdims=0>(u, axis) most = ReduceMax(rows) size = Cast<to=7>(most)
        y = Expand(x, size) }}"""
    weights = {"square": np.int64([4096, 4096]), "row": np.ones(4096, np.float32), "axis": np.int64([1])}
    model = save_model(tmp_path / "model.onnx", graph, weights)
    assert run(model, {"x": floats(1)})[0].shape == (4096,)


def test_arithmetic_on_ranks_needs_no_stage(tmp_path):
    """As PyTorch writes expand."""
    graph = """(float[1,n] x) => (float[?,?] y) { n = Shape<start=1>(x) s = Concat<axis=0>(n, minus)
        rank = Shape(s) ones = ConstantOfShape<value = int64[1] {1}>(rank) open = Equal(s, minus)
        size = Where(open, ones, s) y = Expand(x, size) }"""
    model = save_model(tmp_path / "model.onnx", graph, {"minus": np.int64([-1])})
    assert not report("inspect", model)["has_stages"]
    assert_like_ort(model, {"x": floats([1, 2, 3])})


@pytest.mark.parametrize("kind", UNREADABLE)
@pytest.mark.parametrize("place", ["initializer", "default", "constant"])
def test_a_weight_of_any_type_matters_only_if_it_is_read(kind, place, tmp_path):
    model, path, weight = parse_model(RELU, opset=19), tmp_path / "model.onnx", UNREADABLE[kind]
    if place == "constant":
        model.graph.node.append(helper.make_node("Constant", [], ["w"], value=weight))
    else:
        model.graph.initializer.append(weight)
    if place == "default":
        model.graph.input.append(helper.make_tensor_value_info("w", weight.data_type, [1]))
    onnx.save(model, path)
    assert run(path, {"x": floats(-1, 2)})[0].tolist() == [0, 2]
    assert "no tensor 'w'" in failure("inspect", path, "--outputs=w")

    model.graph.node.insert(0, helper.make_node("Identity", ["w"], ["copy"]))
    onnx.save(model, path)
    assert kind in failure("inspect", path)


def test_an_initializer_without_a_name_is_ignored(tmp_path):
    assert_like_ort(save_model(tmp_path / "model.onnx", RELU, {"": floats(1)}), {"x": floats(-1, 2)})


def test_the_later_of_two_initializers_counts(tmp_path):
    model = parse_model("(float[2] x) => (float[2] y) { y = Add(x, w) }", {"w": floats(1, 1)})
    model.graph.initializer.append(numpy_helper.from_array(floats(10, 20), "w"))
    onnx.save(model, path := tmp_path / "model.onnx")
    assert_like_ort(path, {"x": floats(1, 2)})


@pytest.mark.parametrize("value", ["note", 3, [1.5], UNREADABLE["complex"], parse_model(RELU).graph])
def test_private_attributes_are_ignored(value, tmp_path):
    model = parse_model("(float[2] x) => (float[2] y) { c = Constant<value_float=2.0>() y = Mul(x, c) }")
    for node in model.graph.node:
        node.attribute.append(helper.make_attribute("__note", value))
    onnx.save(model, path := tmp_path / "model.onnx")
    assert run(path, {"x": floats(1, 2)})[0].tolist() == [2, 4]
