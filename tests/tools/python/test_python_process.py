"""Threads, signals and exits."""

import asyncio
import concurrent.futures
import os
import queue
import signal
import threading
import time

import numpy as np
import pytest

import cuelight
from benchmarks.processes import WAIT_LIMIT_SECONDS, wait_until
from python_models import ENDLESS_SIZE, has_ended, identity, save_powers, script, session_of


@pytest.fixture(scope="module")
def powers(tmp_path_factory):
    return save_powers(tmp_path_factory.mktemp("powers") / "powers.onnx")


def await_computing(clock=time.process_time):
    begin = clock()
    wait_until(lambda: clock() > begin + 0.5)


def interrupt(process, number=signal.SIGINT):
    await_computing(process.cpu_seconds)
    process.signal(number)


def test_another_thread_goes_on_and_terminates_a_run(powers):
    session, options = cuelight.InferenceSession(powers), cuelight.RunOptions()

    def terminate():
        await_computing()
        options.terminate = True

    threading.Thread(target=terminate).start()
    with pytest.raises(cuelight.CancelledError, match=r"cancelled; stream 0 .* task "):
        session.run(None, identity(ENDLESS_SIZE), options)
    np.testing.assert_array_equal(session.run(None, identity(3))[0], np.eye(3))


def test_another_thread_goes_on_during_a_load(powers, start):
    # With no forced switches, the counter moves only while the GIL is given up.
    code = """
sys.setswitchinterval(1000)
count, model = 0, open(sys.argv[1], "rb").read()
def tick():
    global count
    while True: time.sleep(0.0001); count += 1
threading.Thread(target=tick, daemon=True).start()
runtime, source = session._runtime, np.frombuffer(model, np.uint8)
before = count
loaded = [runtime.load(source, {}) for _ in range(10)]
say(count > before)
"""
    assert start(script(code, powers)).line() == "True\n"


def test_timeouts(powers):
    session = cuelight.InferenceSession(powers, timeout=0.05)
    with pytest.raises(cuelight.TimedOutError):
        session.run(None, identity(ENDLESS_SIZE))
    assert isinstance(session.submit(None, identity(ENDLESS_SIZE)).exception(), TimeoutError)
    assert session.run(None, identity(1), cuelight.RunOptions(timeout=np.inf))[0] == 1


def test_many_threads_get_their_own_answers(subtract):
    session = cuelight.InferenceSession(subtract)

    def work(number):
        feed = {"a": np.full(number % 5 + 1, number, np.float32), "b": np.ones(number % 5 + 1, np.float32)}
        return (session.run(None, feed) if number % 2 else session.submit(None, feed).result())[0].tolist()

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert [*pool.map(work, range(400))] == [[number - 1] * (number % 5 + 1) for number in range(400)]


def test_a_future_outlives_its_session_and_cancels_its_run(powers):
    session = cuelight.InferenceSession(powers)
    future = session.submit(None, identity(ENDLESS_SIZE))
    await_computing()
    assert future.cancel()
    assert concurrent.futures.wait([future], WAIT_LIMIT_SECONDS).done  # Only once the run has ended.
    assert cuelight.InferenceSession(powers).submit(None, identity(1)).result()[0] == 1


@pytest.fixture(params=[0, 2], ids=["here", "on workers"])
def counter(request):
    """Its state counts the runs."""
    graph = "(float[1] x, float[1] p) => (float[1] y, float[1] q) { q = Add(x, p) y = Neg(q) }"
    return session_of(graph, states={"p": ("q", np.zeros(1, np.float32))}, local_workers=request.param)


def keep_the_gil(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def test_a_run_is_either_cancelled_or_gives_its_outputs_and_changes_the_state(counter):
    completed, delay = 0, 1e-7
    while completed < 50:  # Ever later, so that cancels come before, in and after their runs.
        future = counter.submit(None, {"x": [1]})
        keep_the_gil(delay := delay * 1.05)
        if future.cancel():
            assert future.cancelled()
        else:
            completed += 1
            assert future.result()[0] == -completed
        assert counter.states["p"].read() == completed


def test_the_future_tells_whether_asyncio_cancelled_its_run(counter):
    async def step(delay):
        future = counter.submit(None, {"x": [1]})
        waiting = asyncio.wrap_future(future)
        keep_the_gil(delay)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(waiting, 0)
        return None if future.cancel() else future.result()

    outcomes = [asyncio.run(step(1e-6 * 1.2**power)) for power in range(60)]
    answers = [outputs[0].item() for outputs in outcomes if outputs]
    assert answers == [-1 - index for index in range(len(answers))]
    assert counter.states["p"].read() == len(answers) > 0


def test_callbacks_get_errors_and_survive_their_own(subtract, monkeypatch, caplog):
    reported = []
    monkeypatch.setattr(threading, "excepthook", lambda failure: reported.append(failure.exc_type))
    session, answers = cuelight.InferenceSession(subtract), queue.SimpleQueue()
    for error in (KeyError, SystemExit):

        def fail(_outputs, raised, _error):
            raise raised

        session.run_async(None, {"a": [1], "b": [1]}, fail, error)
    session.run_async(None, {"a": [1]}, lambda *answer: answers.put(answer), 7)
    outputs, data, error = answers.get(timeout=WAIT_LIMIT_SECONDS)
    assert (outputs, data) == ([], 7)
    assert "input 'b' is missing" in error
    wait_until(lambda: reported == [SystemExit] and "KeyError" in caplog.text)


def test_sessions_share_threads_and_the_last_ends_them(powers, start):
    code = """
def threads(): return len(os.listdir("/proc/self/task"))
first = threads()
same = [cuelight.InferenceSession(sys.argv[1], threads=count) for count in (0, session.threads)]
shared = threads()
other = cuelight.InferenceSession(sys.argv[1], threads=session.threads + 1)
say(shared == first, threads() > first)
del other
while threads() != first: time.sleep(0.01)
"""
    process = start(script(code, powers))
    assert (process.line(), process.wait()) == ("True True\n", 0)


@pytest.mark.parametrize("options", ["threads=5", "local_workers=1"])
def test_a_session_may_end_on_another_thread_than_made_it(subtract, start, options):
    code = f"""
last = [cuelight.InferenceSession(sys.argv[1], {options})]
last.append(last[0].collect())
thread = threading.Thread(target=last.clear)
thread.start()
thread.join()
"""
    assert start(script(code, subtract)).wait() == 0


def test_ctrl_c_ends_a_run_and_the_session_goes_on(powers, subtract, start):
    # The second long run follows a tight loop of other runs, in which signals are watched another way.
    code = """
feed, tiny = identity(), np.ones(1, np.float32)
quick = cuelight.InferenceSession(sys.argv[2])
for short_runs in (0, 1000):
    try:
        say("running")
        for _ in range(short_runs): quick.run(None, {"a": tiny, "b": tiny})
        session.run(None, feed)
    except KeyboardInterrupt:
        say(session.run(None, identity(2))[0].tolist())
"""
    process = start(script(code, powers, subtract))
    for _ in range(2):
        assert process.line() == "running\n"
        interrupt(process)
        assert process.line() == "[[1.0, 0.0], [0.0, 1.0]]\n"
    assert (process.wait(), process.errors) == (0, "")


def test_a_scripts_own_handler_decides(powers, start):
    code = """
heard = []
def handle(*_):
    heard.append(1)
    say("heard")
    if len(heard) == 3: sys.exit(5)
signal.signal(signal.SIGINT, handle)
say("running")
session.run(None, identity())
"""
    process = start(script(code, powers))
    assert process.line() == "running\n"
    for _ in range(3):
        interrupt(process)
        assert process.line() == "heard\n"
    assert process.wait() == 5


@pytest.mark.parametrize("handler", ["lambda *_: None", "signal.SIG_IGN"])
def test_signals_that_raise_nothing_change_no_answer(tmp_path, start, handler):
    code = f"""
signal.signal(signal.SIGINT, {handler})
def pester():
    while True: os.kill(os.getpid(), signal.SIGINT); time.sleep(0.002)
threading.Thread(target=pester, daemon=True).start()
say(np.array_equal(session.run(None, identity(768))[0], np.eye(768)))
"""
    assert start(script(code, save_powers(tmp_path / "m.onnx", 30))).line() == "True\n"


def test_an_event_loop_still_gets_its_signals(powers, start):
    code = """
import asyncio
async def main():
    options, heard = cuelight.RunOptions(), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, heard.set)
    def meddle():
        await_computing()
        os.kill(os.getpid(), signal.SIGUSR1)
        await_computing()
        options.terminate = True
    threading.Thread(target=meddle).start()
    try: session.run(None, identity(), options)
    except cuelight.CancelledError: await heard.wait()
    heard.clear()
    os.kill(os.getpid(), signal.SIGUSR1)
    await heard.wait()
    say((await asyncio.wrap_future(session.submit(None, identity(1))))[0].item())
asyncio.run(main())
"""
    assert start(script(code, powers)).line() == "1.0\n"


EXITS = {
    "daemon in a long run": """
threading.Thread(target=session.run, args=(None, identity()), daemon=True).start()
""",
    "daemons in short calls": """
def repeat(call):
    while True: call()
for call in (
    lambda: session.run(None, identity(1)),
    lambda: session.submit(None, identity(1)).result(),
    lambda: session.run(None, {"x0": np.ones((300, 200), np.float32).T}, cuelight.RunOptions(timeout=0)),
    lambda: cuelight.InferenceSession(sys.argv[1], threads=3),
):
    def forgiving(call=call):
        try: call()
        except cuelight.InvalidError: pass
    threading.Thread(target=repeat, args=(forgiving,), daemon=True).start()
""",
    "callbacks to come": """
session.run_async(None, identity(1), lambda *_: time.sleep(1000), None)
for _ in range(8): session.run_async(None, identity(), print, None)
""",
    "observers attached": """
kept = session.collect("x1"), session.check_overflow(fast=True)
session.run_async(None, identity(), print, None)
""",
}


@pytest.mark.parametrize("case", EXITS)
def test_the_interpreter_exits_cleanly(powers, start, case):
    process = start(script(f"{EXITS[case]}\nawait_computing()", powers))
    assert (process.wait(), process.errors) == (0, "")


def test_local_workers_end_with_the_interpreter(powers, start):
    code = """
far = cuelight.InferenceSession(sys.argv[1], local_workers=1)
threading.Thread(target=far.run, args=(None, identity()), daemon=True).start()
say(open(f"/proc/self/task/{os.getpid()}/children").read())
"""
    process = start(script(code, powers))
    (worker,) = process.line().split()
    assert (process.wait(), process.errors) == (0, "")

    wait_until(lambda: has_ended(worker))
    assert not os.path.exists(f"/proc/{worker}/exe")
