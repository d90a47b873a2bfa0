"""Runs an application's script on both engines, in a new process each time."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from applications.measuring import REPORT_VARIABLE, Report
from benchmarks.baselines import ORT, OURS
from benchmarks.environments import ROOT
from benchmarks.rounds import take_turns

FLOAT64 = "float64"
LAUNCHERS: dict[str, list[str]] = {ORT: [], OURS: ["-m", "cuelight"], FLOAT64: ["-m", "applications.float64"]}
LIMIT_SECONDS = 600  # Only so that a hang ends.


class ApplicationError(Exception):
    """A script failed, or ran on the wrong engine."""


def _run(python: str, engine: str, command: Sequence[str | Path]) -> Report:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "report"
        environment = os.environ | {
            REPORT_VARIABLE: str(path),
            "PYTHONPATH": f"{ROOT / 'tools'}:{ROOT / 'build/python'}",
            # The network stays out of the times.
            "HF_HUB_OFFLINE": "1",
            "ORT_DISABLE_TELEMETRY": "1",
        }
        ended = subprocess.run(
            [python, *LAUNCHERS[engine], *command],
            env=environment,
            capture_output=True,
            text=True,
            timeout=LIMIT_SECONDS,
        )
        if ended.returncode != 0 or not path.exists():
            sys.stderr.write(ended.stdout + ended.stderr)
            raise ApplicationError(f"on {engine}, it failed with status {ended.returncode}")
        report: Report = pickle.loads(path.read_bytes())
    return report


def run_once(python: str, engine: str, command: Sequence[str | Path]) -> Report:
    report = _run(python, engine, command)
    if report.engines != {engine}:
        raise ApplicationError(
            f"its sessions should all be {engine}'s, but came from {sorted(report.engines)}"
        )
    return report


def exact_results(python: str, command: Sequence[str | Path]) -> list[object]:
    report = _run(python, FLOAT64, command)
    if report.engines:
        raise ApplicationError(f"in float64, it still had sessions from {sorted(report.engines)}")
    return report.results


def run_rounds(python: str, command: Sequence[str | Path], rounds: int) -> dict[str, list[Report]]:
    """By engine."""
    reports: dict[str, list[Report]] = {ORT: [], OURS: []}
    for engine in take_turns(list(reports), rounds):
        reports[engine].append(run_once(python, engine, command))
    return reports
