"""Long kernels and waiting runs end by their deadlines, and shapes leave no large tables behind."""

import mmap
import time

import numpy as np
import onnxruntime
import pytest

import cuelight
from benchmarks.processes import WAIT_LIMIT_SECONDS, wait_until
from builders import floats, save_model
from python_models import model_bytes, script, session_of
from staged_models import parse

GUIDING_THREADS = 64
COUNTS = """(int64 n, float[1] x) => (float[1] y) {
    y = Loop(n, , x) <body = body (int64 i, bool go, float[1] v) => (bool on, float[1] next) {
        on = Identity(go)
        next = Neg(v)
    }>
}"""
ENDLESS, THRICE = ({"n": np.array(trips), "x": floats(1)} for trips in (10**15, 3))


def with_timeout(seconds):
    options = cuelight.RunOptions()
    options.timeout = seconds
    return options


@pytest.mark.parametrize("threads", [1, 2])
def test_a_deadline_ends_one_slice_that_would_take_hours(threads):
    # Each output mixes 4^20 elements.
    ports = f"(float{[1] * 20} x) => (float{[2] * 20} y)"
    graph = ports + '{ y = Resize<mode = "cubic">(x, , , sizes) }'
    session = session_of(graph, {"sizes": np.full(20, 2)}, threads=threads, timeout=0.2)
    for _ in range(2):
        error = session.submit(None, {"x": np.ones([1] * 20, np.float32)}).exception(WAIT_LIMIT_SECONDS)
        assert isinstance(error, cuelight.TimedOutError)


def test_a_cancel_while_a_removed_tensor_is_computed_does_not_fail_the_observer():
    graph = "(float[n,2048] x) => (float[n,2048] y) { product = MatMul(x, w) y = Relu(product) }"
    session = session_of(graph, {"w": np.ones((2048, 2048), np.float32)}, threads=1)
    feed = {"x": np.ones((4096, 2048), np.float32)}
    begin = time.process_time()
    session.run(None, feed)
    step_seconds = time.process_time() - begin
    with session.collect("product") as observer:
        begin, future = time.process_time(), session.submit(None, feed)
        wait_until(lambda: future.done() or time.process_time() > begin + 1.3 * step_seconds)
        was_in_time = future.cancel()
    assert was_in_time or (observer.result[0]["product"] == 2048).all()


def test_a_stopped_transform_leaves_nothing_for_the_next():
    session = session_of("(float[1,n,1] x) => (float[1,n,2] y) { y = DFT(x) }")
    x = np.random.default_rng(0).standard_normal((1, 500009, 1), np.float32)
    with pytest.raises(cuelight.TimedOutError):
        session.run(None, {"x": x}, with_timeout(0.005))
    (y,) = session.run(None, {"x": x})
    np.testing.assert_allclose(y[0, :, 0] + 1j * y[0, :, 1], np.fft.fft(x.ravel().astype(float)), atol=1e-3)


@pytest.mark.parametrize(
    ("node", "shape"),
    [
        ('Resize<mode = "linear">(x, , wider)', "(1, 1, n)"),
        ('Resize<mode = "cubic">(x, , longer)', "(1, n, 1)"),
        ('Resize<mode = "linear", antialias = 1>(x, , , one)', "(1, 1, 4 * n)"),
        ("DFT(x)", "(1, n, 1)"),
    ],
)
def test_many_lengths_keep_no_large_tables(tmp_path, start, node, shape):
    weights = {"wider": floats(1, 1, 3), "longer": floats(1, 3, 1), "one": np.ones(3, np.int64)}
    model = save_model(
        tmp_path / "m.onnx", f"(float[1,a,b] x) => (float[1,?,?] y) {{ y = {node} }}", weights, 18
    )
    code = f"""
for lengths in (range(65537, 65540), range(65540, 65570)):
    for n in lengths: session.run(None, {{"x": np.ones({shape}, np.float32)}})
    say(open("/proc/self/statm").read().split()[1])
"""
    process = start(script(code, model))
    before, after = int(process.line()), int(process.line())
    assert (after - before) * mmap.PAGESIZE < 40 << 20  # Tables for each element would take over 200 MB.


def test_a_large_scratch_is_given_back(tmp_path, start):
    model = save_model(tmp_path / "m.onnx", "(float[1,n,1] x) => (float[1,n,2] y) { y = DFT(x) }")
    code = """
for n in (8, 1048583):
    session.run(None, {"x": np.ones((1, n, 1), np.float32)})
    say(open("/proc/self/statm").read().split()[1])
"""
    process = start(script(code, model))
    before, after = int(process.line()), int(process.line())
    assert (after - before) * mmap.PAGESIZE < 80 << 20  # The scratch has 160 MiB.


def test_kernels_that_cut_a_pixel_with_many_channels_join_the_parts():
    random, channels = np.random.default_rng(0), 40001
    x = random.standard_normal((2, channels, 1, 2), np.float32)
    weights = {name: random.random(channels, np.float32) + 0.5 for name in ("scale", "bias", "mean", "var")}
    graph = f"""(float[2,{channels},1,2] x) => (float[2,{channels},1,2] y) {{
        local = LRN<size = 5, alpha = 1.0>(x)
        y = BatchNormalization(local, scale, bias, mean, var)
    }}"""
    expected = onnxruntime.InferenceSession(model_bytes(graph, weights)).run(None, {"x": x})
    np.testing.assert_allclose(session_of(graph, weights).run(None, {"x": x}), expected, atol=1e-4)


@pytest.fixture
def busy():
    """A model whose run threads all have an endless run, and those runs."""
    session = cuelight.InferenceSession(parse(COUNTS).SerializeToString())
    futures = [session.submit(None, ENDLESS) for _ in range(GUIDING_THREADS)]
    yield session, futures
    for future in futures:
        future.cancel()


def test_a_run_that_waits_for_a_run_thread_ends_by_its_deadline_or_a_cancel(busy):
    session, futures = busy
    error = session.submit(None, THRICE, with_timeout(0.1)).exception(WAIT_LIMIT_SECONDS)
    assert isinstance(error, cuelight.TimedOutError)
    assert "0.1 s; it waited for one of the model's 64 run threads" in str(error)

    options = cuelight.RunOptions()
    cancelled = session.submit(None, THRICE, options)
    options.terminate = True
    assert isinstance(cancelled.exception(WAIT_LIMIT_SECONDS), cuelight.CancelledError)
    assert not any(future.done() for future in futures)


def test_an_observer_does_not_wait_for_a_run_that_never_had_a_thread(busy):
    session, _ = busy
    with session.check_overflow() as observer:
        error = session.submit(None, THRICE, with_timeout(0.1)).exception(WAIT_LIMIT_SECONDS)
    assert isinstance(error, cuelight.TimedOutError)
    assert observer.result == []


def test_runs_that_wait_all_get_the_one_thread_that_comes_free(busy):
    session, futures = busy
    waiting = [session.submit(None, THRICE) for _ in range(5)]
    futures[GUIDING_THREADS // 2].cancel()
    assert [future.result(WAIT_LIMIT_SECONDS)[0] for future in waiting] == [-1] * 5


def test_one_models_long_runs_hold_up_no_others(busy):
    _, futures = busy
    other = cuelight.InferenceSession(parse(COUNTS).SerializeToString())
    assert other.submit(None, THRICE).result(WAIT_LIMIT_SECONDS)[0] == -1
    assert not any(future.done() for future in futures)
