"""`upcast` mends a float16 model. ONNX's reference evaluator, which rounds after each node, is the judge."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import cuelight as package
from builders import save_model
from programs import failure, report, run_ort
from recordings import record

NORM = """(float16[n, 4] x) => (float16[n, 4] y) {
    [project] h = MatMul(x, w) [square] s = Mul(h, h) [mean] m = ReduceMean <axes = [1]> (s)
    [root] r = Sqrt(m) [divide] d = Div(h, r) [gain] y = Mul(d, g) }"""
WEIGHTS = {"w": np.eye(4, dtype=np.float16), "g": np.float16([1, 2, 3, 4])}


def feeds(*scales):
    return [{"x": np.float16([[1, -2, 3, 4]]) * np.float16(scale)} for scale in scales]


@pytest.mark.parametrize(
    ("scale", "nodes"),
    [(70, ["square", "mean"]), (1000, ["square", "mean", "root"]), (1e-5, ["square", "mean", "root"])],
    ids=["a square", "also its mean", "an underflow"],
)
def test_just_the_nodes_that_overflow_become_float32(tmp_path, scale, nodes):
    model, mended = save_model(tmp_path / "m.onnx", NORM, WEIGHTS), tmp_path / "mended.onnx"
    trace = record(model, feeds(1, scale, 2))
    done = report("upcast", trace, "-o", mended)
    assert ([it["node"] for it in done["nodes"]], done["verified_runs"]) == (nodes, 3)
    onnx.checker.check_model(mended, full_check=True)
    (feed,) = feeds(scale)
    x = feed["x"].astype(np.float64)
    expected = x / np.sqrt(np.mean(x * x)) * WEIGHTS["g"]
    with np.errstate(all="ignore"):
        assert not np.allclose(ReferenceEvaluator(str(model)).run(None, feed)[0], expected, rtol=0.01)
    for (answer,) in (ReferenceEvaluator(str(mended)).run(None, feed), run_ort(mended, feed)):
        assert answer.dtype == np.float16
        np.testing.assert_allclose(answer, expected, rtol=0.01)
    assert "exists already" in failure("upcast", trace, "-o", model)


def test_inside_a_loop(tmp_path):
    graph = """(float16[1, 4] x) => (float16[1, 4] y) <int64 n = {2}, bool go = {1}> {
        y = Loop(n, go, x) <body = l (int64 i, bool on, float16[1, 4] a) => (bool still, float16[1, 4] b) {
            still = Identity(on) [square] s = Mul(a, a) [root] b = Sqrt(s) }> }"""
    trace = package.Trace(record(save_model(tmp_path / "m.onnx", graph), feeds(100)))
    assert trace.upcast(tmp_path / "mended.onnx") == (["square", "root"], 1, 1, None)
    assert run_ort(tmp_path / "mended.onnx", feeds(100)[0])[0].tolist() == [[100, 200, 300, 400]]


@pytest.mark.parametrize(
    ("nodes", "scale", "words"),
    [
        ("y = Mul(x, x)", 100, "too large"),
        ("a = Relu(x) y = Log(a)", 1, "in float32 too"),
        ("y = Neg(x)", np.inf, "input 'x'"),
    ],
)
def test_what_float32_cannot_mend(tmp_path, nodes, scale, words):
    model = save_model(tmp_path / "m.onnx", f"(float16[1, 4] x) => (float16[1, 4] y) {{ {nodes} }}")
    done = report("upcast", record(model, feeds(scale)), "-o", tmp_path / "mended.onnx", status=3)
    assert words in done["remaining"]["detail"]
    assert not (tmp_path / "mended.onnx").exists()


@pytest.mark.parametrize("flags", [[True], [True, False]])
def test_a_branch_that_is_not_taken_stays_valid(tmp_path, flags):
    graph = """(float16[1, 4] x, bool c) => (float16[1, 4] y) { s = Mul(x, x)
        y = If(c) <then_branch = t () => (float16[1, 4] a) { a = Sqrt(s) },
                   else_branch = e () => (float16[1, 4] b) { m = Abs(x) b = Div(s, m) }> }"""
    runs = [feeds(100)[0] | {"c": np.array(flag)} for flag in flags]
    report("upcast", record(save_model(tmp_path / "m.onnx", graph), runs), "-o", tmp_path / "mended.onnx")
    onnx.checker.check_model(tmp_path / "mended.onnx", full_check=True)
    for feed in runs:
        assert run_ort(tmp_path / "mended.onnx", feed)[0].tolist() == [[100, 200, 300, 400]]


def test_states_that_the_overflow_has_spoilt(tmp_path):
    graph = """(float16[1, 4] x, float16[1, 4] past) => (float16[1, 4] y, float16[1, 4] now) {
        s = Mul(x, x) r = Sqrt(s) now = Add(r, past) y = Neg(now) }"""
    states = {"past": ("now", np.zeros((1, 4), np.float16))}
    trace = record(
        save_model(tmp_path / "m.onnx", graph), feeds(100, 1, 1), round_each_node=True, states=states
    )
    assert report("upcast", trace, "-o", tmp_path / "mended.onnx")["verified_runs"] == 3
