"""Models on workers: their bits, what crosses the links, and memory."""

import math
import re

import numpy as np
import pytest

from benchmarks.accuracy import TOLERANCE, relative_error, same_bits
from benchmarks.environments import ROOT
from benchmarks.models import minilm_inputs, random_input, resnet50_inputs
from benchmarks.processes import Client, Worker, hashes, hashes_in_one_process, wait_until
from benchmarks.proxy import Proxy
from benchmarks.tensor_files import input_arguments
from builders import floats, save_case, save_model
from clusters import MB, addresses, loaded_models, on, save_heavy
from programs import cuelight, failure, report, run, run_ort


@pytest.mark.parametrize(("batch", "length"), [(1, 1), (1, 128), (3, 33)])
def test_minilm_has_the_bits_of_one_process(minilm, trio, batch, length):
    inputs = minilm_inputs(batch, length)
    expected = run(minilm, inputs)
    for count in (2, 3):
        assert same_bits(run(minilm, inputs, on(*trio[:count])), expected), f"{count} workers"
    assert all(worker.status()["received_weight_bytes"] > 0 for worker in trio)


def test_resnet50_has_the_bits_of_one_process(resnet50, trio):
    inputs = resnet50_inputs(1)
    expected = run(resnet50, inputs)
    for options in ([on(*trio[:2])], [on(*trio)], [on(*trio[:2]), "--placement=replicate", "--repeat=3"]):
        assert same_bits(run(resnet50, inputs, *options), expected), options
    assert all(worker.status()["received_weight_bytes"] > 0 for worker in trio)


def test_each_request_has_its_own_answer_and_it_is_orts(layers, start):
    answers = start(Client(layers)).call(range(50))
    assert len({answer.hash for answer in answers}) == 50
    for answer in answers:
        (expected,) = run_ort(layers, {"x": answer.number + np.arange(64, dtype=np.float32)[None]})
        assert answer.first_value == pytest.approx(expected[0, 0], abs=TOLERANCE * float(abs(expected).max()))


@pytest.mark.parametrize(("placement", "nodes"), [("split", 12), ("replicate", 36)])
def test_all_workers_share_the_runs(layers, trio, start, placement, nodes):
    answers = start(Client(layers, addresses(trio), placement, in_flight=8)).call(range(300))
    assert hashes(answers) == hashes_in_one_process(layers, range(300))
    hosted = [model for worker in trio for model in loaded_models(worker)]
    assert (len(hosted), sum(model["nodes"] for model in hosted)) == (3, nodes)
    runs = [model["runs_ended"] for model in hosted]
    assert min(runs) > 0
    assert sum(runs) == (900 if placement == "split" else 300)


def cut_bytes(model, inputs, folder, *options):
    parts = report("inspect", model, *input_arguments(inputs, folder), *options)["parts"]
    return [part["cut_bytes"] for part in parts]


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.zeros((0, 3), np.float32),
        lambda: floats([math.nan, math.inf, -math.inf], [-0.0, 1e-45, 1]),
        lambda: np.array([[0x7FC12345, 0xFFC00001, 0x7FFFFFFF]], np.uint32).view(np.float32),
        lambda: np.arange(75_000_000, dtype=np.uint32).view(np.float32).reshape(-1, 3),
    ],
    ids=["empty", "not finite", "NaN payloads", "300 MB"],
)
def test_a_tensor_crosses_a_cut_whole(make, trio, tmp_path):
    model = save_model(tmp_path / "m.onnx", "(float[n,3] x) => (float[n,3] y) { cut = Neg(x) y = Neg(cut) }")
    values, options = make(), [on(*trio[:2]), "--no-fuse"]
    assert cut_bytes(model, {"x": values}, tmp_path, *options) == [0, values.nbytes]
    assert same_bits(run(model, {"x": values}, *options), [values])


def test_a_cut_tensor_goes_straight_to_the_next_worker(trio, start, tmp_path):
    """Every link passes a proxy. By way of the client, the tensor would be counted twice."""
    graph = "(float[1,4] x) => (float[1,4] y) { wide = Tile(x, times) y = ReduceMax<axes = [0]>(wide) }"
    model = save_model(tmp_path / "model.onnx", graph, {"times": np.array([MB, 1])})
    proxies = [start(Proxy(worker.address)) for worker in trio[:2]]
    inputs = {"x": floats([1, 2, 3, 4])}
    assert cut_bytes(model, inputs, tmp_path, on(*trio[:2])) == [0, 16 * MB]
    assert same_bits(run(model, inputs, on(*proxies)), [inputs["x"]])
    first, second = sorted(proxy.forwarded_bytes for proxy in proxies)
    assert first < MB
    assert 16 * MB < second < 17 * MB


def test_a_worker_gets_only_its_own_weights_and_only_once(trio, start, tmp_path):
    model, inputs = save_heavy(tmp_path / "model.onnx", layers=4), {"x0": random_input(1, 1024)["x"]}
    proxies = [start(Proxy(worker.address)) for worker in trio[:2]]
    first = run(model, inputs, on(*proxies))
    sent = [proxy.forwarded_bytes for proxy in proxies]
    assert all(8 << 20 < count < 9 << 20 for count in sent)
    # The cache goes by content.
    assert same_bits(run(model.rename(tmp_path / "other.onnx"), inputs, on(*proxies)), first)
    assert sum(proxy.forwarded_bytes for proxy in proxies) - sum(sent) < MB / 10
    assert [worker.status()["received_weight_bytes"] for worker in trio[:2]] == [8 << 20] * 2


def test_the_cache_keeps_within_its_size(start, tmp_path):
    worker = start(Worker("--cache=9M"))
    for seed in range(4):
        cuelight("bench", save_heavy(tmp_path / "model.onnx", 1, seed=seed), on(worker), "--seconds=0.001")
    wait_until(lambda: not worker.status()["models"])
    status = worker.status()
    assert status["received_weight_bytes"] == 16 << 20
    assert 4 << 20 <= status["cached_bytes"] <= 9 << 20


def test_weights_above_each_cap_run_when_split(start, tmp_path):
    model, inputs = save_heavy(tmp_path / "model.onnx", layers=6), {"x0": random_input(1, 1024)["x"]}
    workers = [start(Worker("--memory-cap=10M")) for _ in range(3)]
    outputs = run(model, inputs, on(*workers))
    assert same_bits(outputs, run(model, inputs))
    assert relative_error(outputs, run_ort(model, inputs)) <= TOLERANCE
    assert same_bits(run(model, inputs, "--local-workers=3", "--memory-cap=10M"), outputs)
    for options in (
        [on(*workers[:2])],
        [on(*workers), "--placement=replicate"],
        ["--local-workers=2", "--memory-cap=10M"],
        ["--memory-cap=10M"],
    ):
        assert re.search("cap|room", failure("bench", model, *options)), options


def test_inspect_shows_the_parts_and_sends_nothing(start, tmp_path):
    model = save_heavy(tmp_path / "model.onnx", layers=4)
    workers = [start(Worker(f"--memory-cap={cap}")) for cap in ("5M", "1G")]
    shown = report("inspect", model, on(*workers))
    parts = shown.pop("parts")
    assert shown | {"parts": []} == report("inspect", model)
    assert [
        (part["worker"], part["nodes"], part["weight_bytes"], part["room_bytes"], part["arrivals"])
        for part in parts
    ] == [
        (workers[0].address, 1, 4 << 20, 5 << 20, []),
        (workers[1].address, 3, 12 << 20, 1 << 30, [{"tensor": "x1", "from": 0, "bytes": 4096}]),
    ]
    assert [part["share"] for part in parts] == pytest.approx([0.25, 0.75], abs=0.01)
    text = cuelight("inspect", model, on(*workers)).stdout
    assert f"Part 2 on {workers[1].address}: 3 nodes, 75% of the computing: layer1 .. layer3" in text
    assert "x1: 4.0 KiB from part 1" in text
    assert [worker.status()["received_weight_bytes"] for worker in workers] == [0, 0]


def test_several_clients_and_models_share_workers(layers, trio, start, tmp_path):
    other = save_heavy(tmp_path / "other.onnx", layers=3, width=32)
    clients = [
        (model, start(Client(model, addresses(workers), placement)))
        for model, workers, placement in (
            (layers, trio, "split"),
            (layers, trio[::-1], "split"),
            (other, trio, "split"),
            (other, trio, "replicate"),
        )
    ]
    for _, client in clients:
        client.ask(range(100))
    for model, client in clients:
        assert hashes(client.answers(100)) == hashes_in_one_process(model, range(100))
    assert [len(loaded_models(worker)) for worker in trio] == [4] * 3


def test_a_plan_compiled_on_a_worker_runs_anywhere(fork, trio, tmp_path):
    plan, inputs = tmp_path / "fork.plan", random_input(3, 8)
    cuelight("compile", fork, "-o", plan, "--input-shape=x:3,8", "--streams=2", on(trio[0]))
    expected = run(fork, inputs)
    assert same_bits(run(plan, inputs), expected)
    assert same_bits(run(plan, inputs, on(*trio)), expected)


def test_verify_asks_a_workers_device(worker):
    graphs = ROOT / "tools/demo/waits.json"
    verdicts = report("verify", graphs, on(worker))
    assert verdicts == report("verify", graphs)
    assert any(verdict["splits"] for verdict in verdicts)
    worker.kill()
    assert worker.address in failure("verify", graphs, on(worker))


def test_check_and_bench_run_on_workers(layers, trio, tmp_path):
    graph = "(float[2] x) => (float[2] y) { y = Neg(x) }"
    right = save_case(tmp_path / "right", graph, ([floats(1, 2)], [floats(-1, -2)]))
    wrong = save_case(tmp_path / "wrong", graph, ([floats(1, 2)], [floats(-1, 2)]))
    checked = report("check", right, wrong, on(*trio), status=3)
    assert [folder["status"] for folder in checked["folders"]] == ["passed", "wrong"]
    timed = report("bench", layers, on(*trio), "--in-flight=4", "--seconds=0.1")
    assert timed["runs"] >= 4
    assert 0 < timed["median_ms"] <= timed["p99_ms"] <= timed["max_ms"]
