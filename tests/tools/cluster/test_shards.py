"""`--placement shard`, on real workers."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

import cuelight as package
from benchmarks import models
from benchmarks.accuracy import same_bits
from benchmarks.cluster import random_kills, wide_layers
from benchmarks.processes import Worker, hashes_in_one_process, wait_until
from benchmarks.tensor_files import input_arguments
from clusters import MB, addresses, loaded_models, on, save_heavy, start_watch
from dumps import read_index
from programs import cuelight, failure, report
from sharded_models import FREE_LINKS, SHARDED

FREE = ["--placement=shard", "--assume-link=0,1000000"]


def options_for(name, folder):
    return [SHARDED[name].save(folder), *input_arguments(SHARDED[name].feeds[0], folder)]


def dumped(folder):
    return sorted((line["tensor"], np.load(line["path"]).tobytes()) for line in read_index(folder))


@pytest.mark.parametrize("name", SHARDED)
def test_the_bits_and_the_dump_are_those_of_one_process(trio, tmp_path, name):
    case, options = SHARDED[name], options_for(name, tmp_path)
    shards = [part["shard"] for part in report("inspect", *options, on(*trio[:2]), *FREE)["parts"]]
    assert all(case.divided <= set(shard["divided_nodes"]) for shard in shards)
    assert all(len(case.owned & set(shard["own_nodes"])) == len(case.owned) // 2 for shard in shards)

    for count, more in (
        (2, {}),
        (3, {"shared_memory": False}),
        (2, {"fuse": False, "round_each_node": True}),
    ):
        own = {key: value for key, value in more.items() if key != "shared_memory"}
        alone = package.InferenceSession(options[0], **own)
        sharded = package.InferenceSession(options[0], workers=addresses(trio[:count]), **FREE_LINKS, **more)
        assert len(sharded.parts()) > 1
        for feed in case.feeds:
            assert same_bits(sharded.run(None, feed), alone.run(None, feed))
    right = onnxruntime.InferenceSession(options[0]).run(None, case.feeds[0])[0]
    np.testing.assert_allclose(sharded.run(None, case.feeds[0])[0], right, atol=0.02 * abs(right).max())

    cuelight("run", *options, "--dump-dir", tmp_path / "alone")
    cuelight("run", *options, "--dump-dir", tmp_path / "sharded", on(*trio), *FREE)
    assert dumped(tmp_path / "sharded") == dumped(tmp_path / "alone") != []


def test_each_worker_holds_its_share_of_a_model_that_fits_neither(start, tmp_path):
    model, feed = save_heavy(tmp_path / "heavy.onnx", 8), {"x0": models.noise(1, 1024)}
    pair = [start(Worker("--memory-cap=24M")) for _ in range(2)]
    slow = {"placement": "shard", "assume_link": (1e4, 0.1)}
    session = package.InferenceSession(model, workers=addresses(pair), **slow)
    assert same_bits(session.run(None, feed), package.InferenceSession(model).run(None, feed))
    for worker in pair:
        assert 16 * MB < loaded_models(worker)[0]["weight_bytes"] < 17 * MB
        assert worker.status()["received_weight_bytes"] < 17 * MB


@pytest.mark.parametrize(("option", "link"), [([], "shared memory"), (["--no-shared-memory"], "TLS")])
def test_a_small_model_stays_on_one_worker_and_inspect_says_why(layers, trio, option, link):
    options = ["inspect", layers, on(*trio), "--placement=shard", *option]
    (part,) = report(*options)["parts"]
    assert (part["shard"]["is_sharded"], part["shard"]["link"]) == (False, link)
    assert part["shard"]["latency_seconds"] > 0
    assert "would not be a tenth quicker" in cuelight(*options).stdout


@pytest.mark.parametrize("check", ["--check-overflow", "--check-overflow=fast"])
def test_an_overflow_in_one_share_is_blamed_as_in_one_process(trio, tmp_path, check):
    case = SHARDED["encoder"]
    loud = case.weights["wu"].copy()
    loud[:, -1] = 3e38
    model = type(case)(case.graph, case.weights | {"wu": loud}, []).save(tmp_path)
    options = ["run", model, *input_arguments({"x": 50 * case.feeds[0]["x"]}, tmp_path), check]
    found = report(*options, on(*trio), *FREE, status=3)["overflows"]
    assert found == report(*options, status=3)["overflows"] != []


def test_a_failed_node_is_named_and_later_runs_go_on(trio, tmp_path):
    case = SHARDED["tables"]
    session = package.InferenceSession(case.save(tmp_path), workers=addresses(trio), **FREE_LINKS)
    before = session.run(None, case.feeds[0])
    with pytest.raises(package.InvalidError, match="'lookup'"):
        session.run(None, {"ids": np.array([[300]])})
    assert same_bits(session.run(None, case.feeds[0]), before)


def test_a_trace_and_a_profile_show_what_crossed_the_links(trio, tmp_path):
    options = [*options_for("encoder", tmp_path), on(*trio[:2]), *FREE]
    sends = [part["shard"]["sends"] for part in report("inspect", *options)["parts"]]
    cuelight("run", *options, "--record", tmp_path / "run.trace", "--profile", tmp_path / "profile.json")
    messages = report("replay", tmp_path / "run.trace", "--messages")["messages"]
    crossed = [message for message in messages if message["actor"].startswith("worker on")]
    assert [message["kind"] for message in crossed[:4]] == ["submit", "submit", "notify", "leased"]
    assert [message["kind"] for message in crossed[4:]] == ["notify"] * sum(sends) != []

    events = json.loads((tmp_path / "profile.json").read_bytes())["traceEvents"]
    ends = {(event["id"], event["ph"]): event["pid"] for event in events if event["name"] == "transfer"}
    assert len(ends) == 2 * sum(sends)
    assert all(ends[arrow, "s"] != ends[arrow, "f"] for arrow, _ in ends)


def test_a_watcher_of_any_shard_sees_whole_tensors(start, trio, tmp_path):
    options = options_for("encoder", tmp_path)
    watches = [
        start_watch(start, worker, "--dump-dir", tmp_path / f"seen{at}") for at, worker in enumerate(trio[:2])
    ]
    cuelight("run", *options, on(*trio[:2]), *FREE)
    cuelight("run", *options, "--dump-dir", tmp_path / "alone")
    for at, watch in enumerate(watches):
        watch.signal(signal.SIGINT)
        watch.rest()
        assert dumped(tmp_path / f"seen{at}") == dumped(tmp_path / "alone")


def test_clients_that_list_the_workers_in_other_orders_all_get_on(trio, tmp_path):
    case = SHARDED["control flow"]
    model, feed = case.save(tmp_path), case.feeds[0]
    expected = package.InferenceSession(model).run(None, feed)
    orders = (trio, trio[::-1], trio[1:], trio[::-2])
    sessions = [package.InferenceSession(model, workers=addresses(own), **FREE_LINKS) for own in orders]
    with ThreadPoolExecutor(8) as pool:
        for outputs in pool.map(lambda session: session.run(None, feed), 50 * sessions):
            assert same_bits(outputs, expected)


def test_a_long_run_holds_up_no_other_clients(trio, tmp_path):
    case = SHARDED["control flow"]
    (tmp_path / "long").mkdir()
    endless = type(case)(case.graph.replace("{3}", "{1000000000}"), case.weights, []).save(tmp_path / "long")
    greedy = package.InferenceSession(endless, workers=addresses(trio), **FREE_LINKS)
    long_run = greedy.submit(None, case.feeds[0])
    wait_until(lambda: all(loaded_models(worker)[0]["runs_in_hand"] for worker in trio))
    model = case.save(tmp_path)
    other = package.InferenceSession(model, workers=addresses(trio[::-1]), timeout=30, **FREE_LINKS)
    assert same_bits(other.run(None, case.feeds[0]), package.InferenceSession(model).run(None, case.feeds[0]))
    assert long_run.cancel()


@pytest.mark.parametrize("name", ["encoder", "control flow"])
def test_runs_that_fit_the_cap_only_one_at_a_time_all_end(start, tmp_path, name):
    model = SHARDED[name].save(tmp_path)
    feed = {"x": models.noise(*{"encoder": (48, 64), "control flow": (1, 12000)}[name], 192)}
    expected = package.InferenceSession(model).run(None, feed)
    pair = [start(Worker("--memory-cap=48M")) for _ in range(2)]
    sessions = [
        package.InferenceSession(model, workers=addresses(own), timeout=60, **FREE_LINKS)
        for own in (pair, pair[::-1])
    ]
    with ThreadPoolExecutor(8) as pool:
        for outputs in pool.map(lambda session: session.run(None, feed), 12 * sessions):
            assert same_bits(outputs, expected)


def test_a_stopped_shard_costs_neither_an_answer_nor_a_state(trio, tmp_path):
    case = SHARDED["control flow"]
    model, states = case.save(tmp_path), {"x": ("y", case.feeds[0]["x"])}
    alone = package.InferenceSession(model, states=states)
    sharded = package.InferenceSession(model, states=states, workers=addresses(trio), **FREE_LINKS)
    for fault in (None, signal.SIGSTOP, signal.SIGKILL):
        if fault:
            first = sharded.parts()[0].worker
            next(worker for worker in trio if worker.address == first).signal(fault)
        for session in (alone, sharded):
            session.run(None, {})
    assert same_bits([sharded.states["x"].read()], [alone.states["x"].read()])


def test_an_observed_run_keeps_its_deadline_when_a_shard_stops(trio, tmp_path):
    case = SHARDED["control flow"]
    endless = type(case)(case.graph.replace("{3}", "{1000000000}"), case.weights, []).save(tmp_path)
    session = package.InferenceSession(endless, workers=addresses(trio[:2]), **FREE_LINKS)
    second = next(worker for worker in trio if worker.address == session.parts()[1].worker)
    options = package.RunOptions()
    options.timeout = 0.7
    threading.Timer(0.2, second.signal, [signal.SIGSTOP]).start()
    with session.check_overflow(), pytest.raises(TimeoutError, match=r"deadline of 0\.7 s"):
        session.run(None, case.feeds[0], options)
    assert len(session.parts()) == 2  # The run ended before the worker counted as lost.


def test_each_run_gets_one_right_answer_through_kills():
    answers, _ = random_kills(wide_layers(), 200)
    assert answers == hashes_in_one_process(wide_layers(), range(200))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--placement=shard", "--assume-link=30"], "not a latency in microseconds and a bandwidth"),
        (["--placement=shard", "--assume-link=30,0"], "not a latency in microseconds and a bandwidth"),
        (["--assume-link=30,10"], "needs --placement shard"),
        (["--no-shared-memory"], "needs --placement shard"),
    ],
)
def test_bad_options(layers, options, cause):
    assert cause in failure("inspect", layers, "--local-workers=2", *options, status=2)
