"""float16 and bfloat16: the types of operands, and rounding after each node."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from benchmarks.tensor_files import input_arguments
from builders import save_model
from half_models import HALVES, NETWORKS, ROUND, kernels, network, random_values, run_any_type, same_bits
from programs import cuelight, failure, report, run, run_ort


def reference_in_float64(model, node, tensors):
    """One node by onnx.reference, unrounded."""
    inputs = {
        name: tensors[name] if tensors[name].dtype == np.int64 else tensors[name].astype(float)
        for name in node.input
    }
    function = onnx.helper.make_function("", "alone", list(inputs), node.output, [node], model.opset_import)
    return ReferenceEvaluator(function).run(None, inputs, attributes={})[0]


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize("name", NETWORKS)
def test_each_node_rounds_what_it_makes_of_rounded_inputs(name, half, tmp_path):
    model, x = network(name, half)
    (alone,) = run_any_type(tmp_path, model, x, ROUND)
    names = [node.output[0] for node in model.graph.node]
    tensors = dict(
        zip(names, run_any_type(tmp_path, model, x, ROUND, "--outputs", ",".join(names)), strict=True)
    )
    assert same_bits(alone, tensors["y"])

    tensors |= {"x": x} | {weight.name: numpy_helper.to_array(weight) for weight in model.graph.initializer}
    for node in model.graph.node:
        actual, exact = tensors[node.output[0]], reference_in_float64(model, node, tensors)
        assert actual.dtype == x.dtype
        # Half a unit in the last place, and what float32 loses.
        rounding = float(ml_dtypes.finfo(x.dtype).eps) / 2
        np.testing.assert_allclose(actual.astype(float), exact, rounding, 2e-6, err_msg=node.output[0])


@pytest.mark.parametrize("name", NETWORKS)
def test_network_agrees_with_the_reference_and_has_the_same_bits_however_it_runs(name, tmp_path):
    model, x = network(name)
    path, plan = tmp_path / "model.onnx", tmp_path / "model.plan"
    onnx.save(model, path)
    (y,) = run(path, {"x": x}, ROUND)
    # The reference also rounds inside its operators.
    (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
    np.testing.assert_allclose(y, expected, rtol=0, atol=5e-3 * np.abs(expected).max(), strict=True)

    cuelight("compile", path, "-o", plan, ROUND, "--input-shape", "x:" + ",".join(map(str, x.shape)))
    for source, *options in (
        [plan],
        [path, ROUND, "--threads=1", "--no-fuse"],
        [path, ROUND, "--threads=3", "--streams=3"],
    ):
        assert same_bits(run(source, {"x": x}, *options)[0], y)


def test_convolutions_stay_channels_last_and_a_tensor_is_widened_once(tmp_path):
    model, _ = network("cnn")
    onnx.save(model, tmp_path / "model.onnx")
    steps = report("inspect", tmp_path / "model.onnx", "--input-shape=x:2,3,12,12", ROUND)["schedule"]
    assert [step["outputs"] for step in steps if step["kernel"] == "Relayout"] == [["x"]]
    # Rounded after Relu, and widened for its two readers.
    assert [step["kernel"] for step in steps if step["outputs"] == ["r"]] == ["Relu", "Convert", "Convert"]


@pytest.mark.parametrize(
    ("nodes", "x", "expected"),
    [
        ("s = Mul(x, x) y = Div(s, x)", [2, 300, -300], [2, np.inf, -np.inf]),
        ("s = Mul(x, x) y = Sub(s, s)", [2, 300], [0, np.nan]),
        ("s = Mul(x, x) y = Sqrt(s)", [2**-12, 2**-13], [2**-12, 0]),
        ("s = Add(x, one) y = Sub(s, x)", [2047, 2048, 2050], [1, 0, 2]),
        ("y = ReduceSum(x)", [60000, 60000, -60000], [60000]),
    ],
    ids=["overflow", "nan", "underflow", "ties", "nothing_overflows_inside_a_node"],
)
def test_rounding_between_nodes_shows_in_runs_and_in_folded_constants(nodes, x, expected, tmp_path):
    x, one = np.float16(x), np.float16([1])
    computed = save_model(
        tmp_path / "a.onnx", f"(float16[n] x) => (float16[?] y) {{ {nodes} }}", {"one": one}
    )
    folded = save_model(tmp_path / "b.onnx", f"() => (float16[?] y) {{ {nodes} }}", {"one": one, "x": x})
    (y,) = run(computed, {"x": x}, ROUND)
    np.testing.assert_array_equal(y, np.float16(expected), strict=True)
    assert same_bits(run(folded, {}, ROUND)[0], y)
    assert kernels(folded, ROUND) == ["Copy"]


@pytest.mark.parametrize(
    ("outputs", "nodes"),
    [
        ("float16 y", "y = Pow(x, floats)"),
        ("float16 y", "y = Pow(x, integers)"),
        ("float y", "y = Pow(floats, x)"),
        ("float16 y", "y = BatchNormalization(x, floats, floats, halves, halves)"),
        ("float y", "f = Cast<to=1>(x) y = BatchNormalization(f, halves, halves, floats, floats)"),
        ("float16 y, float mean, float inverse", "y, mean, inverse = LayerNormalization<axis=1>(x, halves)"),
        ("float16 y, int64 at", "y, at = MaxPool<kernel_shape=[2,2]>(x)"),
        ("int64 y", "y = ArgMax<axis=1>(x)"),
        ("float16 y", "less = Less(x, halves) y = Where(less, x, halves)"),
        ("float16 y", 'y = Resize<mode="linear">(x, , scales)'),
        ("float16 y", "none = Slice(x, zero, zero) y = ReduceSum(none, zero)"),
    ],
)
def test_operands_of_other_types(outputs, nodes, tmp_path):
    x = np.abs(random_values((2, 3, 3, 3))) + np.float16(0.5)
    weights = {"floats": np.float32([0.5, 1.5, 2]), "integers": np.int64([1, 2, 3]), "zero": np.int64([0])}
    weights |= {"halves": np.float16([0.5, 1, 2]), "scales": np.float32([1, 1, 2, 2])}
    ports = [port.split() for port in outputs.split(", ")]
    graph = f"(float16[2,3,3,3] x) => ({', '.join(f'{t}[?,?,?,?] {n}' for t, n in ports)}) {{ {nodes} }}"
    model = save_model(tmp_path / "model.onnx", graph, weights)
    widened = {key: np.float32(value) if key == "halves" else value for key, value in weights.items()}
    # By ONNX Runtime, as onnx.reference counts this MaxPool's indices anew in each channel.
    in_float32 = save_model(tmp_path / "float32.onnx", graph.replace("float16", "float"), widened)
    expected = run_ort(in_float32, {"x": np.float32(x)})
    for (dtype, _), actual, wanted in zip(ports, run(model, {"x": x}), expected, strict=True):
        assert actual.dtype == np.dtype("float32" if dtype == "float" else dtype)
        np.testing.assert_allclose(actual, wanted, rtol=2**-11 if dtype == "float16" else 1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Add(x, floats)", "input 1 is float32, but input 0 is float16"),
        ("MatMul(x, halves)", "2 columns meet 3 rows"),
        ("Not(x)", "inputs are not supported"),
    ],
)
def test_what_is_wrong_stays_wrong(node, message, tmp_path):
    weights = {"floats": np.float32([1, 2]), "halves": np.float16([1, 2, 3])}
    model = save_model(tmp_path / "model.onnx", f"(float16[2] x) => (float16[2] y) {{ y = {node} }}", weights)
    assert message in failure("inspect", model)


def test_a_default_is_widened_unless_it_is_overridden(tmp_path):
    graph = "(float16[2] x, float16[2,2] w) => (float16[2] y) { y = MatMul(x, w) }"
    model = save_model(tmp_path / "model.onnx", graph, {"w": np.float16([[0, 1], [1, 0]])})
    x = np.float16([3, 5])
    assert run(model, {"x": x})[0].tolist() == [5, 3]
    assert run(model, {"x": x, "w": np.float16([[2, 0], [0, 2]])})[0].tolist() == [6, 10]


def test_large_weights_are_halves_in_a_plan_and_no_run_widens_those_it_multiplies_by(tmp_path):
    weights = {"w": random_values((1536, 1536), scale=0.03), "table": random_values((32, 1536), seed=1)}
    graph = "(float16[32,1536] x) => (float16[32,1536] y) { p = MatMul(x, w) y = Add(p, table) }"
    model, plan = save_model(tmp_path / "model.onnx", graph, weights), tmp_path / "model.plan"
    cuelight("compile", model, "-o", plan)
    stored = sum(weight.nbytes for weight in weights.values())
    assert stored < plan.stat().st_size < 1.01 * stored

    x = random_values((32, 1536))
    expected = np.float16(np.float64(x) @ np.float64(weights["w"])) + weights["table"]
    for source in (model, plan):
        found = report("inspect", source, *input_arguments({"x": x}, tmp_path))
        assert found["weight_bytes"] == stored
        assert ["w"] not in [step["outputs"] for step in found["schedule"]]
        np.testing.assert_allclose(run(source, {"x": x})[0], expected, rtol=0, atol=2**-7)
