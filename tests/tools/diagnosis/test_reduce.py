"""`reduce` leaves a small model that shows the failure, also to ONNX Runtime."""

import shlex
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import cuelight as package
from builders import floats, save_model, save_tensor
from programs import cuelight, failure, report, run_ort
from recordings import record

X = {"x": floats(0.5, 0.25)}


def save_chain(path, planted="Sqrt(negative)", weights=None):
    """200 nodes, of which the 138th is `planted`."""
    steps = [f"[n{at}] v{at + 1} = " + (f"Tanh(v{at})" if at % 2 else f"Add(v{at}, x)") for at in range(200)]
    steps[136:138] = ["[n136] negative = Neg(v136)", f"[culprit] v138 = {planted}"]
    graph = f"(float[2] x) => (float[2] v200) {{ {' '.join(steps).replace('v0', 'x')} }}"
    return save_model(path, graph, weights)


def read_case(folder, kind):
    tensors = map(onnx.load_tensor, sorted(folder.glob(f"test_data_set_0/{kind}_*.pb")))
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}


def reduced(source, folder, *options):
    found = report("reduce", source, "-o", folder, *options)
    onnx.checker.check_model(folder / "model.onnx")
    names = [node.name for node in onnx.load(folder / "model.onnx").graph.node]
    assert [node["node"] for node in found["nodes"]] == names
    return names


def test_a_planted_nan(tmp_path):
    trace = record(save_chain(tmp_path / "m.onnx"), [{"x": floats(-1, -1)}, X])
    case = tmp_path / "case"
    assert reduced(trace, case, "--check-overflow") == ["culprit"]
    inputs = read_case(case, "input")
    assert np.isfinite(inputs["negative"]).all()
    assert np.isnan(run_ort(case / "model.onnx", inputs)[0]).all()
    assert "exists already" in failure("reduce", trace, "-o", case, "--check-overflow")


def test_a_model_with_inputs_and_a_test_of_ones_own(tmp_path):
    model, case = save_chain(tmp_path / "m.onnx"), tmp_path / "a $(case)"
    script = "import sys; model = open(sys.argv[1] + '/model.onnx', 'rb').read(); "
    script += "sys.exit(b'culprit' not in model or b'n13' not in model)"
    test = shlex.join([sys.executable, "-S", "-c", script])
    names = reduced(model, case, "-i", save_tensor(tmp_path / "x.npy", X["x"]), "--test", test)
    assert len(names) == 2
    assert "culprit" in names
    assert "cannot run" in failure(
        "reduce", record(model, [X]), "-o", tmp_path / "b", "--test=no-such-program"
    )
    assert "does not show" in failure("reduce", record(model, [X]), "-o", tmp_path / "b", "--test=false")


@pytest.mark.parametrize(
    ("planted", "weights"),
    [("Gather(negative, i)", {"i": np.array([0, 7])}), ("Add(negative, w)", {"w": floats(1, 2, 3)})],
    ids=["in a step", "in the shapes"],
)
def test_an_error(tmp_path, planted, weights):
    model = onnx.load(save_chain(tmp_path / "m.onnx", planted, weights))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    onnx.save(model, tmp_path / "m.onnx")
    found = report("reduce", record(tmp_path / "m.onnx", [X]), "-o", tmp_path / "case")
    assert [node["node"] for node in found["nodes"]] == ["culprit"]
    with pytest.raises(Exception, match="culprit"):
        run_ort(tmp_path / "case/model.onnx", read_case(tmp_path / "case", "input"))


def test_a_difference_from_another_model(tmp_path):
    right = save_chain(tmp_path / "right.onnx", "Mul(negative, w)", {"w": floats(1, 2)})
    wrong = save_chain(tmp_path / "wrong.onnx", "Mul(negative, w)", {"w": floats(1, -50)})
    for model in (right, wrong):  # The chain would forget the fault.
        graph = onnx.load(model)
        graph.graph.output.append(onnx.helper.make_tensor_value_info("v141", onnx.TensorProto.FLOAT, [2]))
        onnx.save(graph, model)
    trace = record(right, [X])
    assert reduced(trace, tmp_path / "case", "--against", wrong) == ["culprit"]
    cuelight("check", tmp_path / "case", status=3)
    assert "no output differs" in failure("reduce", trace, "-o", tmp_path / "b", "--against", right)
    assert "no run failed" in failure("reduce", trace, "-o", tmp_path / "b")


BODIES = """(float[2] x, bool flag) => (float[2] y, float[3, 2] all, float[2] noise) <int64 count = {3}> {
    a = Neg(x)
    [choose] b = If(flag) <then_branch = t () => (float[2] c) { c = Mul(a, w) },
                           else_branch = e () => (float[2] d) { d = Identity(w) }>
    [repeat] y, all = Loop(count, flag, b) <body = l (int64 i, bool on, float[2] s)
            => (bool still, float[2] t, float[2] u) { still = Identity(on) t = Add(s, x) [root] u = Sqrt(t) }>
    noise = RandomUniformLike <low = 1.0, high = 1.0> (x) }"""


def test_bodies_go_with_their_nodes(tmp_path):
    model = save_model(tmp_path / "m.onnx", BODIES, {"w": floats(2, 9)})
    feed = X | {"flag": np.array(True)}
    trace = package.Trace(record(model, [feed]))
    assert trace.reduce(tmp_path / "nan", check_overflow=True).nodes == ["repeat"]
    whole = trace.reduce(
        tmp_path / "all", test=lambda case: len(onnx.load(case / "model.onnx").graph.node) == 4
    )
    assert len(whole.nodes) == 4
    for case in (tmp_path / "nan", tmp_path / "all"):
        answers = run_ort(case / "model.onnx", read_case(case, "input"))
        for answer, expected in zip(answers, read_case(case, "output").values(), strict=True):
            np.testing.assert_allclose(answer, expected, rtol=1e-6)


def test_a_difference_from_onnx_runtime(tmp_path):
    graph = """(float16[2] x) => (float16[2] y) {
        a = Neg(x) b = Abs(a) [square] c = Mul(b, b) [root] d = Sqrt(c) y = Neg(d) }"""
    model = save_model(tmp_path / "m.onnx", graph)
    trace = package.Trace(record(model, [{"x": np.float16([1, 300])}], round_each_node=True))
    assert trace.reduce(tmp_path / "case", runtime=onnxruntime).nodes == ["square", "root"]


def test_what_a_python_test_raises_comes_out(tmp_path):
    trace = package.Trace(record(save_chain(tmp_path / "m.onnx"), [X]))
    with pytest.raises(ZeroDivisionError):
        trace.reduce(tmp_path / "case", test=lambda _: 1 / 0)
    assert not (tmp_path / "case").exists()
