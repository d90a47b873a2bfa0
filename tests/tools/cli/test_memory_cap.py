"""The memory cap bounds all that a model can make a process take, and a weight is held once."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cuelight
from benchmarks.environments import CUELIGHT
from benchmarks.processes import Worker
from builders import floats, save_model, save_tensor
from clusters import addresses
from programs import SIMULATED_GPU, report, run, run_ort
from python_models import model_bytes, session_of

MIB = 1 << 20
CAP = 64 * MIB
LOOP = '%s = Loop(n, "", %s) <body = b (int64 i, bool c, %s) => (bool d, %s) { d = Identity(c)  %s }>'
DOUBLING = LOOP % ("a", "x", "v", "w", "w = Concat <axis = 0> (v, v)") + " y = ReduceSum(a)"


def ints(*values):
    return np.array(values, np.int64)


# Each takes gigabytes, or several times the cap, for an `x` of one element.
GREEDY = {
    "loop state": (DOUBLING, {"n": np.array(28)}),
    "stacked rows": (
        LOOP % ("a, r", "x", "v", "w, row", "w = Identity(v)  row = Expand(v, s)") + " y = ReduceSum(r)",
        {"n": np.array(4000), "s": ints(100_000)},
    ),
    "one row many times": (
        LOOP % ("a, r", "x", "v", "w, row", "w = Identity(v)  row = Identity(v)") + " y = ReduceSum(r)",
        {"n": np.array(16_000_000)},
    ),
    "one element many times": (
        "e = SequenceEmpty() "
        + LOOP % ("a", "e", "v", "w", "w = SequenceInsert(v, x)")
        + " y = SequenceLength(a)",
        {"n": np.array(16_000_000)},
    ),
    "a split": ("a = Expand(x, s)  b = SplitToSequence(a)  y = SequenceLength(b)", {"s": ints(4_000_000)}),
    "NonZero": ("a = Expand(x, s)  b = NonZero(a)  y = ReduceMax(b)", {"s": ints(100, 100, 100, 10, 1)}),
    "Unique": ("a = Expand(x, s)  y = Unique(a)", {"s": ints(12_000_000)}),
    "an output": ("m = Cast <to = 7> (x)  t = Mul(m, s)  y = Expand(x, t)", {"s": ints(200_000_000)}),
    "scratch": ("a = Expand(x, s)  b, c = TopK(a, s)  y = ReduceMax(b)", {"s": ints(2_500_000)}),
}


def session_on(workers, graph, weights=None, **options):
    return cuelight.InferenceSession(model_bytes(graph, weights), workers=addresses(workers), **options)


@pytest.mark.parametrize("name", GREEDY)
def test_a_greedy_request_fails_and_the_worker_stays_small(name, start):
    worker = start(Worker(f"--memory-cap={CAP}"))
    nodes, weights = GREEDY[name]
    before = worker.resident_bytes("VmHWM")
    session = session_on([worker], f"(float[n0] x) => (y) {{ {nodes} }}", weights)
    with pytest.raises(cuelight.Error, match="memory cap"):
        session.run(None, {"x": floats(1)})
    assert worker.resident_bytes("VmHWM") < before + 2 * CAP
    assert worker.status()["memory_used"] <= CAP


def test_inputs_past_the_cap_fail_their_run_and_are_not_kept(start):
    worker = start(Worker(f"--memory-cap={CAP}"))
    before = worker.resident_bytes("VmHWM")
    session = session_on([worker], "(float[n] x) => (y) { y = ReduceMax(x) }")
    with pytest.raises(cuelight.Error, match=r"inputs need.*memory cap"):
        session.run(None, {"x": np.ones(CAP, np.float32)})
    assert worker.resident_bytes("VmHWM") < before + CAP
    assert session.run(None, {"x": floats(1, 3)})[0] == 3


def test_tensors_that_wait_between_parts_keep_their_values(start):
    workers = [start(Worker(f"--memory-cap={CAP}")) for _ in range(2)]
    graph = "(float[n] x) => (y) { a = Sin(x)  b = Cos(a)  c = Sin(b)  y = Cos(c) }"
    session, here = session_on(workers, graph), session_of(graph)
    inputs = [{"x": np.full(3 * MIB, value, np.float32)} for value in range(8)]
    with ThreadPoolExecutor(8) as pool:
        for feeds, (y,) in zip(inputs, pool.map(lambda feeds: session.run(None, feeds), inputs), strict=True):
            assert np.array_equal(y, here.run(None, feeds)[0])


def test_a_state_on_a_worker_counts_until_its_model_goes(start):
    worker = start(Worker(f"--memory-cap={CAP}"))
    graph = (
        "(float[n] past, float[1] x) => (present, y) { present = Concat <axis = 0> (past, past)  y = Neg(x) }"
    )
    session = session_on([worker], graph, states={"past": ("present", floats(1))})
    for _ in range(22):
        session.run(None, {"x": floats(1)})
    assert worker.status()["memory_used"] >= 16 * MIB
    with pytest.raises(cuelight.Error, match="memory cap"):
        [session.run(None, {"x": floats(1)}) for _ in range(3)]


def test_a_state_keeps_its_room_beside_another_models_large_run(start):
    worker = start(Worker(f"--memory-cap={CAP}"))
    graph = "(float[n] past, float[1] x) => (present, y) { present = Add(past, x)  y = ReduceMax(present) }"
    steady = session_on([worker], graph, states={"past": ("present", np.zeros(MIB, np.float32))})
    large = session_on([worker], "(float[1] x, int64[1] s) => (y) { y = Expand(x, s) }")
    assert steady.run(None, {"x": floats(1)})[0] == 1
    large.run(None, {"x": floats(1), "s": ints(15_000_000)})  # It leaves less than the state's size.
    assert [steady.run(None, {"x": floats(1)})[0].item() for _ in range(3)] == [2, 3, 4]


def test_runs_with_stages_take_turns_and_greed_fails_only_its_own():
    session = session_of(f"(float[m] x, int64 n) => (y) {{ {DOUBLING} }}", memory_cap=CAP, threads=2)

    def total(doublings):
        try:
            return session.run(None, {"x": floats(1), "n": np.array(doublings)})[0].item()
        except cuelight.Error as error:
            return None if "memory cap" in str(error) else error

    # At 23 a run needs three quarters of the cap, and at 24 too much.
    asked = [23, 30, 23, 5, 23, 24, 22, 23] * 4
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(total, asked)) == [2**count if count <= 23 else None for count in asked]


def test_outputs_that_the_caller_keeps_do_not_count():
    for nodes in ["y = Expand(x, s)", "a = Expand(x, s)  y = NonZero(a)"]:
        session = session_of(f"(float[1] x) => (y) {{ {nodes} }}", {"s": ints(2 * MIB)}, memory_cap=CAP)
        kept = [session.run(None, {"x": floats(1)})[0] for _ in range(12)]
        assert sum(output.nbytes for output in kept) > CAP


def peak_of_run(*arguments):
    """In bytes. A child of this large process would start with its peak, so a small one stands between."""
    measure = (
        "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
    )
    done = subprocess.run(
        [sys.executable, "-S", "-c", measure, CUELIGHT, "run", *map(str, arguments)],
        capture_output=True,
        text=True,
        check=True,
    )
    assert not done.stderr
    return 1024 * int(done.stdout.split()[-1])


@pytest.mark.parametrize(("count", "size", "source"), [(40, 4 * MIB, "s"), (8000, 16000, "t")])
def test_what_folding_has_no_room_for_is_left_to_the_runs(count, size, source, tmp_path):
    """The constants follow from a weight, and so are folded at load, or from a shape."""
    nodes = "t = Shape(x0)  c0 = ConstantOfShape <value = float[1] {1}> (" + source + ")"
    for at in range(count):
        nodes += f" c{at + 1} = Add(c{at}, c0)  x{at + 1} = Max(x{at}, c{at + 1})"
    graph = f"(float[n] x0) => (y) {{ {nodes}  y = ReduceMax(x{count}) }}"
    model = save_model(tmp_path / "m.onnx", graph, {"s": ints(size)})
    x = save_tensor(tmp_path / "x.npy", np.zeros(size if source == "t" else 1, np.float32))
    assert peak_of_run(model, "-i", x, "-o", tmp_path, "--memory-cap=128M") < 256 * MIB
    assert np.load(tmp_path / "output_0.npy") == count + 1


@pytest.mark.parametrize(
    ("dtype", "use"),
    [
        (np.float32, "u{at} = Transpose(w)"),
        (np.float32, "u{at} = Identity(w)"),
        (np.float32, "u{at} = Reshape(w, s)"),
        (np.float32, "t{at} = Transpose(w)  u{at} = Transpose(t{at})"),
        (np.float16, "u{at} = Cast <to = 1> (w)"),
        (np.float16, "t{at} = Transpose(w)  u{at} = Cast <to = 1> (t{at})"),
    ],
)
def test_a_weight_is_held_once_however_many_nodes_use_it(dtype, use, tmp_path):
    w = (np.random.default_rng(0).standard_normal((1536, 1536)) / 40).astype(dtype)
    nodes = " ".join(
        f"{use}  x{{next}} = MatMul(x{{at}}, u{{at}})".format(at=at, next=at + 1) for at in range(12)
    )
    graph = f"(float[1,1536] x0) => (x12) {{ {nodes} }}"
    model = save_model(tmp_path / "m.onnx", graph, {"w": w, "s": ints(1536, 1536)})
    once = 4 * w.size
    assert report("inspect", model)["weight_bytes"] == once
    subprocess.run([CUELIGHT, "compile", model, "-o", tmp_path / "m.plan"], check=True)
    assert (tmp_path / "m.plan").stat().st_size < 1.1 * once

    inputs = {"x0": np.ones((1, 1536), np.float32)}
    (ours,) = run(model, inputs, f"--memory-cap={4 * once}")
    np.testing.assert_allclose(ours, run_ort(model, inputs)[0], atol=1e-3)
    (placed,) = run(tmp_path / "m.plan", inputs, "--local-workers=1", f"--memory-cap={2 * once}")
    assert np.array_equal(placed, ours)


def test_a_worker_with_a_gpu_has_its_memory_as_the_cap(start):
    assert start(Worker(SIMULATED_GPU)).status()["memory_cap"] == 3 << 30


@pytest.mark.parametrize("placement", ["split", "replicate"])
def test_a_run_that_ends_its_workers_is_tried_twice_and_fails_alone(placement, start):
    """The test stands in for the kernel, and kills a worker that has grown large."""
    workers = [start(Worker()) for _ in range(4)]
    graph = f"(float[m] x, int64 n) => (y) {{ {DOUBLING} }}"
    session = session_on(workers, graph, placement=placement)
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(session.run, None, {"x": floats(1), "n": np.array(n)}) for n in (28, 3, 4, 5)]
        while not runs[0].done():
            for worker in workers:
                if worker.child.poll() is None and worker.resident_bytes() > 150 * MIB:
                    worker.kill()
            time.sleep(0.002)
    assert "may be the cause" in str(runs[0].exception())
    assert [done.result()[0] for done in runs[1:]] == [8, 16, 32]
    assert sum(worker.child.poll() is None for worker in workers) == 2
    assert session.run(None, {"x": floats(1), "n": np.array(1)})[0] == 2
