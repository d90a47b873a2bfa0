"""Models that workers keep under a name."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cuelight as package
from benchmarks.accuracy import same_bits
from benchmarks.processes import Worker, wait_until
from benchmarks.tensor_files import input_arguments
from builders import save_model, save_scaling
from clusters import addresses, loaded_models, on, save_heavy, start_watch
from dumps import read_index
from programs import cuelight, failure, report
from sharded_models import SHARDED

X = {"x": np.arange(3, dtype=np.float32)}


@pytest.mark.parametrize("name", SHARDED)
def test_a_later_client_gets_the_bits_of_one_process_and_loads_nothing(trio, tmp_path, name):
    case, model = SHARDED[name], SHARDED[name].save(tmp_path)
    alone = package.InferenceSession(model)
    options = input_arguments(case.feeds[0], tmp_path)
    expected = report("run", model, *options)["outputs"]
    assert "Kept as 'model' on 2 workers" in cuelight("keep", model, on(*trio[:2])).stdout
    model.unlink()
    before = trio[0].status()

    assert report("run", "model", "--connect", on(*trio), *options)["outputs"] == expected
    session = package.connect("model", workers=addresses(trio[:2]))
    assert [str(port) for port in session.get_inputs()] == [str(port) for port in alone.get_inputs()]
    for feed in case.feeds:
        assert same_bits(session.run(None, feed), alone.run(None, feed))
    after = trio[0].status()
    assert after["received_weight_bytes"] == before["received_weight_bytes"]
    assert [m["id"] for m in after["models"] if not m["connection"]] == [m["id"] for m in before["models"]]


def test_clients_share_one_copy_and_forgetting_frees_it(start, tmp_path):
    worker = start(Worker("--memory-cap=24M"))
    cuelight("keep", save_heavy(tmp_path / "heavy.onnx", 4), "--name=big one", on(worker))
    sessions = [package.connect("big one", workers=[worker.address]) for _ in range(4)]
    feed = {"x0": np.ones((1, 1024), np.float32)}
    assert all(same_bits(other.run(None, feed), sessions[0].run(None, feed)) for other in sessions)
    assert "kept as 'big one'" in cuelight("watch", worker.address).stdout

    cuelight("forget", "big one", on(worker))
    wait_until(lambda: worker.status()["models"] == [])
    with pytest.raises(package.UnavailableError, match="no model named 'big one'"):
        sessions[0].run(None, feed)
    assert "no model named 'big one'" in failure("forget", "big one", on(worker))


def test_ports_defaults_gears_and_states_work_as_in_one_process(trio, tmp_path):
    graph = """(float[1] unused, float[n,2] x, float[2] gain, float[1,2] past)
        => (float[n,2] y, float[1,2] present, float[n,2] x) { y = Mul(x, gain)  present = Add(past, gain) }"""
    model = save_model(tmp_path / "m.onnx", graph, {"gain": np.float32([2, 3])})
    there = {"workers": addresses(trio)}
    package.keep(model, "m", dynamic_batch_size=[1, 4], **there)
    states = {"past": ("present", np.zeros((1, 2), np.float32))}
    first, second = (package.connect("m", states=states, **there) for _ in range(2))
    feed = {"unused": np.zeros(1, np.float32), "x": np.ones((4, 2), np.float32)}
    assert [output[0].tolist() for output in first.run(None, feed)] == [[2, 3], [1, 1]]
    first.run(None, feed | {"gain": np.float32([10, 10])})
    second.run(None, feed)
    assert [session.states["past"].read().tolist() for session in (first, second)] == [[[12, 13]], [[2, 3]]]
    with pytest.raises(package.InvalidError, match="gear"):
        first.run(None, feed | {"x": np.ones((3, 2), np.float32)})


def test_replacing_a_model_fails_no_run_unless_its_ports_change(trio, tmp_path, capfd):
    there = {"workers": addresses(trio[:2])}
    package.keep(save_scaling(tmp_path / "m.onnx", 1), "m", **there)
    session, done = package.connect("m", **there), threading.Event()

    def run_until_done():
        while not done.is_set():
            assert session.run(None, X)[0][1] in range(1, 6)

    with ThreadPoolExecutor(2) as pool:
        callers = [pool.submit(run_until_done) for _ in range(2)]
        try:
            for factor in range(2, 6):
                package.keep(save_scaling(tmp_path / "m.onnx", factor), "m", **there)
                wait_until(lambda wanted=factor: session.run(None, X)[0][1] == wanted)
        finally:
            done.set()
        for caller in callers:
            caller.result()

    assert "goes on without" not in capfd.readouterr().err
    (tmp_path / "broken.onnx").write_bytes(b"not a model")
    failure("keep", tmp_path / "broken.onnx", "--name=m", on(*trio[:2]))
    assert session.run(None, X)[0][1] == 5
    package.keep(save_scaling(tmp_path / "m.onnx", 6, "z"), "m", **there)
    wait_until(lambda: all(len(loaded_models(worker)) == 1 for worker in trio[:2]))
    with pytest.raises(package.UnavailableError, match=r"connect again: output 0 was 'y' .* and is 'z'"):
        session.run(None, X)


def test_runs_move_on_when_a_worker_dies_or_drains(trio, tmp_path):
    package.keep(save_scaling(tmp_path / "m.onnx", 2), "m", workers=addresses(trio))
    session = package.connect("m", workers=addresses(trio))
    trio[0].signal(signal.SIGKILL)
    trio[1].signal(signal.SIGTERM)
    assert all(session.run(None, X)[0][2] == 4 for _ in range(20))
    assert trio[1].child.wait(30) == 0
    assert (
        "2 of 3 workers do not keep 'm'" in cuelight("keep", tmp_path / "m.onnx", on(*trio), status=1).stderr
    )


def test_a_stopped_worker_holds_up_neither_a_keep_nor_a_connect(trio, tmp_path):
    trio[0].signal(signal.SIGSTOP)
    there = {"workers": addresses(trio[:2]), "load_timeout": 2}
    with pytest.raises(package.UnavailableError, match=f"worker {trio[0].address} has not loaded it"):
        package.keep(save_scaling(tmp_path / "m.onnx", 2), "m", **there)
    assert package.connect("m", **there).run(None, X)[0][2] == 4


def test_a_watcher_sees_the_runs_of_all_connections_once(start, trio, tmp_path):
    cuelight("keep", save_scaling(tmp_path / "m.onnx", 2), on(trio[0]))
    sessions = [package.connect("m", workers=[trio[0].address]) for _ in range(2)]
    with pytest.raises(package.UnsupportedError, match="observe it there"):
        sessions[0].check_overflow()
    watch = start_watch(start, trio[0], "--dump-dir", tmp_path / "seen")
    for session in sessions:
        session.run(None, X)
    watch.signal(signal.SIGINT)
    watch.rest()
    assert [np.load(line["path"]).tolist() for line in read_index(tmp_path / "seen")] == [[0, 2, 4]] * 2


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["run", "absent", "--connect"], 1, "no model named 'absent', only 'm'"),
        (["run", "m", "--connect", "--no-fuse"], 1, "loaded already"),
        (["run", "m", "--connect", "--placement=shard"], 2, "excludes"),
        (["forget", ""], 1, "1 to 255 bytes"),
    ],
)
def test_bad_requests(trio, tmp_path, words, status, cause):
    cuelight("keep", save_scaling(tmp_path / "m.onnx", 2), on(trio[0]))
    assert cause in failure(*words, on(trio[0]), status=status)
