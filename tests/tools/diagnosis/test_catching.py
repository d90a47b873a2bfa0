"""Catching a fault in production: what is recorded, who can watch, and what is blamed."""

import contextlib
import json
import signal

import numpy as np
import onnx
import pytest

import cuelight as package
from benchmarks.processes import Worker
from builders import floats, parse_model, save_model, save_tensor
from clusters import on, start_watch
from programs import cuelight, failure, report

HIDDEN = "(float[n] x) => (int64[1] y) { [root] r = Sqrt(x) y = ArgMax(r) }"


@pytest.mark.parametrize("options", [{}, {"local_workers": 1}])
def test_only_failures_keeps_a_nan_that_no_output_shows(tmp_path, options):
    session = package.InferenceSession(save_model(tmp_path / "m.onnx", HIDDEN), **options)
    with session.record(tmp_path / "m.trace", only_failures=True):
        for x in (floats(1), floats(-1), floats(np.inf), floats(), floats(2)):
            with contextlib.suppress(package.InvalidError):
                session.run(None, {"x": x})
    assert [run.inputs["x"].tolist() for run in package.Trace(tmp_path / "m.trace")] == [[-1], []]


def test_a_ring_keeps_the_last_runs_on_disk_within_its_budget(tmp_path):
    session, path = package.InferenceSession(save_model(tmp_path / "m.onnx", HIDDEN)), tmp_path / "m.trace"
    with session.record(path):
        session.run(None, {"x": floats(0)})
    earlier = path.stat().st_size
    for runs in (100, 137):
        path.write_bytes(path.read_bytes()[:earlier])
        with session.record(path, ring_bytes=200_000):
            for step in range(runs):
                session.run(None, {"x": np.full(2000 + step % 3, step, np.float32)})
        kept = [run.inputs["x"][0] for run in package.Trace(path)]
        assert 8 < len(kept) < 26
        assert kept == [0, *range(runs + 1 - len(kept), runs)]
        assert path.stat().st_size <= 2 * earlier + 200_000
        assert report("replay", path)["same"] == len(kept)
    with (
        pytest.raises(package.InvalidError, match="larger than its ring"),
        session.record(path, ring_bytes=10),
    ):
        session.run(None, {"x": floats(1)})


@pytest.mark.parametrize("ends", ["watcher", "program"])
def test_a_program_can_be_watched_and_nothing_more(start, tmp_path, ends):
    model = save_model(tmp_path / "m.onnx", HIDDEN)
    session = package.InferenceSession(model)
    cuelight("keygen", tmp_path / "other")
    with session.watch_port() as port:
        assert [it["name"] for it in report("watch", port.address)["models"]] == ["m"]
        failure("watch", port.address, "--keys", tmp_path / "other")
        cuelight("bench", model, "--workers", port.address, status=1)
        options = ["--check-overflow", "--record", tmp_path / "m.trace", "--json"]
        watch = start_watch(start, port, *options)
        for value in (1, -1):
            session.run(None, {"x": floats(value)})
        if ends == "watcher":
            watch.signal(signal.SIGINT)
            watch.wait()
    assert [(it["node"], it["run"]) for it in json.loads(watch.rest())["overflows"]] == [("root", 1)]
    assert report("replay", tmp_path / "m.trace")["same"] == 2
    assert session.run(None, {"x": floats(1, 4)})[0] == 1


def test_a_watcher_names_the_origin_across_parts(start, tmp_path):
    weights = {f"w{at}": np.full((4, 4), 3e38 if at == 1 else 1 + at, np.float32) for at in range(6)}
    nodes = " ".join(f"[layer{at}] x{at + 1} = MatMul(x{at}, w{at})" for at in range(6))
    model = save_model(tmp_path / "m.onnx", f"(float[1,4] x0) => (float[1,4] x6) {{ {nodes} }}", weights)
    workers = [start(Worker()) for _ in range(3)]
    last = start_watch(start, workers[2], "--check-overflow", "--json")
    every = start_watch(start, workers[::-1], "--check-overflow", "--json")
    cuelight("run", model, "-i", save_tensor(tmp_path / "x.npy", floats([1, 2, 3, 4])), on(*workers))
    for worker in workers:
        worker.signal(signal.SIGTERM)
    assert [it["node"] for it in json.loads(every.rest())["overflows"]] == ["layer1"]
    assert [it["op"] for it in json.loads(last.rest())["overflows"]] == ["EarlierPart"]


@pytest.mark.parametrize("check", ["--check-overflow", "--check-overflow=fast"])
@pytest.mark.parametrize(
    ("nodes", "value"),
    [
        ("y = MatMul(x, w)", np.nan),
        ("y = MatMul(x, w)", -np.inf),
        ("t = Transpose(w) y = MatMul(x, t)", np.inf),
        ("a = Add(x, w) y = Sub(a, a)", np.inf),
    ],
)
def test_a_weight_is_blamed_by_its_name(tmp_path, check, nodes, value):
    graph = f"(float[2, 2] x) => (float[2, 2] y) {{ {nodes} }}"
    model = save_model(tmp_path / "m.onnx", graph, {"w": floats([1, 2], [value, 4])})
    x = save_tensor(tmp_path / "x.npy", np.ones((2, 2), np.float32))
    found = report("run", model, "-i", x, check, status=3)["overflows"]
    assert [(it["op"], it["node"], it["index"]) for it in found] == [("Weight", "w", 2)]


def test_scopes_in_a_nodes_metadata_travel_with_the_model(tmp_path):
    graph = """(float[4] x) => (float[4] y) {
        c = Neg(w) a = Softmax(x) b = LogSoftmax(a) d = Softmax(b) y = Add(d, c) }"""
    model = parse_model(graph, {"w": floats(1, 2, 3, 4)})
    for node, name in zip(model.graph.node, ["folded", "a.(1", "b", "ab", "last"], strict=True):
        node.name = name
        if name in ("folded", "a.(1", "b"):
            node.metadata_props.add(key="cuelight.scope", value="marked")
    onnx.save(model, tmp_path / "m.onnx")
    cuelight("compile", tmp_path / "m.onnx", "-o", tmp_path / "m.plan")

    def scopes(*arguments):
        return [
            (it["scope"], it["steps"])
            for it in report("inspect", *arguments, "--super-kernels=off")["launch_list"]
        ]

    assert scopes(tmp_path / "m.onnx") == scopes(tmp_path / "m.plan")
    assert [it for it in scopes(tmp_path / "m.plan") if it[0]] == [("marked", [0, 1])]


def test_a_mask_with_biases_in_it_is_no_fault(tmp_path):
    graph = "(int64[2] at) => (float[2, 3] y) { m = Gather(w, at) y = Softmax(m) }"
    model = save_model(tmp_path / "m.onnx", graph, {"w": floats([0, -np.inf, -np.inf], [-1, 0, -np.inf])})
    at = save_tensor(tmp_path / "at.npy", np.array([0, 1]))
    assert report("run", model, "-i", at, "--check-overflow")["overflows"] == []
