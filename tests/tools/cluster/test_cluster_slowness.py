"""Links, replicas, watchers and clients that are slow or paused, and local workers that die."""

import json
import os
import re
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import cuelight as package
from benchmarks.environments import CUELIGHT
from benchmarks.processes import Process, wait_until
from benchmarks.proxy import Proxy
from builders import floats, save_model
from clusters import MB, addresses, loaded_models, save_heavy, start_watch
from dumps import read_index
from programs import report

# Each transfer of `LARGE` floats would take 40 s, so a test that waits for one fails.
SLOW, LARGE, WAIT_LIMIT = MB, 10 * MB, 20

REDUCE = "(float[n] x) => (float y) { y = ReduceMax<keepdims=0>(x) }"
EXPAND = "(int64[1] n) => (float[m] y) { y = Expand(one, n) }"
COUNTER = "(float[1] x, float[n] p) => (float y, float[n] q) { q = Add(x, p) y = ReduceMax<keepdims=0>(q) }"


def ones(count):
    return {"x": np.ones(count, np.float32)}


def size(count):
    return {"n": np.array([count])}


def session_on(workers, model, **options):
    return package.InferenceSession(model, workers=addresses(workers), **options)


@pytest.fixture
def proxy(start, worker):
    return start(Proxy(worker.address))


def time_out(session, feed, times=3, seconds=0.5):
    session.timeout = seconds
    for _ in range(times):
        with pytest.raises(package.TimedOutError):
            session.run(None, feed)
    session.timeout = WAIT_LIMIT


@pytest.mark.parametrize(("graph", "feed"), [(REDUCE, ones), (EXPAND, size)], ids=["inputs", "answers"])
def test_a_run_that_times_out_leaves_the_link_free(tmp_path, worker, proxy, graph, feed):
    proxy.bytes_per_second = SLOW
    session = session_on([proxy], save_model(tmp_path / "m.onnx", graph, {"one": floats(1)}))
    before = loaded_models(worker)[0]["id"]
    time_out(session, feed(LARGE))
    assert session.run(None, feed(1))[0] == 1
    assert proxy.forwarded_bytes < 2 * LARGE
    assert [model["id"] for model in loaded_models(worker)] == [before]


def test_a_run_that_times_out_leaves_the_link_between_workers_free(tmp_path, trio, start):
    graph = "(float[n,1] x) => (float y) { wide = MatMul(x, w) y = ReduceMax<keepdims=0>(wide) }"
    model = save_model(tmp_path / "m.onnx", graph, {"w": np.ones((1, 10_000), np.float32)})
    second = start(Proxy(trio[1].address))
    second.bytes_per_second = SLOW
    session = session_on([trio[0], second], model)
    assert len(session.parts()) == 2
    time_out(session, {"x": np.ones((LARGE // 10_000, 1), np.float32)})
    assert session.run(None, {"x": np.ones((1, 1), np.float32)})[0] == 1
    assert MB < second.forwarded_bytes < 2 * LARGE
    assert loaded_models(trio[1])[0]["runs_waiting"] == 0


def test_a_cancelled_run_takes_its_reports_off_the_link(tmp_path, proxy):
    proxy.bytes_per_second = SLOW
    graph = "(float[n,1] x) => (float y) { wide = MatMul(x, w) y = ReduceMax<keepdims=0>(wide) }"
    session = session_on(
        [proxy], save_model(tmp_path / "m.onnx", graph, {"w": np.ones((1, 10_000), np.float32)})
    )
    with session.collect():
        time_out(session, {"x": np.ones((LARGE // 10_000, 1), np.float32)}, times=1)
        assert session.run(None, {"x": np.ones((1, 1), np.float32)})[0] == 1
    assert proxy.forwarded_bytes < 2 * LARGE


def test_a_run_that_waits_for_a_state_tensor_sees_its_deadline(tmp_path, proxy):
    states = {"p": ("q", np.zeros(LARGE, np.float32))}
    session = session_on([proxy], save_model(tmp_path / "m.onnx", COUNTER), states=states)
    assert session.run(None, ones(1))[0] == 1
    proxy.bytes_per_second, session.timeout = SLOW, 0.2
    with session.check_overflow(), pytest.raises(package.TimedOutError, match="on its way from a worker"):
        session.run(None, ones(1))
    proxy.bytes_per_second, session.timeout = None, WAIT_LIMIT
    assert session.run(None, ones(1))[0] == 2


def test_a_slow_replica_gets_few_runs_and_its_share_again_when_it_is_well(tmp_path, worker, proxy, trio):
    session = session_on([trio[0], proxy], save_model(tmp_path / "m.onnx", REDUCE), placement="replicate")
    wait_until(lambda: len(session.parts()) == 2)
    proxy.bytes_per_second = SLOW

    def share_of(runs):
        before = loaded_models(worker)[0]["runs_ended"]
        for _ in range(runs):
            session.run(None, ones(100_000))
        return loaded_models(worker)[0]["runs_ended"] - before

    assert share_of(100) < 15
    proxy.bytes_per_second = None
    wait_until(lambda: share_of(100) > 30)


def test_a_state_tensor_leaves_a_replica_that_times_out(tmp_path, proxy, trio, start):
    graph = """(float[m] x, float[1] p) => (float[1] y, float[1] q) {
        top = ReduceMax(x) q = Add(top, p) y = Neg(q) }"""
    model, states = save_model(tmp_path / "m.onnx", graph), {"p": ("q", floats(0))}
    other = start(Proxy(trio[0].address))
    # Both from the start, as a proxy that has been fast buffers megabytes, which nothing can withdraw.
    proxy.bytes_per_second = other.bytes_per_second = SLOW
    session = session_on([proxy, other], model, placement="replicate", states=states)
    wait_until(lambda: len(session.parts()) == 2)
    assert session.run(None, ones(50_000))[0] == -1
    min(proxy, other, key=lambda one: one.forwarded_bytes).bytes_per_second = None
    time_out(session, ones(LARGE), times=1, seconds=2)
    assert session.run(None, ones(LARGE))[0] == -2


def test_a_load_returns_once_the_healthy_replicas_serve(tmp_path, proxy, trio):
    proxy.bytes_per_second = SLOW / 4
    session = session_on([proxy, trio[0]], save_heavy(tmp_path / "m.onnx", 4), placement="replicate")
    assert len(session.parts()) == 1
    proxy.bytes_per_second = None
    wait_until(lambda: len(session.parts()) == 2)


@pytest.mark.parametrize("fault", ["slow link", "stopped"])
def test_a_watcher_loses_reports_and_holds_up_no_run(tmp_path, worker, proxy, start, fault):
    nodes = " ".join(f"x{at + 1} = Neg(x{at})" for at in range(8))
    model = save_model(tmp_path / "m.onnx", f"(float[n] x0) => (float[n] x8) {{ {nodes} }}")
    session, runs = session_on([worker], model, timeout=4), 20
    files = [
        "--dump-dir",
        tmp_path / "dump",
        "--record",
        tmp_path / "trace",
        "--profile",
        tmp_path / "p.json",
    ]
    watch = start_watch(start, proxy, *files, "--json")
    session.run(None, {"x0": floats(1)})
    if fault == "stopped":
        watch.signal(signal.SIGSTOP)
    else:
        proxy.bytes_per_second = SLOW / 4
    began = time.monotonic()
    for _ in range(runs):
        session.run(None, {"x0": np.ones(MB // 2, np.float32)})
    assert time.monotonic() - began < WAIT_LIMIT
    proxy.bytes_per_second = None
    watch.signal(signal.SIGCONT)
    watch.signal(signal.SIGINT)

    lost = json.loads(watch.rest())["lost_reports"]
    assert watch.wait() == 0, watch.errors
    dumped, replayed = read_index(tmp_path / "dump"), report("replay", tmp_path / "trace")["same"]
    assert all(np.all(np.abs(np.load(line["path"])) == 1) for line in dumped)
    assert json.loads((tmp_path / "p.json").read_bytes())["traceEvents"]
    missing = (runs + 1) * 9 - len(dumped) - replayed
    assert 0 < missing <= lost <= missing + 2 * runs  # The dump and the profile may also lose each run's end.


def test_a_stopped_watcher_holds_up_no_new_model_and_says_what_it_lost(tmp_path, worker, start):
    watch = start_watch(start, worker, "--check-overflow")
    watch.signal(signal.SIGSTOP)
    session = session_on([worker], save_model(tmp_path / "m.onnx", REDUCE), timeout=2)
    for _ in range(3):
        assert session.run(None, ones(1))[0] == 1
    watch.signal(signal.SIGCONT)
    watch.signal(signal.SIGINT)
    assert re.search(r"^Lost 3 reports", watch.rest(), re.MULTILINE)


def test_a_paused_client_keeps_its_state_and_holds_up_no_other(tmp_path, worker, start):
    code = """
import cuelight, numpy, sys
states = {"p": ("q", numpy.zeros(1, "f"))}
counter = cuelight.InferenceSession(sys.argv[1], workers=[sys.argv[3]], states=states)
wide = cuelight.InferenceSession(sys.argv[2], workers=[sys.argv[3]])
print(counter.run(None, {"x": [1]})[0], flush=True)
try:
    with wide.collect():
        wide.run(None, {"x": numpy.ones((5000, 1), "f")})
except cuelight.Error as error:
    print(error, flush=True)
print(counter.run(None, {"x": [1]})[0], flush=True)
"""
    graph = "(float[n,1] x) => (float y) { a = MatMul(x, w) b = Neg(a) y = ReduceMax<keepdims=0>(b) }"
    wide = save_model(tmp_path / "wide.onnx", graph, {"w": np.ones((1, 2000), np.float32)})
    counter, proxy = save_model(tmp_path / "counter.onnx", COUNTER), start(Proxy(worker.address))
    proxy.bytes_per_second = SLOW
    path = f"PYTHONPATH={CUELIGHT.parent / 'python'}"
    client = start(Process("env", path, sys.executable, "-c", code, counter, wide, proxy.address))
    assert float(client.line()) == 1
    wait_until(lambda: proxy.forwarded_bytes > MB / 2)  # Its observed run has the worker's one core.
    client.signal(signal.SIGSTOP)
    proxy.bytes_per_second = None
    other = session_on([worker], save_model(tmp_path / "m.onnx", REDUCE), timeout=WAIT_LIMIT)
    assert other.run(None, ones(1))[0] == 1
    time.sleep(2)
    client.signal(signal.SIGCONT)
    assert float(client.rest().splitlines()[-1]) == 2


def own_children():
    files = Path("/proc/self/task").glob("*/children")
    return {int(child) for file in files for child in file.read_text().split()}


@pytest.mark.parametrize(("count", "placement"), [(1, "split"), (2, "split"), (2, "replicate")])
def test_a_local_worker_that_dies_is_started_again(tmp_path, count, placement):
    model, feed = save_heavy(tmp_path / "m.onnx", 2, width=64), {"x0": np.ones((1, 64), np.float32)}
    # The thread count gives it a runtime that no other test shares.
    options = {"local_workers": count, "placement": placement, "threads": 7}
    others = own_children()
    session = package.InferenceSession(model, **options)
    (expected,) = session.run(None, feed)
    for end in (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM):
        victim = max(own_children() - others)
        os.kill(victim, end)
        assert np.array_equal(session.run(None, feed)[0], expected)
        assert np.array_equal(package.InferenceSession(model, **options).run(None, feed)[0], expected)
        wait_until(
            lambda victim=victim: len(own_children() - others - {victim}) == count == len(session.parts())
        )
