"""What the Python package reaches that ONNX Runtime's interface has no words for."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import cuelight
import programs
from benchmarks.environments import ROOT
from builders import floats, parse_model, save_model
from clusters import addresses
from examples.dump_ort import ort_tensors
from python_models import PACKAGE_FOLDER, model_bytes, session_of

X = {"x": np.random.default_rng(0).standard_normal((3, 8), np.float32)}


def assert_close(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-6, err_msg=name)


@pytest.mark.parametrize("options", [{}, {"local_workers": 2}], ids=["here", "on workers"])
def test_collected_and_dumped_tensors_are_onnx_runtimes(fork, tmp_path, options):
    session, expected = cuelight.InferenceSession(fork, **options), ort_tensors(fork, X)
    with session.collect() as every, session.collect("join", "a0", "x") as some:
        with session.dump(tmp_path / "dumps") as dump:
            session.run(None, X)
        session.run(None, {"x": X["x"][:1]})
        with pytest.raises(cuelight.InvalidError, match="only after"):
            _ = every.result
    assert_close(every.result[0], expected)
    assert_close(some.result[0], {"a0": expected["a0"], "y": expected["y"]} | X)
    assert [run["y"].shape for run in some.result] == [(6, 8), (2, 8)]
    assert dump.result.tensors == len(expected)
    for folder in (dump.result.folder, tmp_path / "dumps"):
        assert list(cuelight.read_dump(folder)) == [0]
        assert_close(cuelight.read_dump(folder)[0], expected)
    assert len(session.parts()) == options.get("local_workers", 0)


def test_a_dump_by_configuration(fork, tmp_path):
    session, file = cuelight.InferenceSession(fork), tmp_path / "acl.json"
    file.write_text(
        json.dumps({"dump": {"dump_path": str(tmp_path / "d"), "dump_list": [{"layer": ["b1"]}]}})
    )
    with session.dump_by(file):
        session.run(None, X)
    assert_close(cuelight.read_dump(tmp_path / "d")[0], {"b1": ort_tensors(fork, X)["b1"]})
    with pytest.raises(cuelight.InvalidError, match=r"^cannot collect: 'joint' matches no node.*'join'"):
        session.collect("joint")
    with pytest.raises(cuelight.InvalidError, match="0 dumps"):
        cuelight.read_dump(tmp_path)


def test_the_overflow_report():
    session = session_of("(float16[3] x) => (float16[3] y) { [square] s = Mul(x, x)  y = Neg(s) }")
    with session.check_overflow() as check:
        session.run(None, {"x": [1, 2, 3]})
        session.run(None, {"x": [1, 300, -2]})
    assert check.result == [(1, "square", "Mul", "s", "float16", 1, np.inf, [("x", -2, 300)] * 2, [])]


def test_a_profile(fork, tmp_path):
    session = cuelight.InferenceSession(fork)
    with session.profile(tmp_path / "profile.json") as profile:
        session.run(None, X)
        session.run(None, X)
    assert {cost.calls for cost in profile.result if cost.node in ("stem", "b1")} == {2}
    assert "stem" in json.dumps(json.loads((tmp_path / "profile.json").read_text()))


def test_a_trace_is_listed_and_replayed(tmp_path):
    graph = "(int64[1] at) => (float[1] y) { picked = Gather(table, at)  y = Neg(picked) }"
    session = session_of(graph, {"table": floats(4, 5)}, threads=3)
    with session.record(tmp_path / "t.trace"):
        session.run(None, {"at": [1]})
        with pytest.raises(cuelight.InvalidError) as failure:
            session.run(None, {"at": [9]})
    trace = cuelight.Trace(tmp_path / "t.trace")
    assert [(run.inputs["at"].tolist(), str(run.error)) for run in trace] == [
        ([1], "None"),
        ([9], str(failure.value)),
    ]
    assert not trace[0].inputs["at"].flags.writeable
    with trace.session().collect("picked") as seen:
        assert trace.replay(0) == ("same", "", [-5], None)
    assert (seen.result, trace.session().threads) == ([{"picked": 5}], 3)
    assert trace.replay(-1).finding == "same"
    assert isinstance(trace.replay(-1).error, cuelight.InvalidError)
    assert programs.report("replay", tmp_path / "t.trace", status=1)["same"] == 1
    with pytest.raises(IndexError):
        trace.replay(2)


@pytest.mark.parametrize("placement", ["split", "replicate"])
def test_workers(fork, trio, placement, tmp_path):
    session = cuelight.InferenceSession(fork, workers=addresses(trio[:2]), placement=placement)
    np.testing.assert_array_equal(session.run(None, X)[0], cuelight.InferenceSession(fork).run(None, X)[0])
    assert {part.worker for part in session.parts()} == set(addresses(trio[:2]))
    assert sum(part.nodes for part in session.parts()) == {"split": 6, "replicate": 12}[placement]
    programs.cuelight("keygen", tmp_path / "others")
    with pytest.raises(cuelight.Error, match="key"):
        cuelight.InferenceSession(fork, workers=[trio[2].address], keys=tmp_path / "others")


def test_state_tensors():
    graph = "(float[n] past, float[1] x) => (float[?] present, float[1] y) {"
    graph += " present = Concat<axis = 0>(past, x)  y = ReduceSum(present) }"
    session = session_of(graph, states={"past": ("present", floats())})
    state = session.states["past"]
    assert [port.name for port in session.get_inputs() + session.get_outputs()] == ["x", "y"]
    futures = [session.submit(None, {"x": [number]}) for number in (1, 2, 3)]
    assert [future.result() for future in futures] == [[1], [3], [6]]
    assert session_of(graph, states={"past": ("present", state)}).run(None, {"x": [4]}) == [10]
    assert state.read().tolist() == [1, 2, 3, 4]
    state.write(floats(7))
    assert session.run(None, {"x": [1]}) == [8]
    state.reset()
    assert state.read().size == 0


def test_a_plan_with_gears_leaves_a_states_size_open(tmp_path):
    graph = "(float[m] past, float[n] x) => (float[?] present, float[1] y) {"
    graph += " present = Concat<axis = 0>(past, x)  y = ReduceSum(present) }"
    states = {"past": ("present", floats())}
    cuelight.compile(
        model_bytes(graph), tmp_path / "kv.plan", states=states, input_shape="x:-1", dynamic_dims="1;2"
    )
    session = cuelight.InferenceSession(tmp_path / "kv.plan", states=states)
    assert [session.run(None, {"x": x})[0] for x in (floats(1, 2), floats(3), floats(4))] == [3, 6, 10]


def test_a_plan_with_gears(fork, tmp_path):
    cuelight.compile(
        fork, tmp_path / "m.plan", input_shape="x:-1,8", dynamic_batch_size=[1, 3], outputs=["a1"]
    )
    session = cuelight.InferenceSession((tmp_path / "m.plan").read_bytes())
    assert session.gears() == [{"x": [1, 8]}, {"x": [3, 8]}]
    np.testing.assert_allclose(session.run(["a1"], X)[0], ort_tensors(fork, X)["a1"], atol=1e-6)
    with pytest.raises(cuelight.InvalidError, match="gear"):
        session.run(None, {"x": X["x"][:2]})
    session = cuelight.InferenceSession(fork, input_shape="x:-1,8", dynamic_dims=[(2,), (5,)])
    assert session.gears() == [{"x": [2, 8]}, {"x": [5, 8]}]


def test_queries_and_memory(fork):
    sizes = cuelight.measure(fork, input_shape="x:3,8")
    session = cuelight.InferenceSession(fork, input_shape="x:3,8")
    session.run(None, X)
    assert sizes.is_exact
    assert session.memory_use().peak_bytes >= sizes.weight_bytes >= 2 * 8 * 8 * 4
    assert session.node("join") == ("Concat", 17, ["a1", "b1"], ["y"], {"axis": 0})
    with pytest.raises(cuelight.Error, match="cap"):
        cuelight.InferenceSession(fork, memory_cap=16)


def test_external_data_from_memory(tmp_path):
    model = parse_model("(float[2] x) => (float[2] y) { y = Add(x, w) }", {"w": floats(7, 8)})
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    data = {"w.bin": (tmp_path / "w.bin").read_bytes()}
    session = cuelight.InferenceSession((tmp_path / "m.onnx").read_bytes(), external_data=data)
    del data
    assert session.run(None, {"x": [1, 1]})[0].tolist() == [8, 9]


def test_image_preprocessing(tmp_path):
    model = save_model(tmp_path / "m.onnx", "(float[1,3,2,2] x) => (float[1,3,2,2] y) { y = Neg(x) }")
    pixels, file = np.arange(12, dtype=np.uint8).reshape(1, 2, 2, 3), tmp_path / "aipp.cfg"
    source = "input_format: RGB888_U8 src_image_size_w: 2 src_image_size_h: 2 mean_chn_1: 3"
    expected = -(pixels - floats(0, 3, 0)).transpose(0, 3, 1, 2)
    file.write_text(f"aipp_op {{ aipp_mode: static {source} }}")
    np.testing.assert_array_equal(
        cuelight.InferenceSession(model, aipp=file).run(None, {"x": pixels})[0], expected
    )
    file.write_text(f"aipp_op {{ aipp_mode: dynamic max_src_image_size: 12 {source} }}")
    session = cuelight.InferenceSession(model, aipp=file)
    feed = {"x": pixels.reshape(1, -1), session.get_inputs()[1].name: session.image_settings("crop: false")}
    np.testing.assert_array_equal(session.run(None, feed)[0], expected)


def test_single_operators():
    x, run = X["x"], cuelight.run_operator
    np.testing.assert_array_equal(run("Transpose", x[:, ::2], perm=[1, 0])[0], x[:, ::2].T)
    np.testing.assert_array_equal(run("Clip", x, None, np.float32(0))[0], np.minimum(x, 0))
    np.testing.assert_array_equal(run("LeakyRelu", x, alpha=0.5)[0], np.maximum(x, x / 2))
    np.testing.assert_array_equal(run("Split", x, axis=1, outputs=2, opset=13), np.split(x, 2, axis=1))
    np.testing.assert_array_equal(run("Pad", x, np.array([1, 0, 0, 0]), mode="edge")[0], x[[0, 0, 1, 2]])
    assert run("ConstantOfShape", np.array([2]), value=floats(4))[0].tolist() == [4, 4]
    for attribute in ({"axis": 2**70}, {"axis": None}, {"axes": 1}):
        with pytest.raises(cuelight.InvalidError, match="'ax"):
            run("Softmax", x, **attribute)


def test_the_optimization_level_decides_fusion(tmp_path):
    model = model_bytes(
        "(float[3,8] x) => (float[3,8] y) { p = MatMul(x, w)  y = Relu(p) }", {"w": np.eye(8, dtype="f")}
    )

    def steps(level):
        session = cuelight.InferenceSession(model, cuelight.SessionOptions(graph_optimization_level=level))
        with session.profile(tmp_path / f"{level}.json") as profile:
            session.run(None, X)
        return len(profile.result)

    assert [steps(level) for level in cuelight.GraphOptimizationLevel] == [2, 2, 1, 1, 1]


def test_the_example_and_the_command():
    def python(*words):
        return subprocess.check_output([sys.executable, *words], env=os.environ | paths, text=True)

    paths, demo = {"PYTHONPATH": str(PACKAGE_FOLDER)}, ROOT / "tools/demo"
    files = demo / "digits.onnx", demo / "digits.npy", demo / "labels.npy"
    session = programs.ort_session(files[0])
    scores, labels = (
        session.run(None, {session.get_inputs()[0].name: np.load(files[1])})[0],
        np.load(files[2]),
    )
    printed = python(ROOT / "tools/examples/classify_digits.py", *files)
    assert printed.startswith(
        f"{np.sum(scores.argmax(axis=1) == labels)} of {len(labels)} digits are right\n"
    )
    assert cuelight.__version__ in python("-m", "cuelight", "--version")
