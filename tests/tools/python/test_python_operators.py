"""Custom operators in Python: functions, and libraries."""

import gc
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import cuelight
from benchmarks.processes import Worker
from builders import floats
from custom_models import custom_model, save_custom
from python_models import script

ONE_NODE = "(float[n] x) => (float[n] y) { [mine] y = test.F(x) }"
BETWEEN = "(float[n] x) => (float[n] y) { t = Neg(x) [mine] u = test.F(t) y = Abs(u) }"
FEED = {"x": floats(1, 2, 3)}


def session_with(function, graph=ONE_NODE, string_outputs=(), **options):
    operator = cuelight.CustomOperator("test.F", function, string_outputs=string_outputs)
    return cuelight.InferenceSession(custom_model(graph).SerializeToString(), operators=[operator], **options)


def test_two_sessions_have_their_own_operators():
    doubles, squares = session_with(lambda x: 2 * x, BETWEEN), session_with(np.square, BETWEEN)
    gc.collect()
    assert doubles.run(None, FEED)[0].tolist() == [2, 4, 6]
    assert squares.submit(None, FEED).result()[0].tolist() == [1, 4, 9]
    with pytest.raises(cuelight.UnsupportedError, match=r"test\.F \(node 'mine'\)"):
        cuelight.InferenceSession(custom_model(BETWEEN).SerializeToString())


def test_it_gets_copies_of_inputs_and_attributes_of_each_kind():
    seen = []

    def function(*inputs, **attributes):
        seen.append((inputs, attributes))
        inputs[0][:] = 7
        return inputs[0][::2], np.int64(5)

    graph = """(float[n] x) => (float[m] y, int64 z) { y, z = test.F<i = 1, f = 0.5, s = "é", li = [1, 2],
        lf = [0.5], ls = ["a", "b"], t = int32[2] {3, 4}>(x, , x) }"""
    x = floats(1, 2, 3)
    assert [output.tolist() for output in session_with(function, graph).run(None, {"x": x})] == [[7, 7], 5]
    (((_, omitted, again), attributes),) = seen
    assert (omitted, again.tolist(), x.tolist()) == (None, [1, 2, 3], [1, 2, 3])
    assert attributes.pop("t").tolist() == [3, 4]
    assert attributes == {"i": 1, "f": 0.5, "s": "é", "li": [1, 2], "lf": [0.5], "ls": ["a", "b"]}


def test_it_gets_and_gives_the_declared_precision():
    graph = "(float16[n] x) => (float16[n] y, float[n] z) { t = Sqrt(x) y, z = test.F(t) }"
    x = np.float16([2, 3])
    y, z = session_with(lambda t: (t, t.astype(np.float32)), graph).run(None, {"x": x})
    np.testing.assert_array_equal(y, np.sqrt(x), strict=True)
    np.testing.assert_array_equal(z, np.sqrt(x).astype(np.float32), strict=True)


def test_strings():
    def shout(texts):
        return np.array([text.upper() + "!" for text in texts], object)

    graph = "(string[n] x) => (string[m] y) { t = test.F(x) y = Concat<axis = 0>(t, x) }"
    feed = {"x": np.array(["é", ""], object)}
    assert session_with(shout, graph, string_outputs=[0]).run(None, feed)[0].tolist() == ["É!", "!", "é", ""]
    with pytest.raises(cuelight.InvalidError, match="not in the operator's `string_outputs`"):
        session_with(shout, graph).run(None, feed)


def test_it_is_not_folded():
    counts = iter(range(9))
    session = session_with(lambda: np.int64(next(counts)), "() => (int64 y) { t = test.F() y = Neg(t) }")
    assert [session.run(None, {})[0] for _ in range(3)] == [0, -1, -2]


def leave(_):
    raise SystemExit(3)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[9], r"raised IndexError: .* \(test_python_operators.py, line \d+\)"),
        (leave, "raised SystemExit: 3"),
        (lambda: 0, "raised TypeError"),
        (lambda _: None, "returned a NoneType for output 0, not an array"),
        (lambda x: (x, x), "returned 2 values for the node's 1 outputs"),
        (lambda x: x.astype(complex), "complex128"),
        (lambda x: x.astype(float), "output 0 is float64, but the model declares 'y' as float32"),
    ],
)
def test_a_functions_fault_names_the_node(function, message):
    with pytest.raises(cuelight.InvalidError, match=rf"node 'mine' \(test\.F\).*{message}"):
        session_with(function).run(None, FEED)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["Relu"], "must have a domain"),
        (["ai.onnx.Relu"], "must have a domain"),
        (["cuelight.Preprocess"], "must have a domain"),
        (["com.microsoft.Gelu"], "cannot be replaced"),
        (["test.F", "test.F"], "registered twice"),
    ],
)
def test_names_that_are_refused(names, message):
    with pytest.raises(cuelight.InvalidError, match=message):
        cuelight.run_operator(
            "Abs", floats(1), operators=[cuelight.CustomOperator(name, abs) for name in names]
        )


def test_calls_go_side_by_side_and_may_run_models():
    together, inner = threading.Barrier(6, timeout=60), session_with(np.negative)

    def function(x):
        together.wait()
        return inner.run(None, {"x": x})

    session = session_with(function)
    with ThreadPoolExecutor(6) as pool:
        answers = pool.map(lambda number: session.run(None, {"x": floats(number)})[0].item(), range(6))
        assert list(answers) == [0, -1, -2, -3, -4, -5]


def test_a_deadline_does_not_wait_for_the_function():
    release = threading.Event()
    session = session_with(lambda x: release.wait() and x, timeout=0.05)
    with pytest.raises(cuelight.TimedOutError):
        session.run(None, FEED)
    release.set()
    session.timeout = None
    assert session.run(None, FEED)[0].tolist() == [1, 2, 3]


def test_an_object_that_owns_its_session_is_collected():
    class Owner:
        def function(self, x):
            return x

    owner = Owner()
    owner.session = session_with(owner.function)
    gone = weakref.ref(owner)
    del owner
    gc.collect()
    assert gone() is None


def test_plans_observers_traces_and_single_operators(tmp_path):
    operators = [cuelight.CustomOperator("test.F", lambda x, by=np.inf: x * by)]
    cuelight.compile(save_custom(tmp_path, BETWEEN), tmp_path / "plan", operators=operators)
    session = cuelight.InferenceSession(tmp_path / "plan", operators=operators)
    with session.check_overflow() as check, session.collect("u") as kept, session.record(tmp_path / "trace"):
        session.run(None, FEED)
    assert [origin.node for origin in check.result] == ["mine"]
    assert kept.result[0]["u"].tolist() == [-np.inf] * 3
    assert cuelight.Trace(tmp_path / "trace", operators=operators).replay(0).finding == "same"
    with pytest.raises(cuelight.UnsupportedError, match=r"test\.F"):
        cuelight.Trace(tmp_path / "trace").replay(0)
    assert cuelight.run_operator("test.F", floats(2), by=3.0, operators=operators)[0] == [6]


def test_libraries_and_workers(tmp_path, sample_operators, start):
    assert cuelight.run_operator("test.Power", floats([2]), exponent=3, operators=[sample_operators])[0] == [
        [8]
    ]
    model = save_custom(tmp_path, "(float[n] x) => (float[n] y) { t = Neg(x) y = test.Copy(t) }")
    session = cuelight.InferenceSession(model, operators=[sample_operators], local_workers=1)
    assert session.run(None, FEED)[0].tolist() == [-1, -2, -3]

    # A function stays in this process, so a worker needs a library that has the operator.
    functions = [cuelight.CustomOperator("test.Copy", abs)]
    with pytest.raises(cuelight.Error, match=r"worker 127.0.0.1:\d+: unsupported operator: test\.Copy"):
        cuelight.InferenceSession(model, operators=functions, local_workers=1)
    worker = start(Worker(f"--operators={sample_operators}"))
    session = cuelight.InferenceSession(model, operators=functions, workers=[worker.address])
    assert session.run(None, FEED)[0].tolist() == [-1, -2, -3]


def test_the_bytes_of_an_ort_file_are_named_as_such():
    with pytest.raises(cuelight.InvalidError, match=r"an \.ort file.*use the \.onnx file"):
        cuelight.InferenceSession(b"\x14\0\0\0ORTM" + bytes(64))


@pytest.fixture
def script_with(start, subtract, tmp_path):
    """Its `session` has a function that never returns for an x of 0."""

    def begin(code):
        onnx.save(custom_model(ONE_NODE), tmp_path / "custom.onnx")
        prelude = """
entered = threading.Event()
def function(x):
    if x[0] == 0: say("called"); entered.set()
    while x[0] == 0: time.sleep(0.001)
    return -x
session = cuelight.InferenceSession(sys.argv[2], operators=[cuelight.CustomOperator("test.F", function)])
def feed(number): return {"x": np.float32([number])}
"""
        return start(script(prelude + code, subtract, tmp_path / "custom.onnx"))

    return begin


def test_ctrl_c_does_not_wait_for_the_function(script_with):
    process = script_with("""
try: session.run(None, feed(0))
except KeyboardInterrupt: say(session.run(None, feed(2))[0].item())""")
    assert process.line() == "called\n"
    process.signal(signal.SIGINT)
    assert (process.rest(), process.wait(), process.errors) == ("-2.0\n", 0, "")


def test_the_exit_does_not_wait_for_the_function(script_with):
    process = script_with("""
future = session.submit(None, feed(0))
entered.wait(); entered.clear()
threading.Thread(target=session.run, args=(None, feed(0)), daemon=True).start()
entered.wait()""")
    assert process.line() == process.line() == "called\n"
    begin = time.monotonic()
    assert (process.wait(), process.errors) == (0, "")
    assert time.monotonic() - begin < 20  # An exit gives up on the runs after 30 s.


def test_a_forked_child_calls_the_function(script_with):
    process = script_with("""
session.run(None, feed(1))
if os.fork() == 0:
    say(session.run(None, feed(2))[0].item())
    os._exit(0)
os.wait()
say(session.run(None, feed(3))[0].item())""")
    assert (process.rest(), process.wait()) == ("-2.0\n-3.0\n", 0)
