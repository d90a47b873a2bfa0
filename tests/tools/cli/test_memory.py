"""What a running process holds, read from /proc."""

import re
import subprocess
import time
from pathlib import Path

import pytest

from benchmarks import models
from benchmarks.environments import CUELIGHT
from benchmarks.tensor_files import input_arguments
from programs import report

MB = 10**6
INPUTS = {"minilm": models.minilm_inputs(batch=1, length=128), "resnet50": models.resnet50_inputs(batch=1)}


def anonymous_and_peak_bytes(arguments):
    command = [CUELIGHT, "run", *arguments, "--repeat=1000000000", "--log-level=info"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "new schedule" in process.stderr.readline()
            time.sleep(1)  # Several runs, which touch the arena and the scratch memory.
            status = Path(f"/proc/{process.pid}/status").read_text()
        finally:
            process.kill()
    return [1024 * int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) for field in ("RssAnon", "VmHWM")]


@pytest.mark.parametrize("name", INPUTS)
def test_weights_are_in_memory_once(name, request, tmp_path):
    arguments = [request.getfixturevalue(name), *input_arguments(INPUTS[name], tmp_path), "--threads=2"]
    sizes = report("inspect", *arguments)
    weights, arena = sizes["weight_bytes"], sizes["work_bytes"]
    anonymous, peak = anonymous_and_peak_bytes(arguments)
    print(f"weights {weights / MB:.0f}, arena {arena / MB:.1f}", end=", ")
    print(f"anonymous {anonymous / MB:.0f}, peak {peak / MB:.0f} MB")
    assert anonymous < 1.25 * weights + arena + 50 * MB
    assert peak < 2.5 * weights
