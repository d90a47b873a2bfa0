"""Times cuelight against the newest ONNX Runtime (ORT) and OpenVINO, and against itself with other options.

Each figure is the median over the rounds of a ratio of speeds. Above 1 means that we are faster.
The exit status is 3 if the outputs differ: from a baseline's by more than 1e-4 of the largest one, or from
our own in any bit.
"""

import argparse
import contextlib
import dataclasses
import json
import math
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from typing import Any

from benchmarks import decoding, traffic
from benchmarks.baselines import OPENVINO, ORT, Result, measure
from benchmarks.cluster import SCENARIOS as CLUSTER_SCENARIOS
from benchmarks.command import cuelight
from benchmarks.comparisons import COMPARISONS
from benchmarks.compiling import graph_size, new_shape
from benchmarks.environments import ROOT, cpu_name, interpreter
from benchmarks.limits import peak_per_second, work_of
from benchmarks.models import HubUnreachableError, resnet50
from benchmarks.operator_table import Timing, operator_lines
from benchmarks.operators import loop_iteration, single_operator
from benchmarks.processes import ClusterError, scratch_keys
from benchmarks.real_files import REPOSITORIES
from benchmarks.results_table import COLUMNS, summary, table_line
from benchmarks.rounds import Settings, figure_lines
from benchmarks.rows import ROWS
from benchmarks.trees import tree_ensemble
from benchmarks.variants import Gain, compare

SCENARIOS = {
    "single-operator": single_operator,
    "loop": loop_iteration,
    "new-shape": new_shape,
    "graph-size": graph_size,
    "trees": tree_ensemble,
    **CLUSTER_SCENARIOS,
}
NAMES = [*ROWS, *traffic.ROWS, *COMPARISONS, *SCENARIOS, "operators", "decoding"]
GROUPS = {"rivals": list(ROWS), "varied": list(traffic.ROWS)}
AGAINST_ORT = {"rounds": 11, "seconds": 0.25}
# A machine's speed wanders over seconds, and these differences are small: so many short rounds.
AGAINST_ITSELF = {"rounds": 40, "seconds": 0.25}
SECONDS_PER_FORM = 0.1  # Of the row 'operators', which has about a thousand.
OF_CLUSTERS = {"rounds": 6, "seconds": 2}  # Each of three workers is lost twice.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__)
    parser.add_argument(
        "--rows",
        type=lambda text: GROUPS.get(text) or text.split(","),
        default=NAMES,
        help=f"default: {', '.join(NAMES)}; 'rivals' is those up to minilm-start, and 'varied' the next four",
    )
    parser.add_argument(
        "--threads",
        type=int,
        help="for each engine (default: all that it may use, and against the baselines 1 too)",
    )
    for key, kind, meaning in (("rounds", int, "timings of each side"), ("seconds", float, "of each timing")):
        defaults = f"{AGAINST_ORT[key]} against ORT, {AGAINST_ITSELF[key]} against itself"
        defaults += f", {OF_CLUSTERS[key]} in most rows of clusters"
        defaults += f", {decoding.DEFAULTS[key]} in decoding"
        parser.add_argument(f"--{key}", type=kind, help=f"{meaning} (default: {defaults})")
    parser.add_argument(
        "--soak-runs", type=int, default=100_000, help="of cluster-soak (default: %(default)s)"
    )
    parser.add_argument(
        "--operators",
        type=lambda text: text.split(","),
        default=[],
        help="the operators or families that the row 'operators' times and lists in full (default: all)",
    )
    parser.add_argument(
        "--decoder",
        default=REPOSITORIES["smollm2"],
        help="the model of the row 'decoding', on the Hugging Face hub (default: %(default)s)",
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


def newest_baselines() -> str:
    python = interpreter("rivals")
    # Where PyPI is out of reach, the installed releases stay. The report names those that ran.
    upgrade = [python, "-m", "pip", "install", "--quiet", "--retries=1", "--upgrade", ORT, OPENVINO]
    subprocess.run(upgrade, stdout=sys.stderr, check=False)
    return python


def json_row(name: str, threads: int, result: Result) -> dict[str, object]:
    error = result.error if math.isfinite(result.error) else None
    speed = {baseline: result.speed(baseline) for baseline in (ORT, OPENVINO) if baseline in result.ms}
    return {"name": name, "threads": threads, **dataclasses.asdict(result), "speed": speed, "error": error}


def gain_line(name: str, gain: Gain, same_bits: bool) -> str:
    low, high = gain.interval
    mark = "" if same_bits else " WRONG"
    return f"| {name} | {gain.name} | {gain.median:.3f}{mark} | {low:.3f} to {high:.3f} |"


def settings_for(arguments: argparse.Namespace, defaults: Mapping[str, float]) -> dict[str, Any]:
    return {"threads": arguments.threads or len(os.sched_getaffinity(0))} | {
        key: getattr(arguments, key) or defaults[key] for key in defaults
    }


def table_head(settings: Mapping[str, object], *columns: str) -> str:
    text = ", ".join(f"{key}: {value}" for key, value in settings.items())
    return f"\n{text}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|"


def against_baselines(arguments: argparse.Namespace, show: Callable[[str], None]) -> list[dict[str, object]]:
    rows = {name: ROWS[name] for name in arguments.rows if name in ROWS}
    if not rows:
        return []
    python, settings = newest_baselines(), settings_for(arguments, AGAINST_ORT)
    work = {name: work_of(row) for name, row in rows.items()}
    entries = []
    for threads in sorted({arguments.threads or 1, settings["threads"]}):
        settings["threads"], peak, results = threads, peak_per_second(threads), {}
        peaks = f"{2 * peak.multiply_adds / 1e9:.0f} GFLOP/s and {peak.bytes / 1e9:.0f} GB/s"
        show(table_head(settings | {"peaks": peaks}, *COLUMNS))
        for name, row in rows.items():
            result = results[name] = measure(row, python, (ORT, OPENVINO), **settings)
            entries.append(json_row(name, threads, result))
            show(table_line(name, result, work[name], peak))
        show(summary(results))
    show("\n" + ", ".join(f"{engine} {version}" for engine, version in result.versions.items()))
    return entries


def under_traffic(arguments: argparse.Namespace, show: Callable[[str], None]) -> list[dict[str, object]]:
    rows = {name: traffic.ROWS[name] for name in arguments.rows if name in traffic.ROWS}
    if not rows:
        return []
    python, settings = newest_baselines(), settings_for(arguments, {"rounds": traffic.ROUNDS})
    show(table_head(settings, *traffic.COLUMNS))
    entries = []
    for name, row in rows.items():
        result = measure(row, python, [ORT], **settings, seconds=0)
        entries.append(json_row(name, settings["threads"], result))
        show(traffic.table_line(name, result))
    return entries


def each_operator(arguments: argparse.Namespace, show: Callable[[str], None]) -> list[dict[str, object]]:
    if "operators" not in arguments.rows:
        return []
    command = [
        sys.executable,
        "-m",
        "benchmarks.time_operators",
        str(arguments.seconds or SECONDS_PER_FORM),
        *arguments.operators,
    ]
    paths = {"PYTHONPATH": f"{ROOT / 'tools'}:{ROOT / 'build/python'}", "OPENBLAS_NUM_THREADS": "1"}
    found = json.loads(subprocess.check_output(command, env=os.environ | paths))
    timings = [Timing(**timing) for timing in found["timings"]]
    show(f"\nSpeed over {ORT} {found['version']}, on 1 thread\n")
    show("\n".join(operator_lines(timings, lists_all=bool(arguments.operators))))
    return [dataclasses.asdict(timing) | {"speed": timing.speed} for timing in timings]


def decoders(arguments: argparse.Namespace, show: Callable[[str], None]) -> list[dict[str, object]]:
    if "decoding" not in arguments.rows:
        return []
    engines, settings = (
        decoding.prepare_engines(arguments.decoder),
        settings_for(arguments, decoding.DEFAULTS),
    )
    entries: list[dict[str, object]] = []
    for threads in sorted({arguments.threads or 1, settings["threads"]}):
        bandwidth, versions, asks = peak_per_second(threads).bytes, {}, {}
        facts = {"threads": threads, "model": arguments.decoder, "bandwidth": f"{bandwidth / 1e9:.1f} GB/s"}
        show(table_head(settings | facts, *decoding.COLUMNS))
        with contextlib.ExitStack() as stack:
            for name, engine in engines.items():
                opened = decoding.open_engine(name, engine.model, threads)
                versions[name], asks[name] = stack.enter_context(opened)
            for context in decoding.CONTEXTS:
                speeds = decoding.measure_engines(asks, context, settings["rounds"], settings["seconds"])
                for name, engine in engines.items():
                    row = decoding.decoding_row(name, context, speeds, engine, bandwidth)
                    entries.append(row | {"threads": threads, "version": versions[name]})
                    show(decoding.decoding_line(row))
    show("\n" + ", ".join(f"{name} {version}" for name, version in versions.items()))
    return entries


def main() -> int:
    arguments = parse_arguments()
    comparisons = {name: COMPARISONS[name] for name in arguments.rows if name in COMPARISONS}
    scenarios = {name: SCENARIOS[name] for name in arguments.rows if name in SCENARIOS}
    subprocess.run([ROOT / "tools/dev", "build", "benchmarks"], stdout=sys.stderr, check=True)
    for comparison in comparisons.values():
        comparison.row.model()  # A download that fails should do so before the long part.
    if "cluster-costs" in scenarios:
        resnet50()

    def show(text: str) -> None:
        if not arguments.json:
            print(text, flush=True)

    version = cuelight("--version").strip()
    show(f"{version} on {cpu_name()}")
    report: dict[str, Any] = {"version": version, "cpu": cpu_name(), "comparisons": [], "trials": []}
    report["rows"] = against_baselines(arguments, show) + under_traffic(arguments, show)
    report["operators"] = each_operator(arguments, show)
    report["decoding"] = decoders(arguments, show)

    shown_settings = None
    for name, comparison in comparisons.items():
        settings = settings_for(arguments, {**AGAINST_ITSELF, **comparison.defaults})
        if settings != shown_settings:
            show(table_head(shown_settings := settings, "row", "speed of", "median", "95% interval"))
        with scratch_keys():
            outcome = compare(comparison, **settings)
        report["comparisons"].append({"name": name, **settings, **dataclasses.asdict(outcome)})
        for gain in outcome.gains:
            show(gain_line(name, gain, outcome.outputs_match))

    settings = settings_for(arguments, OF_CLUSTERS) | {"threads": 1}
    if scenarios:
        show(table_head(settings, "row", "figure", "median", "in single rounds"))
    for name, scenario in scenarios.items():
        with scratch_keys():
            findings = scenario(Settings(settings["rounds"], settings["seconds"], arguments.soak_runs))
        report["trials"].append({"name": name, **settings, **dataclasses.asdict(findings)})
        show("\n".join(figure_lines(name, findings)))

    if arguments.json:
        print(json.dumps(report, indent=2))
    entries = report["rows"] + report["operators"] + report["comparisons"] + report["trials"]
    return 3 if any(entry["outputs_match"] is False for entry in entries) else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (ClusterError, HubUnreachableError, subprocess.CalledProcessError) as error:
        sys.exit(f"tools/bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
