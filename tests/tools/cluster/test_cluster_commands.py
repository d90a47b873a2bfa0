"""The options of clusters, `worker` as a process, and the life of local workers."""

import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from benchmarks.environments import CUELIGHT
from benchmarks.processes import WAIT_LIMIT_SECONDS, Process, Worker, wait_until
from clusters import on, save_heavy
from programs import cuelight, failure, report


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("run m --placement=split", "needs --workers or --local-workers"),
        ("run m --local-workers=2 --placement=both", "not split, replicate or shard"),
        ("run m --local-workers=0", "above 0"),
        ("run m --local-workers=257", "at most 256"),
        ("run m --workers=127.0.0.1", "not HOST:PORT"),
        ("run m --workers=127.0.0.1:65536", "not HOST:PORT"),
        ("run m --workers=,", "not HOST:PORT"),
        ("run m --workers=127.0.0.1:0 --memory-cap=1G", "has its own"),
        ("run m --memory-cap=0", "cap of 0"),
        *[(f"run m --memory-cap={size}", "not a size") for size in ("1.5", "-1M", "1X", "G", "nan", "9e9T")],
        ("worker", "--listen is required"),
        ("worker --listen=7000", "not HOST:PORT"),
        ("worker --listen=127.0.0.1:0 --cache=lots", "not a size"),
        ("watch", "required"),
        ("watch nowhere", "not HOST:PORT"),
        ("watch 127.0.0.1:0 --seconds=1", "needs an observing option"),
        ("keygen", "required"),
    ],
)
def test_wrong_usage(words, cause):
    assert cause in failure(*words.split(), status=2)


@pytest.mark.parametrize(
    ("size", "count"),
    [("123456", 123456), ("512M", 512 << 20), ("2GiB", 2 << 30), ("1.5g", 3 << 29), ("3 MB", 3_000_000)],
)
def test_sizes(start, size, count):
    assert start(Worker(f"--memory-cap={size}")).status()["memory_cap"] == count


def test_a_plan_that_is_compiled_for_workers_has_schedules_for_their_cores(start, tmp_path):
    model = save_heavy(tmp_path / "m.onnx", 2, 256)
    pair = [start(Worker(threads=threads)) for threads in (3, 5)]
    for name, options in (("pair", [on(*pair)]), ("three", [on(pair[0])]), ("here", ["--threads=3"])):
        cuelight("compile", model, "-o", tmp_path / name, *options)
    assert (tmp_path / "three").read_bytes() == (tmp_path / "here").read_bytes()
    assert (tmp_path / "pair").stat().st_size > (tmp_path / "three").stat().st_size


def test_a_port_that_is_taken_is_an_error(worker):
    assert worker.address in failure("worker", f"--listen={worker.address}")


@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGINT])
def test_an_idle_worker_ends_well_on_a_signal(worker, end):
    worker.signal(end)
    assert (worker.rest(), worker.wait(), worker.errors) == ("", 0, "")


@pytest.mark.parametrize("redirections", ["", "<&- >&- 2>&-"], ids=["no reader", "closed"])
def test_a_worker_needs_no_standard_output(redirections):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    reader, writer = os.pipe()
    os.close(reader)
    script = f'exec "$0" worker --listen={address} --log-level=debug {redirections}'
    with subprocess.Popen(["sh", "-c", script, CUELIGHT], stdout=writer, stderr=writer) as process:
        try:
            os.close(writer)
            wait_until(lambda: process.poll() is not None or cuelight("watch", address, status=(0, 1)).stdout)
            process.terminate()
            assert process.wait(WAIT_LIMIT_SECONDS) == 0
        finally:
            process.kill()


def children_of(process):
    def parent(folder):
        try:
            return int((folder / "stat").read_text().rsplit(")", 1)[1].split()[1])
        except OSError:
            return None

    return [
        int(folder.name) for folder in Path("/proc").glob("[0-9]*") if parent(folder) == process.child.pid
    ]


def is_running(pid):
    """An orphan may stay a zombie, where the first process does not reap."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0] != "Z"
    except OSError:
        return False


def start_with_local_workers(start, model, folder, *options):
    """A bench that has begun its runs, and its two workers."""
    words = ["bench", model, "--local-workers=2", "--record", folder / "trace", *options]
    parent = start(Process(CUELIGHT, *words))
    wait_until(lambda: (folder / "trace").exists() or parent.child.poll() is not None)
    children = children_of(parent)
    assert len(children) == 2, parent.errors
    return parent, children


@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGINT])
def test_local_workers_never_outlive_their_parent(layers, start, tmp_path, end):
    options = ["--seconds=600", "--threads=3", "--memory-cap=64M"]
    parent, children = start_with_local_workers(start, layers, tmp_path, *options)
    for child in children:
        assert os.getpgid(child) == child
        words = Path(f"/proc/{child}/cmdline").read_text().split("\0")
        assert {"--threads=3", f"--memory-cap={64 << 20}"} <= set(words)
    parent.signal(end)
    assert parent.wait() == -end
    wait_until(lambda: not any(map(is_running, children)))


def test_a_stopped_local_worker_ends_with_its_parents_work(layers, start, tmp_path):
    parent, children = start_with_local_workers(start, layers, tmp_path, "--seconds=0.5")
    os.kill(children[0], signal.SIGSTOP)
    assert parent.wait() == 0, parent.errors
    assert not any(Path(f"/proc/{child}").exists() for child in children)


def test_a_local_worker_that_cannot_start_says_why(layers):
    assert "quantum" in failure("bench", layers, "--local-workers=2", "--device=quantum")


def test_local_workers_join_others(layers, worker):
    parts = report("inspect", layers, f"--workers={worker.address}", "--local-workers=2")["parts"]
    used = {part["worker"] for part in parts}
    assert len(used) == 3
    assert worker.address in used
