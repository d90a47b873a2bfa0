"""Workers and clients that die, stop, leave and come back."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from benchmarks.processes import Client, ClusterError, Worker, hashes, hashes_in_one_process, wait_until
from benchmarks.proxy import Proxy
from builders import save_model
from clusters import addresses, loaded_models, on
from programs import failure

RUNS = 1000


@pytest.fixture(scope="module")
def expected(layers):
    return hashes_in_one_process(layers, range(RUNS))


def wait_for_a_share(worker, client, expected):
    """Keeps the client busy until the worker has done some of its runs."""

    def has_a_share():
        assert hashes(client.call(range(20))) == expected[:20]
        return any(model["runs_ended"] > 0 for model in loaded_models(worker))

    wait_until(has_a_share)


@pytest.mark.parametrize(
    ("placement", "victim"), [("split", 0), ("split", 1), ("split", 2), ("replicate", 1)]
)
def test_a_killed_worker_costs_no_answer(layers, trio, start, expected, placement, victim):
    client = start(Client(layers, addresses(trio), placement))
    answers = client.call(range(300))
    # Stopped first, so that runs are surely in flight when it dies.
    trio[victim].signal(signal.SIGSTOP)
    client.ask(range(300, RUNS))
    time.sleep(0.05)
    trio[victim].kill()
    answers += client.answers(RUNS - 300)
    client.finish()
    assert hashes(answers) == expected
    assert trio[victim].address in client.errors


def test_a_stopped_or_cut_off_worker_costs_no_answer_and_is_used_again(layers, expected):
    def scene(fault, placement, victim):
        with ExitStack() as stack:
            workers = [stack.enter_context(Worker()) for _ in range(3)]
            lost, proxy = workers[victim], stack.enter_context(Proxy(workers[victim].address))
            reached = [proxy if worker is lost and fault == "cut" else worker for worker in workers]
            client = stack.enter_context(Client(layers, addresses(reached), placement))
            client.ask(range(RUNS // 2))
            answers = client.answers(RUNS // 4)
            proxy.cut() if fault == "cut" else lost.signal(signal.SIGSTOP)
            client.ask(range(RUNS // 2, RUNS))
            answers += client.answers(RUNS - len(answers))
            assert hashes(answers) == expected
            wait_until(lambda: f"goes on without worker {reached[victim].address}" in client.errors)
            # What it still had of the old runs must not come out as answers now.
            proxy.mend() if fault == "cut" else lost.signal(signal.SIGCONT)
            time.sleep(0.5)
            wait_for_a_share(lost, client, expected)
            client.finish()

    # Side by side, as each waits seconds for the silence to be noticed.
    scenes = [("stop", "split", 1), ("stop", "replicate", 0), ("cut", "split", 0), ("cut", "split", 2)]
    with ThreadPoolExecutor(len(scenes)) as pool:
        for outcome in [pool.submit(scene, *one) for one in scenes]:
            outcome.result()


def test_a_worker_that_comes_back_on_its_port_is_used_again(layers, trio, start, expected):
    client = start(Client(layers, addresses(trio)))
    client.call(range(10))
    trio[1].kill()
    assert hashes(client.call(range(100))) == expected[:100]
    wait_for_a_share(start(Worker(listen=trio[1].address)), client, expected)
    client.finish()


def test_with_no_worker_left_the_error_names_it(layers, worker, start, expected):
    client = start(Client(layers, [worker.address]))
    client.call(range(10))
    worker.kill()
    with pytest.raises(ClusterError, match=f"request 0 failed: .*{worker.address}"):
        client.call(range(1))
    assert worker.address in failure("bench", layers, on(worker))

    def is_answered():
        client.ask([5])
        return client.line().startswith(f"5 {expected[5][1]} ")

    start(Worker(listen=worker.address))
    wait_until(is_answered)


def test_sigterm_drains_a_worker(layers, trio, start, expected):
    client = start(Client(layers, addresses(trio)))
    client.ask(range(RUNS // 2))
    answers = client.answers(RUNS // 4)
    trio[1].signal(signal.SIGTERM)
    client.ask(range(RUNS // 2, RUNS))
    assert trio[1].wait() == 0
    answers += client.answers(RUNS - len(answers))
    client.finish()
    assert hashes(answers) == expected


def test_the_schedule_that_a_load_makes_is_no_run_in_hand(worker, start, tmp_path):
    nodes = " ".join(f"x{at + 1} = Softmax(x{at})" for at in range(30_000))
    model = save_model(tmp_path / "long.onnx", f"(float[1,4] x0) => (float[1,4] x30000) {{ {nodes} }}")
    client = start(Client(model, [worker.address]))
    client.close_input()
    counts = set()
    while client.child.poll() is None:
        counts |= {model["runs_in_hand"] for model in loaded_models(worker)}
    client.finish()
    assert counts <= {0}


def test_a_draining_worker_finishes_the_runs_that_it_has(worker, start, tmp_path):
    """No other worker could run it again."""
    nodes = " ".join(f"x{at + 1} = MatMul(x{at}, x{at})" for at in range(40))
    model = save_model(
        tmp_path / "slow.onnx", f"(float[1024,1024] x0) => (float[1024,1024] x40) {{ {nodes} }}"
    )
    client = start(Client(model, [worker.address]))
    client.ask([0])
    wait_until(lambda: any(model["runs_in_hand"] + model["runs_ended"] for model in loaded_models(worker)))
    worker.signal(signal.SIGTERM)
    assert [answer.number for answer in client.answers(1)] == [0]
    assert worker.wait() == 0


@pytest.mark.parametrize("second", [signal.SIGTERM, signal.SIGINT])
def test_a_second_signal_ends_a_worker_at_once(layers, worker, start, second):
    client = start(Client(layers, [worker.address]))
    client.call(range(1))
    client.signal(signal.SIGSTOP)  # So the worker waits for it to leave.
    worker.signal(signal.SIGTERM)
    time.sleep(0.2)
    assert worker.child.poll() is None
    worker.signal(second)
    assert worker.wait() == -second


def test_a_killed_client_leaves_nothing_behind(layers, trio, start):
    client = start(Client(layers, addresses(trio)))
    client.ask(range(10 * RUNS))
    client.answers(100)
    assert all(worker.status()["memory_used"] > 0 for worker in trio)
    client.kill()

    def leftovers(status):
        return status["models"], status["memory_used"], status["leased_streams"], status["links"]

    for worker in trio:  # The one link is that which asks.
        wait_until(lambda worker=worker: leftovers(worker.status()) == ([], 0, 0, 1))
