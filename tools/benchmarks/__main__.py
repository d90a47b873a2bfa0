"""Times cuelight against the newest ONNX Runtime (ORT), and against itself with other options.

Each figure is the median over the rounds of a ratio of speeds. Against ORT, above 1 means that we are faster.
The exit status is 3 if the outputs differ: from ORT's by more than 1e-4 of the largest one, or from our own
in any bit.
"""

import argparse
import dataclasses
import json
import math
import os
import platform
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks.cluster import TRIALS as CLUSTER_TRIALS
from benchmarks.cluster import Settings, figure_lines
from benchmarks.comparisons import COMPARISONS
from benchmarks.contest import Engine, Result, measure
from benchmarks.environments import CUELIGHT, ROOT, interpreter
from benchmarks.models import HubUnreachableError, resnet50
from benchmarks.operators import single_operator
from benchmarks.processes import ClusterError, scratch_keys
from benchmarks.rows import ROWS
from benchmarks.variants import Gain, compare

TRIALS = {"single-operator": single_operator, **CLUSTER_TRIALS}
NAMES = [*ROWS, *COMPARISONS, *TRIALS]
AGAINST_ORT = {"rounds": 7, "seconds": 2}
# A machine's speed wanders over seconds, and these differences are small: so many short rounds.
AGAINST_ITSELF = {"rounds": 40, "seconds": 0.25}
OF_CLUSTERS = {"rounds": 6, "seconds": 2}  # Each of three workers is lost twice.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__)
    parser.add_argument(
        "--rows", type=lambda text: text.split(","), default=NAMES, help=f"default: {', '.join(NAMES)}"
    )
    parser.add_argument(
        "--threads",
        type=int,
        default=len(os.sched_getaffinity(0)),
        help="for each engine (default: %(default)s)",
    )
    for key, kind, meaning in (("rounds", int, "timings of each side"), ("seconds", float, "of each timing")):
        defaults = f"{AGAINST_ORT[key]} against ORT, {AGAINST_ITSELF[key]} against itself"
        defaults += f", {OF_CLUSTERS[key]} in most rows of clusters"
        parser.add_argument(f"--{key}", type=kind, help=f"{meaning} (default: {defaults})")
    parser.add_argument(
        "--soak-runs", type=int, default=100_000, help="of cluster-soak (default: %(default)s)"
    )
    parser.add_argument("--json", action="store_true", help="print only JSON on standard output")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.rows if name not in NAMES]:
        parser.error(f"there is no row '{unknown[0]}'; the rows are {', '.join(NAMES)}")
    numbers = (arguments.threads, arguments.rounds, arguments.seconds)
    if not all(value is None or value > 0 for value in numbers):
        parser.error("--threads, --rounds and --seconds must be above 0")
    if arguments.soak_runs < 10:
        parser.error("--soak-runs must be at least 10")
    return arguments


def newest_ort() -> Engine:
    python = interpreter("ort")
    # Where PyPI is out of reach, the installed release stays. The report names the one that ran.
    upgrade = [python, "-m", "pip", "install", "--quiet", "--retries=1", "--upgrade", "onnxruntime"]
    subprocess.run(upgrade, stdout=sys.stderr, check=False)
    return Engine((python, "-I", Path(__file__).with_name("ort_command.py")))


def cpu_name() -> str:
    match = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return match[1] if match else platform.machine()


def table_line(name: str, result: Result) -> str:
    return (
        f"| {name} | {result.cuelight_ms:.4g} | {result.ort_ms:.4g} | {result.speed:.2f}"
        f" | {min(result.ratios):.2f} to {max(result.ratios):.2f}"
        f" | {result.error:.1e}{'' if result.outputs_match else ' WRONG'} |"
    )


def json_row(name: str, result: Result) -> dict[str, object]:
    error = result.error if math.isfinite(result.error) else None
    return {"name": name, **dataclasses.asdict(result), "error": error, "outputs_match": result.outputs_match}


def gain_line(name: str, gain: Gain, same_bits: bool) -> str:
    low, high = gain.interval
    mark = "" if same_bits else " WRONG"
    return f"| {name} | {gain.name} | {gain.median:.3f}{mark} | {low:.3f} to {high:.3f} |"


def settings_for(arguments: argparse.Namespace, defaults: Mapping[str, float]) -> dict[str, Any]:
    return {"threads": arguments.threads} | {
        key: getattr(arguments, key) or defaults[key] for key in defaults
    }


def table_head(settings: Mapping[str, object], *columns: str) -> str:
    text = ", ".join(f"{key}: {value}" for key, value in settings.items())
    return f"\n{text}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|"


def main() -> int:
    arguments = parse_arguments()
    rows = {name: ROWS[name] for name in arguments.rows if name in ROWS}
    comparisons = {name: COMPARISONS[name] for name in arguments.rows if name in COMPARISONS}
    trials = {name: TRIALS[name] for name in arguments.rows if name in TRIALS}
    subprocess.run([ROOT / "tools/dev", "build"], stdout=sys.stderr, check=True)
    ours = Engine((CUELIGHT,))
    engines = [ours, newest_ort()] if rows else [ours]
    for row in (*rows.values(), *(comparison.row for comparison in comparisons.values())):
        row.model()  # A download that fails should do so before the long part.
    if "cluster-costs" in trials:
        resnet50()

    def show(text: str) -> None:
        if not arguments.json:
            print(text, flush=True)

    versions = [engine.call("--version").strip() for engine in engines]
    show(f"{' against '.join(versions)} on {cpu_name()}")
    settings = settings_for(arguments, AGAINST_ORT)
    report = {
        "versions": versions,
        "cpu": cpu_name(),
        **settings,
        "rows": [],
        "comparisons": [],
        "trials": [],
    }
    if rows:
        show(table_head(settings, "row", "cuelight, ms", "ORT, ms", "speed", "in single rounds", "error"))
    for name, row in rows.items():
        result = measure(row, *engines, **settings)
        report["rows"].append(json_row(name, result))
        show(table_line(name, result))

    shown_settings = None
    for name, comparison in comparisons.items():
        settings = settings_for(arguments, {**AGAINST_ITSELF, **comparison.defaults})
        if settings != shown_settings:
            show(table_head(shown_settings := settings, "row", "speed of", "median", "95% interval"))
        with scratch_keys():
            outcome = compare(comparison, ours, **settings)
        report["comparisons"].append({"name": name, **settings, **dataclasses.asdict(outcome)})
        for gain in outcome.gains:
            show(gain_line(name, gain, outcome.outputs_match))

    settings = settings_for(arguments, OF_CLUSTERS) | {"threads": 1}
    if trials:
        show(table_head(settings, "row", "figure", "median", "in single rounds"))
    for name, trial in trials.items():
        with scratch_keys():
            findings = trial(Settings(settings["rounds"], settings["seconds"], arguments.soak_runs))
        report["trials"].append({"name": name, **settings, **dataclasses.asdict(findings)})
        show("\n".join(figure_lines(name, findings)))

    if arguments.json:
        print(json.dumps(report, indent=2))
    entries = report["rows"] + report["comparisons"] + report["trials"]
    return 3 if any(entry["outputs_match"] is False for entry in entries) else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (ClusterError, HubUnreachableError, subprocess.CalledProcessError) as error:
        sys.exit(f"tools/bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
