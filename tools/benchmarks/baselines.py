"""One row's measurement against other engines. Each has its own process, and they take turns."""

import contextlib
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.accuracy import TOLERANCE, relative_error
from benchmarks.command import cuelight
from benchmarks.environments import ROOT
from benchmarks.rounds import take_turns
from benchmarks.rows import Row

OURS, ORT, OPENVINO = "cuelight", "onnxruntime", "openvino"
SETTLING_SECONDS = 0.05  # For the threads of the engine before to stop spinning.


@dataclass(frozen=True)
class Result:
    versions: dict[str, str]
    ms: dict[str, list[float]]  # By engine, in each round.
    mb: dict[str, float]  # What its resident memory grew by, from before the load to the last round.
    error: float
    outputs_match: bool | None
    growth_mb: dict[str, list[float]] = field(default_factory=dict)  # Since its first run, after each round.

    def ratios(self, baseline: str) -> list[float]:
        return [theirs / ours for ours, theirs in zip(self.ms[OURS], self.ms[baseline], strict=True)]

    def speed(self, baseline: str) -> float:
        return statistics.median(self.ratios(baseline))

    def middle_half(self, baseline: str) -> str:
        ratios = sorted(self.ratios(baseline))
        quarter = len(ratios) // 4
        return f"{ratios[quarter]:.2f} to {ratios[-1 - quarter]:.2f}"

    def error_text(self) -> str:
        return f"{self.error:.0e}" + {True: "", False: " WRONG", None: ", not judged"}[self.outputs_match]


class Session:
    """The other end of session.py."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self._process = process
        self.start = self._read()

    def _read(self) -> dict[str, float]:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            raise subprocess.CalledProcessError(self._process.wait(), self._process.args)
        found: dict[str, float] = json.loads(line)
        return found

    def time(self, seconds: float) -> dict[str, float]:
        time.sleep(SETTLING_SECONDS)
        print(seconds, file=self._process.stdin, flush=True)
        return self._read()


@contextlib.contextmanager
def open_session(
    python: str, engine: str, model: Path, threads: int, task: str, folder: Path
) -> Iterator[Session]:
    """It reads inputs.npz in `folder`, and leaves ENGINE.npz there."""
    environment = os.environ | {
        "PYTHONPATH": f"{ROOT / 'tools'}:{ROOT / 'build/python'}",
        "OPENBLAS_NUM_THREADS": "1",
    }
    arguments = (engine, model, threads, task, folder / "inputs.npz", folder / f"{engine}.npz")
    command = [python, "-m", "benchmarks.session", *map(str, arguments)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as process:
        yield Session(process)


def measure(
    row: Row, python: str, baselines: Sequence[str], *, threads: int, rounds: int, seconds: float
) -> Result:
    """`python` has the baselines installed. Our outputs must match those of each."""
    engines = [OURS, *baselines]
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        np.savez(folder / "inputs.npz", allow_pickle=False, **row.inputs())
        models = dict.fromkeys(engines, row.model())
        if row.task == "start":
            models[OURS] = folder / "model.plan"
            cuelight("compile", row.model(), "-o", models[OURS], f"--threads={threads}")

        def opened(engine: str) -> contextlib.AbstractContextManager[Session]:
            return open_session(python, engine, models[engine], threads, row.task, folder)

        def start_anew(engine: str) -> dict[str, float]:
            with opened(engine) as session:
                return session.start

        sessions = {engine: stack.enter_context(opened(engine)) for engine in engines}
        ours, *theirs = (list(np.load(folder / f"{engine}.npz").values()) for engine in engines)
        timings: dict[str, list[dict[str, float]]] = {engine: [] for engine in engines}
        for engine in take_turns(engines, rounds):
            timings[engine].append(
                start_anew(engine) if row.task == "start" else sessions[engine].time(seconds)
            )

    errors = {
        engine: relative_error(ours, outputs) for engine, outputs in zip(baselines, theirs, strict=True)
    }
    error = errors[ORT] if row.is_judged_by_ort_alone else max(errors.values())
    return Result(
        {engine: str(sessions[engine].start["version"]) for engine in engines},
        {engine: [timing["ms"] for timing in timings[engine]] for engine in engines},
        {engine: timings[engine][-1]["mb"] for engine in engines if row.task != "start"},
        error,
        None if row.amplifies_rounding else error <= TOLERANCE,
        {
            engine: [timing["mb"] - sessions[engine].start["mb"] for timing in timings[engine]]
            for engine in engines
        },
    )
