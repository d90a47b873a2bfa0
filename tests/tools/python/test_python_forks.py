"""Sessions that were made before a fork."""

import signal
import sys

import pytest

import cuelight
from benchmarks.processes import Process, wait_until
from builders import save_model
from clusters import MB, loaded_models, save_heavy
from python_models import PACKAGE_FOLDER, has_ended, save_powers, script

PRELUDE = """
def in_child(work):
    if (child := os.fork()) == 0:
        work()
        sys.exit(3)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
def attempt(call):
    try: say(call())
    except cuelight.Error as error: say(type(error).__name__, "fork" in str(error))
def counter(**options):
    states = {name: (name + "2", np.zeros(1, "f")) for name in "pq"}
    return cuelight.InferenceSession(sys.argv[1], states=states, **options)
def count(session): return int(session.run(None, {"x": [1]})[0].item())
"""


@pytest.fixture
def counting(tmp_path):
    """Both of its states count the runs, and so does its output."""
    graph = """(float[1] x, float[1] p, float[1] q) => (float[1] y, float[1] p2, float[1] q2) {
        p2 = Add(x, p) q2 = Add(x, q) y = Abs(p2) }"""
    return save_model(tmp_path / "counting.onnx", graph)


@pytest.fixture
def lines(start):
    def of(code, *arguments):
        process = start(script(PRELUDE + code, *arguments))
        said = process.rest().splitlines()
        assert (process.wait(), process.errors) == (0, "")
        return said

    return of


@pytest.fixture(params=["here", "local workers", "workers"])
def place(request):
    """As keywords."""
    if request.param == "workers":
        return f"workers=[{request.getfixturevalue('worker').address!r}]"
    return "threads=3" if request.param == "here" else "local_workers=1"


@pytest.mark.parametrize("kind", ["onnx", "plan"])
def test_a_child_needs_neither_the_file_nor_the_bytes(tmp_path, lines, kind):
    path = save_heavy(tmp_path / "m.onnx", 3, 64)
    if kind == "plan":
        cuelight.compile(path, path := tmp_path / "m.plan")
    code = """
data = bytearray(open(sys.argv[1], "rb").read())
pruned, feed = cuelight.InferenceSession(data, outputs=["x2"], threads=3), {"x0": np.ones((1, 64), "f")}
def answers(): return [each.run(None, feed)[0].tobytes() for each in (session, pruned)]
right = answers()
data[:] = bytes(len(data))
open(sys.argv[1], "wb").write(data)
os.remove(sys.argv[1])
in_child(lambda: say(answers() == right, pruned.threads, pruned.get_outputs()[0].name))
say(answers() == right)
"""
    assert lines(code, path) == ["True 3 x2", "True"]


def test_a_child_shares_the_packed_weights(tmp_path, lines):
    code = """
def private():
    rows = open("/proc/self/smaps_rollup")
    return sum(1024 * int(row.split()[1]) for row in rows if "Private_Dirty" in row)
feed = {"x0": np.ones((1, 1024), "f")}
right = session.run(None, feed)[0]
def serve(generations):
    before = private()
    assert np.array_equal(session.run(None, feed)[0], right)
    say(private() - before)
    if generations: in_child(lambda: serve(generations - 1))
in_child(lambda: serve(1))
"""
    child, grandchild = map(int, lines(code, save_heavy(tmp_path / "m.onnx", 20)))  # Of 84 MB.
    assert max(child, grandchild) < 30 * MB


def test_each_generation_goes_on_from_the_states_at_its_fork(counting, lines, place):
    code = f"""
session = counter({place})
twin = cuelight.InferenceSession(
    sys.argv[1], states={{name: (name + "2", state) for name, state in session.states.items()}}, {place})
count(session), count(session)
def child():
    in_child(lambda: say(count(session)))  # Of a process that has not used the session.
    say(count(session), count(twin))
    in_child(lambda: say(count(session), session.submit(None, {{"x": [1]}}).result()[0].item()))
    session.states["p"].reset()
    say(count(session))
in_child(child)
say(count(session))
"""
    assert lines(code, counting) == ["3", "3 4", "5 6.0", "1", "3"]


def test_forks_amid_runs_and_loads_give_whole_states(counting, lines, place):
    code = f"""
session, done, runs = counter({place}), threading.Event(), []
def repeat(call):
    while not done.is_set(): call()
calls = [lambda: runs.append(count(session)), lambda: counter(threads=2)]
threads = [threading.Thread(target=repeat, args=[call]) for call in calls]
for thread in threads: thread.start()
def child():
    p, q = (state.read().item() for state in session.states.values())
    assert p == q >= len(runs) and count(session) == p + 1
for _ in range(15): in_child(child)
done.set()
for thread in threads: thread.join()
say(runs == [*range(1, len(runs) + 1)])
"""
    assert lines(code, counting) == ["True"]


def test_forks_amid_the_first_load_of_a_process(subtract, start):
    code = """
import os, signal, sys, threading, time, cuelight
def use(): cuelight.InferenceSession(sys.argv[1]).run(None, {"a": [1], "b": [1]})
def status_of(work):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(work() or 0)
    return os.waitpid(child, 0)[1]
def fork_after(delay):
    threading.Thread(target=use).start()
    time.sleep(delay)
    return status_of(use) != 0
print([step for step in range(100) if status_of(lambda: fork_after(step * 5e-5))])
"""
    process = start(Process("env", f"PYTHONPATH={PACKAGE_FOLDER}", sys.executable, "-c", code, subtract))
    assert (process.rest(), process.errors) == ("[]\n", "")


def test_a_long_run_stays_with_the_parent(tmp_path, lines):
    code = """
options = cuelight.RunOptions()
future = session.submit(None, identity(), options)
await_computing()
def child():
    attempt(future.result)
    options.terminate = True
    say(future.cancel(), session.run(None, identity(1))[0].item())
    say(cuelight.InferenceSession(sys.argv[1]).submit(None, identity(1)).result()[0].item())
in_child(child)
say(future.cancel())
"""
    assert lines(code, save_powers(tmp_path / "m.onnx")) == ["InvalidError True", "False 1.0", "1.0", "True"]


def test_many_threads_of_a_child_start_at_once(counting, lines):
    code = """
import concurrent.futures
session = counter()
def child():
    with concurrent.futures.ThreadPoolExecutor(8) as pool: say(*sorted(pool.map(count, [session] * 8)))
in_child(child)
"""
    assert lines(code, counting) == ["1 2 3 4 5 6 7 8"]


def test_a_pool_of_processes(subtract, lines):
    code = """
import multiprocessing
def negate(x): return cuelight.run_operator("Neg", x)[0]
def serve(a): return negate(session.run(None, {"a": [a], "b": [1]})[0]).item()
serve(0)
with multiprocessing.get_context("fork").Pool(2) as pool: say(pool.map(serve, range(4)))
"""
    assert lines(code, subtract) == ["[1.0, -0.0, -1.0, -2.0]"]


def test_a_value_that_stays_on_a_silent_worker_is_lost_to_the_child_alone(counting, lines, worker):
    code = f"""
cuelight._forks._WAIT_LIMIT_SECONDS = 0.1
session = counter(workers=[{worker.address!r}])
count(session)
pause({worker.child.pid})
def child():
    os.kill({worker.child.pid}, signal.SIGCONT)
    attempt(lambda: count(session))
    for state in session.states.values(): state.write(np.float32([7]))
    say(count(session))
in_child(child)
say(count(session))
"""
    assert lines(code, counting) == ["UnavailableError True", "8", "2"]


def test_observers_stay_with_the_parent(subtract, tmp_path, lines):
    code = """
feed, (gate, opener) = {"a": [3], "b": [1]}, os.pipe()
with session.record(sys.argv[2]), session.collect("y") as seen:
    session.run(None, feed)
    child = os.fork()
    session.run(None, feed)
if child == 0:
    os.read(gate, 1)
    attempt(lambda: seen.result)
    with session.collect("y") as own: session.run(None, feed)
    say(len(own.result))
    sys.exit()
with session.record(sys.argv[2]): session.run(None, feed)  # The child has no share in the file's lock.
os.write(opener, b"!")
os.wait()
say(len(seen.result), len(cuelight.Trace(sys.argv[2])))
"""
    assert lines(code, subtract, tmp_path / "runs.trace") == ["InvalidError True", "1", "2 3"]


def test_a_child_keeps_no_worker_or_link_of_a_dead_parent(subtract, start, worker):
    code = f"""
near, far = (cuelight.InferenceSession(sys.argv[1], **where)
             for where in ({{"local_workers": 1}}, {{"workers": [{worker.address!r}]}}))
import glob
local = "".join(open(path).read() for path in glob.glob("/proc/self/task/*/children"))
if os.fork() == 0:
    say(local)
    sys.stdin.read()
    say(*(each.run(None, {{"a": [3], "b": [1]}})[0].item() for each in (near, far)))
    sys.exit()
time.sleep(1000)
"""
    process = start(script(code, subtract))
    (local,) = process.line().split()
    process.signal(signal.SIGKILL)
    wait_until(lambda: has_ended(local) and not loaded_models(worker))
    process.close_input()
    assert process.line() == "2.0 2.0\n"


def test_a_set_of_states_goes_on_from_the_fork_in_each_process(lines, counting, place):
    code = f"""
session = counter({place})
def count_in(states): return int(session.run(None, {{"x": [1]}}, states=states)[0].item())
states = session.make_states()
count_in(states)
def child():
    say(count_in(states.copy()), count_in(states), states["q"].read()[0], count_in(session.make_states()))
    states.reset()
    say(count_in(states))
in_child(child)
say(count_in(states), count(session))
"""
    assert lines(code, counting) == ["2 2 2.0 1", "1", "2 1"]
