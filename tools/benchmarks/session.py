"""One engine with one model, in a process of its own: session.py ENGINE MODEL THREADS TASK INPUTS OUTPUTS.

It loads the model, does the task once, saves the outputs, and prints a line of JSON. Then it takes a number
of seconds on each line of its input, and answers with a line on how the task went in that time. For a task of
traffic_inputs.py, each line stands for the next RUNS_PER_ROUND shapes instead.
"""

import json
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.generation import carrying_the_cache, generate, states_for
from benchmarks.tensor_files import Inputs
from benchmarks.traffic_inputs import TRAFFIC

Arrays = list[NDArray[Any]]
Task = Callable[[], Arrays]

PROMPT = [[464, 1266, 835, 284, 2193, 257, 3303, 318]]
NEW_TOKENS = 80  # More than cuelight keeps schedules, so that each token has a new shape every time.
RUNS_PER_ROUND = 25


def task_of(run: Callable[[Inputs], Arrays], inputs: Inputs | None) -> Task:
    if inputs is None:
        return lambda: generate(carrying_the_cache(run, PROMPT), PROMPT, NEW_TOKENS)
    return lambda: run(inputs)


def load_cuelight(cuelight: Any, model: str, threads: int, inputs: Inputs | None, bf16: bool) -> Task:
    session = cuelight.InferenceSession(
        model,
        threads=threads,
        precision="bf16" if bf16 else "model",
        states={} if inputs else states_for(PROMPT),
    )

    def generate_anew() -> Arrays:
        for state in session.states.values():
            state.reset()
        return generate(lambda feed: session.run(None, feed)[0], PROMPT, NEW_TOKENS)

    return (lambda: session.run(None, inputs)) if inputs else generate_anew


def load_ort(onnxruntime: Any, model: str, threads: int, inputs: Inputs | None, _bf16: bool) -> Task:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return task_of(lambda feed: session.run(names, feed), inputs)


def load_openvino(openvino: Any, model: str, threads: int, inputs: Inputs | None, bf16: bool) -> Task:
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    # Where the two cores are one core's hardware threads, it would use only one.
    settings["ENABLE_HYPER_THREADING"] = "YES"
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    # A generation feeds its outputs back, so it cannot have them in place.
    sharing = {"share_inputs": True, "share_outputs": inputs is not None}
    return task_of(lambda feed: list(request.infer(feed, **sharing).values()), inputs)


LOADERS = {"cuelight": load_cuelight, "onnxruntime": load_ort, "openvino": load_openvino}


def resident_mb(field: str = "VmRSS") -> float:
    found = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(found[0]) * 1024 / 1e6


def median_ms(task: Task, seconds: float) -> float:
    found: list[float] = []
    end = time.perf_counter() + seconds
    while not found or time.perf_counter() < end:
        start = time.perf_counter()
        task()
        found.append(time.perf_counter() - start)
    return statistics.median(found) * 1e3


def mean_ms(task: Task, given: Inputs, traffic: Callable[[int], Inputs], first: int) -> float:
    """`task` reads `given`."""
    seconds = 0.0
    for run in range(first, first + RUNS_PER_ROUND):
        given.update(traffic(run))
        start = time.perf_counter()
        task()
        seconds += time.perf_counter() - start
    return seconds / RUNS_PER_ROUND * 1e3


def main(engine: str, model: str, threads: str, kind: str, inputs: str, outputs: str) -> None:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Or it would report its use.
    package = __import__(engine)
    given = None if kind == "generate" else dict(np.load(inputs))
    bare_mb, start = resident_mb(), time.perf_counter()
    task = LOADERS[engine](package, model, int(threads), given, kind == "bf16")
    answer = task()
    first_ms = (time.perf_counter() - start) * 1e3
    np.savez(outputs, *answer)
    del answer
    version, peak_mb = package.__version__.split("-")[0], resident_mb("VmHWM") - bare_mb
    print(
        json.dumps({"version": version, "ms": first_ms, "peak_mb": peak_mb, "mb": resident_mb() - bare_mb}),
        flush=True,
    )
    for index, line in enumerate(sys.stdin):
        if given and kind in TRAFFIC:
            ms = mean_ms(task, given, TRAFFIC[kind], 1 + index * RUNS_PER_ROUND)
        else:
            ms = median_ms(task, float(line)) / (1 if given else NEW_TOKENS)
        print(json.dumps({"ms": ms, "mb": resident_mb() - bare_mb}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
