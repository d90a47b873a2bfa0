"""What a cached single operator costs a C++ caller."""

import json
import subprocess

from benchmarks.cluster import Findings, Settings
from benchmarks.environments import CUELIGHT


def single_operator(settings: Settings) -> Findings:
    command = [str(CUELIGHT.with_name("time_operator")), str(settings.seconds)]
    rounds = [json.loads(subprocess.check_output(command)) for _ in range(settings.rounds)]
    figures = {
        "run_operator of a cached Add of 16 floats, µs": [timing["run_us"] for timing in rounds],
        "its lookup alone, µs": [timing["lookup_us"] for timing in rounds],
    }
    return Findings(figures, all(timing["is_right"] for timing in rounds))
