"""By default, the CPU keeps float32 between the nodes of a float16 or bfloat16 model."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from benchmarks.tensor_files import input_arguments
from builders import parse_model, save_model
from clusters import on
from cuelight import InferenceSession
from dumps import read_index
from half_models import HALVES, NETWORKS, ROUND, kernels, network, run_any_type, same_bits
from programs import SIMULATED_GPU, cuelight, report, run, run_ort

X = np.float16([2, 300, -300, 2**-13])

# Each squares x, which overflows or underflows float16, takes that across something, and gives back |x|.
CROSSINGS = {
    "a node": "t = Neg(s) u = Neg(t)",
    "views and copies": "r = Unsqueeze(s, zero) c = Concat<axis=0>(r, r) u = Gather(c, first)",
    "a mix with halves": "c = Concat<axis=0>(x, s) p, u = Split<axis=0>(c)",
    "a cast to float32": "f = Cast<to=1>(s) q = Sqrt(f) h = CastLike(q, s) u = Mul(h, h)",
    "a computed shape": "p = Greater(s, nil) u = Compress(s, p)",
    "a branch": """u = If(yes) <
        then_branch = a () => (float16[4] t) { t = Abs(s) },
        else_branch = b () => (float16[4] e) { e = Abs(x) }>""",
    "a loop": """u = Loop(two, yes, s) <body = b (int64 i, bool c, float16[4] v) => (bool c, float16[4] w) {
        w = Neg(v) }>""",
    "stacked rows": """v, rows = Loop(two, yes, x) <
        body = b (int64 i, bool c, float16[4] v) => (bool c, float16[4] w, float16[4] row) {
            row = Identity(v) w = Abs(s) }>
        u = Gather(rows, second)""",
    "a scan": "u = Scan<num_scan_inputs=1, body = b (float16 v) => (float16 w) { w = Abs(v) }>(s)",
    "a sequence": "q = SequenceConstruct(x) r = SequenceInsert(q, s) u = SequenceAt(r, second)",
}


def save_crossing(path, name):
    weights = {"zero": np.int64([0]), "first": np.int64(0), "second": np.int64(1), "two": np.int64(2)}
    weights |= {"yes": np.bool_(True), "nil": np.float16(-1)}
    nodes = f"[square] s = Mul(x, x) {CROSSINGS[name]} y = Sqrt(u)"
    return save_model(path, f"(float16[4] x) => (float16[4] y) {{ {nodes} }}", weights)


def in_float32(model):
    twin = onnx.ModelProto()
    twin.CopyFrom(model)
    for port in (*twin.graph.input, *twin.graph.output):
        port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    for weight in twin.graph.initializer:
        if weight.data_type != onnx.TensorProto.INT64:
            weight.CopyFrom(numpy_helper.from_array(np.float32(numpy_helper.to_array(weight)), weight.name))
    return twin


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_is_its_float32_twin_with_rounded_outputs(name, half, tmp_path):
    model, x = network(name, half)
    (y,) = run_any_type(tmp_path, model, x)
    onnx.save(in_float32(model), twin := tmp_path / "twin.onnx")
    assert same_bits(y, run(twin, {"x": np.float32(x)})[0].astype(x.dtype))
    (expected,) = run_ort(twin, {"x": np.float32(x)})
    np.testing.assert_allclose(np.float32(y), expected, 2**-11 if half == "float16" else 2**-8, 1e-5)

    shape = "--input-shape=x:" + ",".join(map(str, x.shape))
    assert kernels(tmp_path / "model.onnx", shape) == ["Convert", *kernels(twin, shape), "Convert"]


@pytest.mark.parametrize("name", CROSSINGS)
def test_what_float16_cannot_hold_survives(name, trio, tmp_path):
    model = save_crossing(tmp_path / "model.onnx", name)
    for options in ([], ["--no-fuse"], [on(*trio)]):
        assert same_bits(run(model, {"x": X}, *options)[0], np.abs(X))
    for options in ([ROUND], [ROUND, on(*trio)], [SIMULATED_GPU]):
        assert run(model, {"x": X}, *options)[0].tolist() == [2, np.inf, np.inf, 0]


@pytest.mark.parametrize("name", CROSSINGS)
@pytest.mark.parametrize("is_split", [False, True])
def test_observers_see_each_nodes_own_type(name, is_split, request, tmp_path):
    model = save_crossing(tmp_path / "model.onnx", name)
    options = input_arguments({"x": X}, tmp_path)
    options += [on(*request.getfixturevalue("trio"))] if is_split else []
    found = report("run", model, *options, "--check-overflow", "--dump-dir", tmp_path / "dump", status=3)
    first = found["overflows"][0]
    assert (first["node"], first["dtype"], first["index"]) == ("square", "float16", 1)

    dumped = {line["tensor"]: np.load(line["path"]) for line in read_index(tmp_path / "dump")}
    assert same_bits(dumped["u"], np.float16([4, np.inf, np.inf, 0]))
    assert same_bits(dumped["y"], np.abs(X))


def test_a_fused_step_shows_its_overflow_and_its_tensors(tmp_path):
    nodes = """m = ReduceMean<axes=[-1]>(x) c = Sub(x, m) [square] s = Pow(c, two)
        v = ReduceMean<axes=[-1]>(s) e = Add(v, tiny) d = Sqrt(e) y = Div(c, d)"""
    weights = {"two": np.float16(2), "tiny": np.float16(1e-5)}
    model = save_model(tmp_path / "m.onnx", f"(float16[1,4] x) => (float16[1,4] y) {{ {nodes} }}", weights)
    assert kernels(model) == ["Convert", "fused.LayerNorm", "Convert"]
    x = np.float16([[300, -300, 0, 0]])
    inputs = input_arguments({"x": x}, tmp_path)
    found = report("run", model, *inputs, "--check-overflow", "--dump-dir", tmp_path / "dump", status=3)
    assert [origin["node"] for origin in found["overflows"]] == ["square"]
    dumped = {line["tensor"]: np.load(line["path"]) for line in read_index(tmp_path / "dump")}
    assert same_bits(dumped["v"], np.float16([[45000]]))
    assert same_bits(dumped["y"], np.float16([[2**0.5, -(2**0.5), 0, 0]]))


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("h = Cast<to=10>(s) y = Sub(h, x)", [1, 0, 2]),
        ("h = CastLike(s, s) y = Sub(h, x)", [1, 0, 2]),
        ("f = Cast<to=1>(s) h = Cast<to=10>(f) y = Sub(h, x)", [1, 0, 2]),
        ("b = BitCast<to=4>(s) h = BitCast<to=10>(b) y = Sub(h, x)", [1, 0, 2]),
        ("y = Sub(s, x)", [1, 1, 1]),
    ],
)
def test_a_cast_rounds_in_runs_and_in_folded_constants(nodes, expected, tmp_path):
    weights = {"x": np.float16([2047, 2048, 2050]), "one": np.float16(1)}
    body = f"=> (float16[3] y) {{ s = Add(x, one) {nodes} }}"
    computed = save_model(tmp_path / "a.onnx", f"(float16[3] x) {body}", {"one": weights["one"]}, opset=26)
    folded = save_model(tmp_path / "b.onnx", f"() {body}", weights, opset=26)
    assert same_bits(run(computed, {"x": weights["x"]})[0], np.float16(expected))
    assert same_bits(run(folded, {})[0], np.float16(expected))
    assert kernels(folded) == ["Copy"]


def test_an_output_is_rounded_for_the_caller_and_not_for_its_readers(trio, tmp_path):
    nodes = "s = Mul(x, x) a = Neg(s) b = Neg(a) c = Sqrt(b) y = Abs(c)"
    model = save_model(tmp_path / "m.onnx", f"(float16[4] x) => (float16[4] s, float16[4] y) {{ {nodes} }}")
    assert len(report("inspect", model, on(*trio))["parts"]) == 3
    for options in ([], [on(*trio)], [on(*trio), "--outputs=s,y"]):
        s, y = run(model, {"x": X}, *options)
        assert same_bits(s, np.float16([4, np.inf, np.inf, 0]))
        assert same_bits(y, np.abs(X))


def test_a_plan_keeps_a_folded_weight_unrounded(tmp_path):
    weights = {"a": np.float16([2048, 2050]), "one": np.float16(1)}
    graph = "(float16[2] x) => (float16[2] y) { w = Add(a, one) y = Sub(w, x) }"
    model, plan = save_model(tmp_path / "m.onnx", graph, weights), tmp_path / "m.plan"
    cuelight("compile", model, "-o", plan)
    assert report("inspect", plan)["nodes"] == 1
    assert run(plan, {"x": weights["a"]})[0].tolist() == [1, 1]
    assert run(plan, {"x": weights["a"]}, ROUND)[0].tolist() == [0, 2]
    assert run(plan, {"x": weights["a"]}, SIMULATED_GPU)[0].tolist() == [0, 2]


def test_sequences_and_states_have_the_models_type():
    graph = """(seq(float16[1]) q, float16[1] total) => (seq(float16[1]) r, float16[1] sum) {
        x = SequenceAt(q, zero) sum = Add(total, x) r = SequenceInsert(q, sum) }"""
    model = parse_model(graph, {"zero": np.int64(0)}).SerializeToString()
    for rounds in (False, True):
        states = {"total": ("sum", np.float16([2047]))}
        session = InferenceSession(model, states=states, round_each_node=rounds)
        for _ in range(3):
            (r,) = session.run(None, {"q": [np.float16([1])]})
        assert [(item.dtype, item[0]) for item in r] == [(np.float16, 1), (np.float16, 2048)]
        assert same_bits(session.states["total"].read(), np.float16([2048]))
