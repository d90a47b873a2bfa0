"""What a cached single operator costs a C++ caller, and what a loop's iteration costs."""

import json
import subprocess

from benchmarks import models
from benchmarks.command import bench
from benchmarks.environments import CUELIGHT
from benchmarks.rounds import Findings, Settings


def single_operator(settings: Settings) -> Findings:
    command = [str(CUELIGHT.with_name("time_operator")), str(settings.seconds)]
    rounds = [json.loads(subprocess.check_output(command)) for _ in range(settings.rounds)]
    figures = {
        "run_operator of a cached Add of 16 floats, µs": [timing["run_us"] for timing in rounds],
        "its lookup alone, µs": [timing["lookup_us"] for timing in rounds],
    }
    return Findings(figures, all(timing["is_right"] for timing in rounds))


def loop_iteration(settings: Settings) -> Findings:
    trips = 1000
    text = f"""loop (float[16] x) => (float[16] y) <int64 trips = {{{trips}}}> {{
      y = Loop(trips, "", x) <body = once (int64 i, bool on, float[16] a) => (bool on, float[16] b) {{
        b = Neg(a) }}> }}"""
    model = models.from_text("loop.onnx", text)
    options = ("--threads=1", f"--seconds={settings.seconds}")
    runs_ms = [bench(model, *options)["median_ms"] for _ in range(settings.rounds)]
    return Findings({"an iteration of a Loop of one node, µs": [ms * 1e3 / trips for ms in runs_ms]})
