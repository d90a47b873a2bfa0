import re
import subprocess

import numpy as np

from benchmarks.accuracy import TOLERANCE, relative_error
from benchmarks.environments import ROOT
from programs import HANG_SECONDS, run, run_ort

DEMO = ROOT / "tools/demo"


def test_the_model_matches_ort():
    inputs = {"pixels": np.load(DEMO / "digits.npy")}
    model = DEMO / "digits.onnx"
    assert relative_error(run(model, inputs), run_ort(model, inputs)) <= TOLERANCE


def test_the_scenes_play_and_the_answers_are_the_labels(tmp_path):
    shown = subprocess.check_output([DEMO / "play"], cwd=tmp_path, text=True, timeout=HANG_SECONDS)
    labels = np.load(DEMO / "labels.npy")
    assert re.findall(r"(\d) \(\d+%\), label (\d)", shown) == [(str(label), str(label)) for label in labels]
    assert shown.count("\n== ") == len(list(DEMO.glob("scenes/*.sh")))
    assert "argmax of each row: 7\n" in shown
    assert "in memory" in shown
    assert "Cuts: deadlock" in shown
    assert "node 'square' (Mul) made inf" in shown
    assert "Part 2 on 127.0.0.1:" in shown
    assert "3 with the recorded bits" in shown
