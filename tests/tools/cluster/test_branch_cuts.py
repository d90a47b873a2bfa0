"""Splitting models whose work is inside an If or a Loop."""

import signal

import numpy as np
import onnx
import onnxruntime
import pytest

import cuelight as package
from benchmarks.accuracy import same_bits
from benchmarks.processes import Worker
from benchmarks.tensor_files import input_arguments
from builders import save_model
from clusters import addresses, on, start_watch
from dumps import read_index
from programs import cuelight, failure, report

WIDTH, LAYERS = 256, 6


def weights_named(prefix, width=WIDTH, dtype=np.float32):
    random = np.random.default_rng(len(prefix))
    return {
        f"{prefix}{at}": (random.standard_normal((width, width)) / width**0.5).astype(dtype)
        for at in range(LAYERS)
    }


def branch(name, prefix, activation, kind):
    """Both branches have the same names. Sizes and an early tensor are read again at the end."""
    layers = " ".join(
        f"[{name}{at}] p{at} = MatMul(h{at}, {prefix}{at})  h{at + 1} = {activation}(p{at})"
        for at in range(LAYERS)
    )
    return f"""{name} () => ({kind}[?,?] last, {kind}[?,?] h1) {{
        h0 = Neg(x)  sizes = Shape(h0)  {layers}
        ones = Expand(one, sizes)  [{name}_end] last = Sum(h{LAYERS}, ones, h2) }}"""


def save_merged(path, shares_weights=True, dtype=np.float32):
    kind = "float" if dtype == np.float32 else "float16"
    other = "w" if shares_weights else "own"
    graph = f"""({kind}[n,{WIDTH}] x, bool[1] flag) => ({kind}[n,{WIDTH}] y, {kind}[n,{WIDTH}] early) {{
        first = Not(flag)
        [choice] y, early = If(first) <then_branch = {branch("a", "w", "Tanh", kind)},
                                       else_branch = {branch("b", other, "Relu", kind)}> }}"""
    weights = weights_named("w", dtype=dtype) | weights_named(other, dtype=dtype) | {"one": dtype([1])}
    return save_model(path, graph, weights)


def feed_for(flag, rows=3, dtype=np.float32):
    return {
        "x": np.random.default_rng(rows).standard_normal((rows, WIDTH)).astype(dtype),
        "flag": np.array([flag]),
    }


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("shares_weights", [True, False])
def test_each_worker_gets_a_third_of_both_branches(trio, tmp_path, shares_weights, dtype):
    model = save_merged(tmp_path / "m.onnx", shares_weights, dtype)
    alone, split = package.InferenceSession(model), package.InferenceSession(model, workers=addresses(trio))
    third = (1 if shares_weights else 2) * LAYERS * WIDTH * WIDTH * 4 / 3
    assert [part.weight_bytes for part in split.parts()] == pytest.approx([third] * 3, rel=0.01)
    for flag, rows in ((True, 3), (False, 3), (True, 1), (False, 40)):
        feed = feed_for(flag, rows, dtype)
        assert same_bits(split.run(None, feed), alone.run(None, feed))
        if dtype == np.float32:
            np.testing.assert_allclose(
                split.run(None, feed), onnxruntime.InferenceSession(model).run(None, feed), atol=1e-4
            )


@pytest.mark.parametrize("flag", [True, False])
def test_dumps_and_overflows_are_those_of_one_process(start, trio, tmp_path, flag):
    model, feed = save_merged(tmp_path / "m.onnx"), feed_for(flag)
    options = ["run", model, *input_arguments(feed, tmp_path)]
    watch = start_watch(start, trio[1], "--record", tmp_path / "part.trace")
    dumps = []
    for name, where in (("alone", []), ("split", [on(*trio)])):
        cuelight(*options, "--dump-dir", tmp_path / name, *where)
        dumps.append(
            sorted((line["tensor"], np.load(line["path"]).tobytes()) for line in read_index(tmp_path / name))
        )
    assert dumps[0] == dumps[1] != []
    watch.signal(signal.SIGINT)
    watch.rest()
    cuelight("replay", tmp_path / "part.trace")

    loud = onnx.load(model)
    next(weight for weight in loud.graph.initializer if weight.name == "w3").CopyFrom(
        onnx.numpy_helper.from_array(np.full((WIDTH, WIDTH), 3e38, np.float32), "w3")
    )
    onnx.save(loud, model)
    found = report(*options, "--check-overflow", on(*trio), status=3)["overflows"]
    assert found == report(*options, "--check-overflow", status=3)["overflows"] != []


def test_a_bad_condition_names_the_if(trio, tmp_path):
    model = onnx.load(save_merged(tmp_path / "m.onnx"))
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "k"
    onnx.save(model, tmp_path / "m.onnx")
    feed = feed_for(True) | {"flag": np.array([True, False])}
    assert "node 'choice' (If)" in failure(
        "run", tmp_path / "m.onnx", *input_arguments(feed, tmp_path), on(*trio)
    )


def test_a_loop_that_fits_no_worker_is_sharded(start, tmp_path):
    layers = " ".join(f"h{at + 1} = MatMul(h{at}, w{at})" for at in range(LAYERS))
    graph = f"""(float[1,1024] x) => (float[1,1024] y) <int64 trips = {{3}}, bool yes = {{1}}> {{
        y = Loop(trips, yes, x) <body = body (int64 i, bool go, float[1,1024] h0)
            => (bool on, float[1,1024] h{LAYERS}) {{ on = Identity(go) {layers} }}> }}"""
    model, feed = (
        save_model(tmp_path / "m.onnx", graph, weights_named("w", 1024)),
        {"x": np.ones((1, 1024), np.float32)},
    )
    pair = [start(Worker("--memory-cap=18M")) for _ in range(2)]
    session = package.InferenceSession(model, workers=addresses(pair))
    assert [part.weight_bytes for part in session.parts()] == pytest.approx([12 << 20] * 2, rel=0.01)
    assert same_bits(session.run(None, feed), package.InferenceSession(model).run(None, feed))


def test_a_loop_that_a_cut_can_fit_is_not_sharded_at_a_loss(start, tmp_path):
    graph = """(float[1,1024] x) => (float[1,1024] y) <int64 trips = {100}, bool yes = {1}> {
        a = MatMul(x, w0)  b = MatMul(a, w1)
        y = Loop(trips, yes, b) <body = body (int64 i, bool go, float[1,1024] h)
            => (bool on, float[1,1024] next) {
            on = Identity(go)  c = MatMul(h, w2)  d = MatMul(c, w3)
            e = MatMul(d, w4)  next = MatMul(e, w5) }> }"""
    model = save_model(tmp_path / "m.onnx", graph, weights_named("w", 1024))
    parts = report("inspect", model, on(*(start(Worker("--memory-cap=20M")) for _ in range(2))))["parts"]
    assert [part["weight_bytes"] >> 20 for part in parts] == [8, 16]


def test_tables_inside_an_if_are_divided_too(trio, tmp_path):
    lookups = " ".join(f"r{at} = Gather(w{at}, ids)  s{at + 1} = Add(s{at}, r{at})" for at in range(LAYERS))
    graph = f"""(int64[n] ids, float[1] s0, bool flag) => (float[?,?] y) {{
        y = If(flag) <then_branch = a () => (float[?,?] s{LAYERS}) {{ {lookups} }},
                      else_branch = b () => (float[?,?] e) {{ e = Neg(s0) }}> }}"""
    model = save_model(tmp_path / "m.onnx", graph, weights_named("w"))
    feed = {"ids": np.array([3, 1]), "s0": np.float32([1]), "flag": np.array(True)}
    split = package.InferenceSession(model, workers=addresses(trio))
    assert len(split.parts()) == 3
    assert same_bits(split.run(None, feed), package.InferenceSession(model).run(None, feed))
