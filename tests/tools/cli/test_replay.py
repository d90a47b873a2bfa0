"""--record, replay and the example trace tool."""

import ctypes
import json
import os
import shutil
import struct
import subprocess

import numpy as np
import pytest

from benchmarks.accuracy import same_bits
from benchmarks.environments import CUELIGHT, ROOT
from benchmarks.models import random_input
from benchmarks.processes import Process, wait_until
from benchmarks.tensor_files import input_arguments, read_outputs
from builders import floats, save_chain
from dumps import read_index
from programs import HANG_SECONDS, cuelight, failure, report, run

DEMO = ROOT / "tools/demo"
OPERANDS = [floats(11.5, 12.5, 13.5), floats(21.5, 22.5, 23.5), floats(31.5, 32.5, 33.5)]


@pytest.fixture
def trace(subtract, tmp_path):
    """Three processes have each appended a run, with one of OPERANDS less 1."""
    for a in OPERANDS:
        run(subtract, {"a": a, "b": floats(1, 1, 1)}, "--record", tmp_path / "trace")
    return tmp_path / "trace"


def test_an_exception_dump_reproduces_the_failure_with_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("lookup.onnx", "ids.npy"):
        shutil.copy(DEMO / name, tmp_path)
    message = failure("run", "lookup.onnx", "-i", "ids.npy")
    assert all(word in message for word in ("'embed'", "cpu", "stream 0", "task 1"))
    done = cuelight("run", "lookup.onnx", "-i", "ids.npy", "--dump", DEMO / "exceptions.json", status=1)
    assert done.stderr == message
    (recorded,) = tmp_path.glob("failures/**/*.trace")
    assert str(recorded.relative_to(tmp_path)) in done.stdout
    recorded.rename("trace")
    shutil.rmtree("failures")
    for name in ("lookup.onnx", "ids.npy"):
        (tmp_path / name).unlink()

    assert cuelight("replay", "trace", status=1).stderr == message
    result = report("replay", "trace", "--dump-dir", "after", "-o", "out", status=1)
    assert (result["runs"], [one["finding"] for one in result["findings"]]) == (0, ["failed"])
    assert [np.load(line["path"]).tolist() for line in read_index(tmp_path / "after")] == [[5, 11, 2]]
    assert read_outputs(tmp_path / "out") == []


def test_runs_on_several_streams_replay_to_the_same_bits(fork, tmp_path):
    trace = tmp_path / "trace"
    outputs = run(fork, random_input(5, 8), "--record", trace, "--repeat=3", "--threads=3", "--streams=2")
    fork.unlink()
    result = report("replay", trace, "-o", tmp_path / "out", "--messages")
    assert (result["runs"], result["same"], result["findings"], result["overflow"]) == (3, 3, [], None)
    assert [(model["name"], model["threads"]) for model in result["models"]] == [("fork", 3)]
    assert same_bits(read_outputs(tmp_path / "out"), outputs)
    kinds = [message["kind"] for message in result["messages"] if message["run"] == 2]
    assert kinds.count("start") == 2
    assert kinds.index("start") < kinds.index("launch") < kinds.index("launchEnded")
    assert result["messages"][-1]["text"] in cuelight("replay", trace, "--messages").stdout
    assert report("replay", trace, "--threads=1")["same"] == 3


def test_a_cut_trace_replays_its_whole_runs(subtract, operands, tmp_path):
    trace, cut, counts = tmp_path / "trace", tmp_path / "cut", []
    cuelight("run", subtract, *operands, "--repeat=3", "--record", trace)
    whole = trace.read_bytes()
    for size in [*range(1, len(whole), len(whole) // 60 | 1), len(whole) - 1]:
        cut.write_bytes(whole[:size])
        done = cuelight("replay", cut, "--json", status=(0, 1))
        if done.returncode == 1:
            assert "no whole run" in done.stderr, size
            counts.append(0)
            continue
        result = json.loads(done.stdout)
        assert (result["same"], result["damaged"]) == (result["recorded"], False)
        assert f"cut off at byte {size}," in result["early_end"]
        counts.append(result["runs"])
    assert counts == sorted(counts)
    assert set(counts) == {0, 1, 2}
    assert "within run 2" in cuelight("replay", cut).stdout


def test_recording_goes_on_after_a_kill(subtract, start, tmp_path):
    trace, inputs = tmp_path / "trace", {"a": np.ones(2**18, np.float32), "b": np.ones(2**18, np.float32)}
    command = ["run", subtract, *input_arguments(inputs, tmp_path), "--record", trace]
    process = start(Process(CUELIGHT, *command, "--repeat=200"))
    wait_until(lambda: trace.exists() and trace.stat().st_size > 10**7)
    process.kill()
    os.truncate(trace, trace.stat().st_size - 1)  # In case the kill came between two records.
    before = report("replay", trace)
    assert "cut off" in before["early_end"]
    cuelight(*command)
    after = report("replay", trace)
    assert (after["same"], after["early_end"]) == (before["same"] + 1, None)


def change(trace, part):
    """Flips a bit in the first place that holds these bytes."""
    whole = bytearray(trace.read_bytes())
    whole[whole.index(part)] ^= 1
    trace.write_bytes(whole)


def xxh3(data, seed=0):
    function = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed
    function.restype = ctypes.c_uint64
    return function(bytes(data), ctypes.c_size_t(len(data)), ctypes.c_uint64(seed))


def mend_checksums(trace):
    """By the layout in messages/trace.capnp, as if a program that computes other bits had written it."""
    whole, at = bytearray(trace.read_bytes()), 64
    while at < len(whole):
        message, blobs = struct.unpack_from("<QQ", whole, at + 8)
        struct.pack_into("<Q", whole, at + 24, xxh3(whole[at + 64 : at + 64 + message]))
        struct.pack_into("<Q", whole, at + 56, xxh3(whole[at : at + 56], at))
        at += 64 + message + blobs
    trace.write_bytes(whole)


def test_a_changed_output_hash_is_reported(trace):
    def finding():
        result = report("replay", trace, status=3)
        (one,) = result["findings"]
        assert (result["same"], one["run"]) == (2, 0)
        return one

    change(trace, struct.pack("<Q", xxh3((OPERANDS[0] - 1).tobytes(), xxh3(b"float32[3]"))))
    assert finding()["finding"] == "changed"
    mend_checksums(trace)
    assert finding()["finding"] == "different"
    assert "'y'" in finding()["detail"]
    assert "version" not in finding()["detail"]
    change(trace, cuelight("--version").stdout.split()[1].encode())
    mend_checksums(trace)
    assert "recorded by version" in finding()["detail"]


def test_damage_is_told_from_a_cut(trace):
    whole = bytearray(trace.read_bytes())
    whole[whole.index(OPERANDS[0].tobytes()) + 128 + 8] ^= 1  # After the two inputs: the next head's size.
    trace.write_bytes(whole)
    result = report("replay", trace, status=3)
    assert (result["same"], result["damaged"]) == (1, True)


def test_a_changed_input_is_reported_and_the_other_runs_go_on(trace, tmp_path):
    change(trace, OPERANDS[1].tobytes())
    result = report("replay", trace, "-o", tmp_path / "out", status=3)
    (finding,) = result["findings"]
    assert (result["runs"], result["same"], finding["run"], finding["finding"]) == (2, 2, 1, "changed")
    assert "input 'a'" in finding["detail"]
    assert same_bits(read_outputs(tmp_path / "out"), [OPERANDS[2] - 1])
    assert "Run 1, changed" in cuelight("replay", trace, status=3).stdout


def test_a_run_that_met_its_deadline_is_not_compared(tmp_path):
    model = save_chain(tmp_path / "model.onnx", 50, "[512,1024]")
    inputs = input_arguments({"x0": np.zeros((512, 1024), np.float32)}, tmp_path)
    cuelight("run", model, *inputs, "--timeout=1e-6", "--record", tmp_path / "trace", status=1)
    result = report("replay", tmp_path / "trace")
    (finding,) = result["findings"]
    assert (result["runs"], result["same"], finding["finding"]) == (1, 0, "incomparable")
    assert "deadline" in finding["detail"]


def test_observers_are_added_after_the_fact_to_each_model(trace, tmp_path):
    cuelight("run", DEMO / "norm.onnx", "-i", DEMO / "loud.npy", "--record", trace)
    observers = [
        "--profile",
        tmp_path / "p.json",
        "--dump-dir",
        tmp_path / "d",
        "--record",
        tmp_path / "copy",
    ]
    result = report("replay", "--check-overflow", trace, *observers, status=3)
    assert (result["same"], result["overflow"]["node"], result["overflow"]["run"]) == (4, "square", 3)
    assert [dump["tensors"] for dump in result["dumps"]] == [1, 1, 1, 5]
    assert len(list(tmp_path.glob("d/*/index.jsonl"))) == 4
    assert [one["file"] for one in result["profiles"]] == [
        str(tmp_path / name) for name in ("p.json", "p.1.json", "p.2.json", "p.3.json")
    ]
    assert report("replay", tmp_path / "copy")["same"] == 4


def test_no_observer_spoils_a_file_that_is_in_use(trace, subtract, operands):
    before = trace.read_bytes(), subtract.read_bytes()
    for option in ("--record", "--profile"):
        assert "name another file" in failure("replay", trace, option, trace)
        assert "name another file" in failure("run", subtract, *operands, option, subtract)
    assert "name another file" in failure("run", subtract, *operands, "--record", trace, "--profile", trace)
    assert (trace.read_bytes(), subtract.read_bytes()) == before
    assert "not a trace" in failure("replay", subtract)


def test_the_example_prints_the_range_of_each_output(trace):
    shown = subprocess.check_output(
        [CUELIGHT.with_name("trace_ranges"), trace], text=True, timeout=HANG_SECONDS
    )
    assert [line for line in shown.splitlines() if not line.startswith("Model model,")] == [
        line
        for number, a in enumerate(OPERANDS)
        for line in (f"Run {number}: completed", f"  minus (Sub) -> y: {a.min() - 1} to {a.max() - 1}")
    ]
