"""What all observers share: reports, Ctrl-C and full disks. Also --profile."""

import json
import re
import resource
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from benchmarks.environments import CUELIGHT
from benchmarks.models import random_input
from benchmarks.tensor_files import input_arguments, read_outputs
from builders import floats, save_model
from dumps import read_index, read_statistics, save_configuration
from programs import HANG_SECONDS, cuelight, report, run_ort

ROOM_BYTES = 1 << 16


def slices(profile):
    return [event for event in json.loads(profile.read_bytes())["traceEvents"] if event["ph"] == "X"]


def test_a_profile_has_each_step_on_its_streams_track(fork, tmp_path):
    options = [fork, *input_arguments(random_input(5, 8), tmp_path), "--threads=2", "--streams=2"]
    streams = {step["nodes"][0]: step["stream"] for step in report("inspect", *options)["schedule"]}
    profile = tmp_path / "profile.json"
    (written,) = report("run", *options, "--repeat=3", "--profile", profile)["profiles"]
    steps = [event for event in slices(profile) if event["name"] in streams]
    assert sorted(event["name"] for event in steps) == sorted(3 * list(streams))
    tracks = {(streams[event["name"]], event["tid"]) for event in steps}
    assert len(tracks) == len({tid for _, tid in tracks}) == 2
    times = [cost["total_ms"] for cost in written["costs"]]
    assert times == sorted(times, reverse=True)
    for cost in written["costs"]:
        microseconds = sum(event["dur"] for event in steps if event["name"] == cost["node"])
        assert (cost["calls"], cost["total_ms"]) == (3, pytest.approx(microseconds / 1000, abs=1e-5))
    shown = cuelight("run", *options, "--profile", profile).stdout
    assert all(
        part in shown for part in ("Costliest of 6 steps", "a1 (MatMul)", f"Wrote the profile {profile}")
    )


def test_bench_takes_all_observers_at_once(tmp_path):
    model = save_model(
        tmp_path / "model.onnx", "(float[2] x) => (float[2] y) { n = Neg(x) [root] y = Sqrt(n) }"
    )
    first = save_configuration(
        tmp_path / "d.json", dump_path=str(tmp_path / "first"), dump_step="0", dump_list=[{}]
    )
    options = ["--dump", first, "--dump-dir", tmp_path / "all", "--check-overflow=fast", "--in-flight=2"]
    options += ["--profile", tmp_path / "profile.json", "--record", tmp_path / "trace"]
    result = report("bench", model, "--seconds=0.01", *options, status=3)
    replayed = report("replay", tmp_path / "trace")["same"]
    assert replayed > result["runs"] > 0
    assert [dump["tensors"] for dump in result["dumps"]] == [2, 2 * replayed]
    assert [cost["calls"] for cost in result["profiles"][0]["costs"]] == [replayed] * 2
    assert (result["overflow"]["node"], result["trace"]) == ("root", str(tmp_path / "trace"))


def interrupt(words, sent, is_ready):
    """What the command says on standard error. The signal must be what ends it."""
    command = ["env", "--default-signal=INT", CUELIGHT, *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            while process.poll() is None and not is_ready():
                time.sleep(0.002)
            process.send_signal(sent)
            said = process.communicate(timeout=HANG_SECONDS)[1]
        finally:
            process.kill()
    assert process.returncode == -sent, said
    return said


@pytest.mark.parametrize(
    ("command", "sent"),
    [(["run", "--repeat=1000000000"], signal.SIGINT), (["bench", "--seconds=9999"], signal.SIGTERM)],
)
def test_an_interrupt_leaves_the_profile_and_the_trace_whole(command, sent, fork, tmp_path):
    profile, trace = tmp_path / "profile.json", tmp_path / "trace"
    words = [
        *command,
        fork,
        *input_arguments(random_input(4096, 8), tmp_path),
        "--profile",
        profile,
        "--record",
        trace,
    ]
    said = interrupt(words, sent, lambda: trace.exists() and trace.stat().st_size > 500_000)
    assert said == f"Wrote the profile {profile}\nRecorded in {trace}\n"
    result = report("replay", trace)
    assert result["early_end"] is None
    assert result["same"] >= max(3, result["recorded"] - 1)
    assert sum(event["name"] == "join" for event in slices(profile)) >= result["same"]


def test_an_interrupt_cancels_a_long_run(tmp_path):
    products = " ".join(f"p{at + 1} = MatMul(p{at}, p0)" for at in range(2000))  # 34 TFLOP
    graph = f"(float[1] x) => (float[2048,2048] p2000) {{ p0 = Expand(x, shape) {products} }}"
    model = save_model(tmp_path / "model.onnx", graph, {"shape": np.array([2048, 2048])})
    first = save_configuration(
        tmp_path / "d.json", dump_path=str(tmp_path / "d"), dump_data="stats", dump_list=[{"layer": ["p0"]}]
    )
    words = ["run", model, *input_arguments({"x": floats(0)}, tmp_path), "--dump", first]
    profile = tmp_path / "profile.json"
    interrupt([*words, "--profile", profile], signal.SIGINT, lambda: any(tmp_path.rglob("*.csv")))
    (whole,) = (event for event in slices(profile) if event["name"] == "run 0")
    assert "cancelled" in whole["args"]["error"]


def peak_bytes(*words):
    peak = 0
    with subprocess.Popen([CUELIGHT, *words], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            if found := re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text()):
                peak = 1024 * int(found[1])
            time.sleep(0.01)
    assert process.returncode == 0
    return peak


def test_2_gb_through_a_slow_subscriber_add_little_memory(tmp_path):
    """Statistics take far longer to compute than these 512 tensors of 4 MiB do."""
    nodes = " ".join(f"x{at + 1} = Neg(x{at})" for at in range(512))
    model = save_model(tmp_path / "model.onnx", f"(float[1048576] x0) => (float[1048576] x512) {{ {nodes} }}")
    words = ["run", model, "--no-fuse", *input_arguments({"x0": np.ones(1 << 20, np.float32)}, tmp_path)]
    statistics = save_configuration(
        tmp_path / "d.json", dump_path=str(tmp_path / "d"), dump_data="stats", dump_list=[{}]
    )
    plain, observed = peak_bytes(*words), peak_bytes(*words, "--dump", statistics)
    print(f"peak memory: {plain / 1e6:.0f} MB, observed {observed / 1e6:.0f} MB")
    assert observed - plain < 100e6
    assert [float(row["Avg"]) for row in read_statistics(tmp_path / "d")] == [-1, 1] * 256


@pytest.fixture(params=["tmpfs", "rlimit"])
def small_disk(request, tmp_path):
    """A folder with ROOM_BYTES of room, and the subprocess options that it needs."""
    folder = tmp_path / "small"
    folder.mkdir()
    if request.param == "rlimit":
        yield folder, {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (ROOM_BYTES,) * 2)}
        return
    mount = ["mount", "-t", "tmpfs", "-o", f"size={ROOM_BYTES}", "tmpfs", folder]
    if subprocess.run(mount, capture_output=True, check=False).returncode != 0:
        pytest.skip("mounting is not allowed")
    yield folder, {}
    subprocess.run(["umount", folder], check=True)


@pytest.mark.parametrize(("option", "repeat"), [("--dump-dir", 3), ("--record", 50), ("--profile", 500)])
def test_a_full_disk_is_one_error_and_leaves_no_partial_file(option, repeat, small_disk, tmp_path):
    folder, limits = small_disk
    graph = """(float[1024] x) => (float y) {
        n = Neg(x) big = Tile(n, many) y = ReduceMax<keepdims = 0>(big)
    }"""
    model, inputs = save_model(tmp_path / "model.onnx", graph, {"many": np.array([64])}), random_input(1024)
    target = folder / "target"
    command = ["run", model, *input_arguments(inputs, tmp_path), "-o", tmp_path / "out", f"--repeat={repeat}"]
    done = cuelight(*command, option, target, "--json", status=1, **limits)
    assert done.stderr.count("\n") == 1
    assert str(target) in done.stderr
    assert ("File too large" if limits else "No space left") in done.stderr
    assert json.loads(done.stdout)["runs"] == repeat
    assert read_outputs(tmp_path / "out") == run_ort(model, inputs)

    files = [path for path in folder.rglob("*") if path.is_file()]
    if option == "--dump-dir":
        (line,) = read_index(target)
        assert np.array_equal(np.load(line["path"]), -inputs["x"])
        assert len(files) == 2
    elif option == "--record":
        result = report("replay", target)
        assert (files, result["early_end"]) == ([target], None)
        assert 0 < result["same"] == result["recorded"] < repeat
    else:
        assert files == []
