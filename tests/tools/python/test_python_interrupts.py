"""Ctrl-C in calls that would block for minutes. test_python_process.py has it in runs."""

import signal
import socket
import time

import pytest

import cuelight
from builders import save_model
from python_models import ENDLESS_SIZE, ENDLESS_STEPS, save_powers, script

# Less than a dial's time limit, which is the shortest of these calls, and a hundred times what it takes.
SOON_SECONDS = 2


@pytest.fixture(scope="module")
def powers(tmp_path_factory):
    return save_powers(tmp_path_factory.mktemp("powers") / "powers.onnx")


@pytest.fixture
def interrupted(start, powers):
    """Presses Ctrl-C once during `call`, and returns what `after` says."""

    def run(before, call, after="", *arguments):
        code = f"""{before}
try:
    say("calling")
    {call}
    say("returned")
except KeyboardInterrupt:
    say("interrupted")
{after}"""
        process = start(script(code, powers, *arguments))
        assert process.line() == "calling\n"
        time.sleep(0.5)
        process.signal(signal.SIGINT)
        pressed = time.monotonic()
        assert process.line() == "interrupted\n"
        assert time.monotonic() - pressed < SOON_SECONDS
        said = process.rest().splitlines()
        assert process.wait() == 0, process.errors
        return said

    return run


@pytest.fixture
def slow_to_fold(tmp_path):
    """Larger products would be left to the runs."""
    nodes = " ".join(f"x{step + 1} = MatMul(x{step}, x0)" for step in range(ENDLESS_STEPS))
    graph = f"""(float[1] x) => (float[1] y) <int64[2] size = {{960, 960}}> {{
        x0 = ConstantOfShape(size) {nodes} sum = ReduceSum<keepdims=0>(x{ENDLESS_STEPS}) y = Add(x, sum) }}"""
    return save_model(tmp_path / "folds.onnx", graph)


@pytest.mark.parametrize(
    "call",
    ["InferenceSession(sys.argv[2])", "measure(sys.argv[2])", "compile(sys.argv[2], sys.argv[3])"],
    ids=["load", "measure", "compile"],
)
def test_in_a_load(interrupted, slow_to_fold, tmp_path, call):
    after = "say(os.path.exists(sys.argv[3]), session.run(None, identity(1))[0].item())"
    assert interrupted("", f"cuelight.{call}", after, slow_to_fold, tmp_path / "m.plan") == ["False 1.0"]


def test_only_its_own_timeout_ends_a_load(slow_to_fold, powers):
    with pytest.raises(cuelight.TimedOutError):
        cuelight.InferenceSession(slow_to_fold, load_timeout=0.05)
    assert cuelight.InferenceSession(powers, timeout=1e-9).get_inputs()


def test_in_a_dial(interrupted):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        interrupted(
            "", f"cuelight.InferenceSession(sys.argv[1], workers=['127.0.0.1:{silent.getsockname()[1]}'])"
        )


def test_in_the_start_of_a_local_worker(interrupted, tmp_path):
    silent = tmp_path / "silent"
    silent.write_text("#!/bin/sh\nread line\n")
    silent.chmod(0o700)
    before = "cuelight._runtimes.COMMAND = sys.argv[2]"
    interrupted(before, "cuelight.InferenceSession(sys.argv[1], local_workers=1)", "", silent)


@pytest.mark.parametrize("call", ["read()", "write(np.float32([[5]]))", "reset()"])
def test_in_a_state_tensors_wait_for_a_run(interrupted, call):
    before = f"""
session = cuelight.InferenceSession(sys.argv[1], states={{"x0": ("x{ENDLESS_STEPS}", np.eye(1, dtype="f"))}})
state = session.states["x0"]
state.write(identity()["x0"])
future = session.submit(None, {{}})"""
    said = interrupted(before, f"state.{call}", "say(future.cancel(), len(state.read()))")
    assert said == [f"True {ENDLESS_SIZE}"]


@pytest.mark.parametrize(
    ("call", "after"),
    [
        ("state.read()", "state.read().item()"),
        ("far.run(None, {'x': [1]})", "1.0"),
        ("del far", "1.0"),
    ],
    ids=["read", "run", "close"],
)
def test_with_a_stopped_worker(interrupted, worker, tmp_path, call, after):
    graph = "(float[1] x, float[1] p) => (float[1] y, float[1] q) { q = Add(x, p) y = Neg(q) }"
    before = f"""
states = {{"p": ("q", np.zeros(1, "f"))}}
far = cuelight.InferenceSession(sys.argv[2], workers=[{worker.address!r}], states=states)
state = far.states["p"]
far.run(None, {{"x": [1]}})
pause({worker.child.pid})"""
    after = f"os.kill({worker.child.pid}, signal.SIGCONT); say({after})"
    assert interrupted(before, call, after, save_model(tmp_path / "m.onnx", graph)) == ["1.0"]


@pytest.mark.parametrize(
    "call",
    ["future.result()", "with seen: pass", "with seen: future.result()"],
    ids=["future", "end", "both"],
)
def test_in_a_wait_for_a_submitted_run(interrupted, call):
    before = """
seen = session.check_overflow(fast=True)
future = session.submit(None, identity())"""
    assert interrupted(before, call, "say(future.cancel()); seen.close(); say(seen.result)") == ["True", "[]"]


def test_in_dropping_an_observer_and_the_exit_does_not_wait(interrupted):
    before = """
seen = session.check_overflow(fast=True)
future = session.submit(None, identity())"""
    interrupted(before, "del seen")


def test_in_a_replay(interrupted, tmp_path):
    before = """
with session.record(sys.argv[2]):
    try: session.run(None, identity(), cuelight.RunOptions(timeout=0.5))
    except cuelight.TimedOutError: pass
trace = cuelight.Trace(sys.argv[2])
trace.session()"""
    interrupted(before, "trace.replay(0)", "", tmp_path / "runs.trace")


def test_at_the_very_start_of_a_run_in_a_tight_loop(start, powers, subtract):
    # The sender gets the GIL only when the long run gives it up.
    code = """
quick, feed, tiny = cuelight.InferenceSession(sys.argv[2]), identity(), np.ones(1, "f")
sys.setswitchinterval(1000)
go = []
def send():
    while not go: time.sleep(0.0002)
    os.kill(os.getpid(), signal.SIGINT)
threading.Thread(target=send).start()
for _ in range(1000): quick.run(None, {"a": tiny, "b": tiny})
try:
    go.append(True)
    session.run(None, feed)
except KeyboardInterrupt: say("interrupted")
"""
    assert start(script(code, powers, subtract)).line() == "interrupted\n"
