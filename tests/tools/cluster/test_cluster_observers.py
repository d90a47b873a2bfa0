"""Observers of a model that is on workers: at the client, and by `watch`."""

import json
import signal

import numpy as np
import pytest

from benchmarks.accuracy import same_bits
from benchmarks.environments import ROOT
from benchmarks.models import random_input
from benchmarks.processes import Client
from benchmarks.tensor_files import input_arguments, read_outputs
from builders import floats, save_model, save_tensor
from clusters import addresses, on, start_watch
from dumps import read_index, save_configuration
from programs import cuelight, failure, report, run


@pytest.fixture
def loud(tmp_path):
    """Options that run six layers, of which the third overflows. The later ones hand its infinities on."""
    weights = {f"w{at}": np.full((4, 4), 3e38 if at == 2 else 1 + at, np.float32) for at in range(6)}
    nodes = " ".join(f"[layer{at}] x{at + 1} = MatMul(x{at}, w{at})" for at in range(6))
    model = save_model(tmp_path / "loud.onnx", f"(float[1,4] x0) => (float[1,4] x6) {{ {nodes} }}", weights)
    return [model, "-i", save_tensor(tmp_path / "x.npy", floats([1, 2, 3, 4]))]


def dumped(folder):
    return sorted((line["tensor"], np.load(line["path"]).tobytes()) for line in read_index(folder))


@pytest.mark.parametrize("check", ["--check-overflow", "--check-overflow=fast"])
@pytest.mark.parametrize("placement", ["split", "replicate"])
def test_an_overflow_is_blamed_on_its_node_alone(loud, trio, check, placement):
    found = report("run", *loud, check, on(*trio), f"--placement={placement}", status=3)["overflows"]
    assert [overflow["node"] for overflow in found] == ["layer2"]
    assert found == report("run", *loud, check, status=3)["overflows"]


def test_a_dump_is_that_of_one_process(trio, tmp_path):
    options = [ROOT / "tools/demo/digits.onnx", "-i", ROOT / "tools/demo/digits.npy", "--repeat=2"]
    cuelight("run", *options, "--dump-dir", tmp_path / "alone")
    cuelight("run", *options, "--dump-dir", tmp_path / "split", on(*trio))
    assert dumped(tmp_path / "split") == dumped(tmp_path / "alone") != []


def test_a_failed_step_names_its_node_and_worker(trio, tmp_path):
    graph = "(int64[2] ids) => (float[2] y) { [shift] at = Add(ids, ids) [lookup] y = Gather(table, at) }"
    model = save_model(tmp_path / "model.onnx", graph, {"table": floats(5, 6, 7)})
    options = [model, "-i", save_tensor(tmp_path / "ids.npy", np.array([0, 9])), on(*trio[:2])]
    (owner,) = (
        part["worker"] for part in report("inspect", *options)["parts"] if part["last_node"] == "lookup"
    )
    message = failure("run", *options)
    assert "'lookup'" in message
    assert [address for address in addresses(trio) if address in message] == [owner]
    assert run(model, {"ids": np.array([0, 1])}, on(*trio[:2]))[0].tolist() == [5, 7]


def test_a_profile_has_a_process_for_each_worker(layers, trio, tmp_path):
    profile = tmp_path / "profile.json"
    options = [layers, *input_arguments(random_input(1, 64), tmp_path), on(*trio)]
    cuelight("run", *options, "--repeat=2", "--profile", profile)
    events = json.loads(profile.read_bytes())["traceEvents"]
    names = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    steps = [event for event in events if event["ph"] == "X" and event["name"].startswith("layer")]
    assert sorted(step["name"] for step in steps) == sorted(2 * [f"layer{at}" for at in range(12)])
    assert len({step["pid"] for step in steps}) == 3
    parts = report("inspect", *options)["parts"]
    assert len(parts) == 3
    for part in parts:
        (process,) = {step["pid"] for step in steps if step["name"] == part["last_node"]}
        assert part["worker"] in names[process]


def test_a_recorded_cluster_run_replays_in_one_process(fork, trio, tmp_path):
    trace, inputs = tmp_path / "runs.trace", random_input(5, 8)
    outputs = run(fork, inputs, on(*trio), "--repeat=3", "--record", trace)
    for worker in trio:
        worker.kill()
    fork.unlink()
    replayed = report("replay", trace, "-o", tmp_path / "again")
    assert (replayed["same"], replayed["findings"]) == (3, [])
    assert same_bits(read_outputs(tmp_path / "again"), outputs)


def test_watch_shows_a_workers_models_streams_queues_and_memory(layers, trio, start):
    assert "No models" in cuelight("watch", trio[1].address).stdout
    start(Client(layers, addresses(trio))).call(range(7))
    status = trio[1].status()
    (model,) = status["models"]
    assert (model["name"], model["part"], model["parts"], model["runs_ended"]) == ("layers", 1, 3, 7)
    assert 0 < model["weight_bytes"] <= status["memory_used"] < status["memory_cap"]
    assert status["resident_bytes"] == pytest.approx(trio[1].resident_bytes(), rel=0.2)
    assert (status["cores"], status["leased_streams"], status["waiting_launches"]) == (1, 0, 0)
    text = cuelight("watch", trio[1].address).stdout
    assert all(part in text for part in ("'layers', part 2 of 3", "7 runs ended", "Streams:", "Memory:"))


@pytest.mark.parametrize("end", [signal.SIGINT, signal.SIGTERM])
def test_watch_dumps_a_client_that_starts_later(fork, worker, start, tmp_path, end):
    watch = start_watch(start, worker, "--dump-dir", tmp_path / "watched")
    inputs = random_input(5, 8)
    assert same_bits(run(fork, inputs, on(worker)), run(fork, inputs, "--dump-dir", tmp_path / "alone"))
    watch.signal(end)
    assert "Dumped 6 tensors" in watch.rest()
    assert watch.wait() == 0
    assert dumped(tmp_path / "watched") == dumped(tmp_path / "alone")


def test_watch_gives_each_model_its_own_files_and_ends_with_the_worker(loud, layers, worker, start, tmp_path):
    earlier = start(Client(layers, [worker.address]))
    earlier.call(range(5))
    observers = ["--check-overflow", "--profile", tmp_path / "p.json", "--record", tmp_path / "r.trace"]
    watch = start_watch(start, worker, *observers, "--json")
    earlier.call(range(2))
    earlier.finish()
    cuelight("run", *loud, on(worker))
    worker.signal(signal.SIGTERM)
    seen = json.loads(watch.rest())
    assert (watch.wait(), worker.wait()) == (3, 0)
    assert [model["name"] for model in seen["models"]] == ["layers", "loud"]
    assert [overflow["node"] for overflow in seen["overflows"]] == ["layer2"]
    steps = {profile["file"]: len(profile["costs"]) for profile in seen["profiles"]}
    assert steps == {str(tmp_path / "p.json"): 12, str(tmp_path / "p.1.json"): 6}
    assert [report("replay", tmp_path / name)["same"] for name in ("r.trace", "r.1.trace")] == [2, 1]


def test_a_watch_dumps_the_listed_layers_that_each_part_has(layers, trio, start, tmp_path):
    configuration = save_configuration(
        tmp_path / "dump.json",
        dump_path=str(tmp_path / "dump"),
        dump_list=[{"layer": ["layer0", "elsewhere"]}],
    )
    watch = start_watch(start, trio[1], "--dump", configuration)
    run(layers, random_input(1, 64), on(*trio))
    run(layers, random_input(1, 64), on(trio[1]))
    watch.signal(signal.SIGINT)
    assert watch.wait() == 0
    assert watch.errors.count("is for 'layers', part 2 of 3") == 1
    assert [line["tensor"] for line in read_index(tmp_path / "dump")] == ["t1"]


def test_watch_ends_after_its_seconds(worker):
    seen = report("watch", worker.address, "--check-overflow", "--seconds=0.05")
    assert (seen["models"], seen["overflow"], seen["error"]) == ([], None, None)


def test_watch_fails_on_a_bad_configuration_or_a_lost_worker(worker, start, tmp_path):
    assert "absent.json" in failure("watch", worker.address, "--dump", tmp_path / "absent.json")
    watch = start_watch(start, worker, "--check-overflow")
    worker.kill()
    assert watch.wait() == 1
    assert worker.address in watch.errors.split("cuelight: ")[1]
    assert worker.address in failure("watch", worker.address)


def test_a_killed_watch_does_not_hold_up_the_runs(layers, worker, start, tmp_path):
    watch = start_watch(start, worker, "--dump-dir", tmp_path / "dump")
    client = start(Client(layers, [worker.address]))
    client.call(range(3))
    watch.kill()
    assert len(client.call(range(200))) == 200
    client.finish()
