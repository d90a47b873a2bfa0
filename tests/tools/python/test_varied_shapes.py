"""A stream of new shapes costs no lasting memory."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.accuracy import TOLERANCE, relative_error
from benchmarks.environments import ROOT
from benchmarks.traffic import ROWS
from benchmarks.traffic_inputs import TRAFFIC
from builders import save_chain, save_model
from cuelight import InferenceSession
from programs import HANG_SECONDS, ort_session


def in_new_process(script, *arguments, **environment):
    environment = os.environ | {"PYTHONPATH": f"{ROOT / 'tools'}:{ROOT / 'build/python'}"} | environment
    command = [sys.executable, "-c", f"import sys, cuelight, numpy as np\n{script}", *map(str, arguments)]
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=HANG_SECONDS, check=True
    )


def test_convolutions_keep_nothing_for_a_length(tmp_path):
    random = np.random.default_rng(0)
    nodes = ["t0 = ConvTranspose<strides=[2], pads=[1,1]>(x, up)"]
    weights = {"up": random.standard_normal((32, 32, 4), np.float32) / 8}
    for at in range(12):
        nodes.append(
            f"t{at + 1} = Conv<dilations=[{at + 1}], pads=[{3 * at + 3},{3 * at + 3}]>(t{at}, w{at})"
        )
        weights[f"w{at}"] = random.standard_normal((32, 32, 7), np.float32) / 15
    graph = f"(float[1,32,n] x) => (float[1,32,?] t12) {{ {' '.join(nodes)} }}"
    script = """
from benchmarks.session import resident_mb
session, found = cuelight.InferenceSession(sys.argv[1]), []
for length in range(700, 100, -1):
    session.run(None, {"x": np.ones((1, 32, length), np.float32)})
    found.append([resident_mb(), session.memory_use().bytes])
print([found[100], found[-1]])"""
    early, late = json.loads(in_new_process(script, save_model(tmp_path / "m.onnx", graph, weights)).stdout)
    assert late[0] - early[0] < 4
    assert late[1] <= early[1]


@pytest.mark.parametrize(
    ("nodes", "cap", "is_kept"), [(10, 0, True), (2000, 0, False), (200, 32 << 20, False)]
)
def test_the_schedule_cache_is_bounded_in_bytes(nodes, cap, is_kept, tmp_path):
    script = """
cuelight.set_default_logger_severity(1)
session = cuelight.InferenceSession(sys.argv[1], memory_cap=int(sys.argv[2]))
for rows in [*range(1, 21), 20, 19, 1]:
    session.run(None, {"x0": np.ones((rows, 8), np.float32)})"""
    log = in_new_process(script, save_chain(tmp_path / "m.onnx", nodes, "[n,8]"), cap).stderr
    assert log.count("new schedule") == (20 if is_kept else 21)


@pytest.mark.parametrize("name", ["varied-ocr", "varied-images"])
def test_published_models_match_ort_at_each_shape(name):
    ours, theirs = InferenceSession(ROWS[name].model()), ort_session(ROWS[name].model())
    for inputs in map(TRAFFIC[name], range(4)):
        assert relative_error(ours.run(None, inputs), theirs.run(None, inputs)) <= TOLERANCE


def test_piper_matches_ort_on_short_sentences():
    model = ROWS["varied-speech"].model()
    ours, theirs = InferenceSession(model), ort_session(model)
    for inputs in map(TRAFFIC["varied-speech"], (8, 16, 24)):
        assert relative_error(ours.run(None, inputs), theirs.run(None, inputs)) <= TOLERANCE


def test_openmps_settings_pin_no_thread(chain):
    script = """
import os
session = cuelight.InferenceSession(sys.argv[1])
print(sorted({len(os.sched_getaffinity(int(task))) for task in os.listdir("/proc/self/task")}))"""
    assert json.loads(in_new_process(script, chain, OMP_PROC_BIND="true").stdout) == [
        len(os.sched_getaffinity(0))
    ]
