"""Loads see deadlines and Ctrl-C."""

import signal
import time

import numpy as np
import pytest

from benchmarks.environments import CUELIGHT
from benchmarks.processes import Process, wait_until
from builders import floats, save_model, save_tensor
from programs import failure


@pytest.fixture
def slow_model(tmp_path):
    """It takes minutes to fold."""
    nodes = " ".join(f"t{at + 1} = Sin(t{at})" for at in range(20000))
    graph = f"(float[1] x) => (y) {{ t0 = Expand(w, s) {nodes} r = ReduceMax(t20000)  y = Add(x, r) }}"
    return save_model(tmp_path / "slow.onnx", graph, {"w": floats(0.5), "s": np.array([30_000_000])})


def test_the_timeout_ends_a_load(slow_model, tmp_path):
    x = save_tensor(tmp_path / "x.npy", floats(1))
    for command in (["run", slow_model, "-i", x], ["compile", slow_model, "-o", tmp_path / "slow.plan"]):
        began = time.monotonic()
        assert "slow.onnx: the load passed its deadline of 1.5 s" in failure(*command, "--timeout=1.5")
        assert time.monotonic() - began < 20
    assert not (tmp_path / "slow.plan").exists()


def test_ctrl_c_ends_a_compile_and_leaves_no_file(slow_model, tmp_path, start):
    compiler = start(Process(CUELIGHT, "compile", slow_model, "-o", tmp_path / "slow.plan"))
    wait_until(lambda: compiler.cpu_seconds() > 0.5)
    compiler.signal(signal.SIGINT)
    assert compiler.wait() == -signal.SIGINT
    assert list(tmp_path.iterdir()) == [slow_model]
