"""One comparison's measurement: each variant in each round, each time in new processes."""

import json
import math
import statistics
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks.accuracy import same_bits
from benchmarks.command import cuelight
from benchmarks.comparisons import Comparison, Variant
from benchmarks.rounds import take_turns
from benchmarks.tensor_files import input_arguments, read_outputs


@dataclass(frozen=True)
class Timing:
    median_ms: float  # The mean of the processes' medians.
    runs_per_s: float  # Of all processes together.


@dataclass(frozen=True)
class Gain:
    name: str
    median: float
    interval: tuple[float, float]
    ratios: list[float]  # In each round.


@dataclass(frozen=True)
class Outcome:
    gains: list[Gain]
    timings: dict[str, list[Timing]]  # Of each variant, in each round.
    outputs_match: bool


def median_interval(values: Sequence[float]) -> tuple[float, float]:
    """Holds the true median with 95% confidence, by the sign test. Of under 6 values, it is less sure."""
    count, dropped = len(values), 0
    while 40 * sum(math.comb(count, below) for below in range(dropped + 2)) <= 2**count:
        dropped += 1
    ordered = sorted(values)
    return ordered[dropped], ordered[-1 - dropped]


def _call(variant: Variant, *arguments: str | Path) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        return cuelight(*arguments, *(word.format(scratch=scratch) for word in variant.option.split()))


def _time(variant: Variant, arguments: list[str]) -> Timing:
    with ThreadPoolExecutor(variant.processes) as pool:
        calls = [
            pool.submit(_call, variant, "bench", *arguments, f"--in-flight={variant.in_flight}", "--json")
            for _ in range(variant.processes)
        ]
    reports = [json.loads(call.result()) for call in calls]
    return Timing(
        statistics.mean(report["median_ms"] for report in reports),
        sum(report["runs_per_s"] for report in reports),
    )


def compare(comparison: Comparison, *, threads: int, rounds: int, seconds: float) -> Outcome:
    variants = comparison.variants
    timings: dict[str, list[Timing]] = {name: [] for name in variants}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        common = [str(comparison.row.model()), *input_arguments(comparison.row.inputs(), folder)]
        arguments = {
            name: [*common, f"--threads={variant.threads or threads}"] for name, variant in variants.items()
        }
        for name in variants:
            _call(variants[name], "run", *arguments[name], "-o", folder / name)
        first, *others = (read_outputs(folder / name) for name in variants)
        for name in take_turns(list(variants), rounds):
            timings[name].append(_time(variants[name], [*arguments[name], f"--seconds={seconds}"]))

    def speed(timing: Timing) -> float:
        return timing.runs_per_s if comparison.by_throughput else 1 / timing.median_ms

    speeds = [{name: speed(timings[name][index]) for name in variants} for index in range(rounds)]
    gains = []
    for name, ratio_in in comparison.gains.items():
        ratios = [ratio_in(one_round) for one_round in speeds]
        gains.append(Gain(name, statistics.median(ratios), median_interval(ratios), ratios))
    return Outcome(gains, timings, all(same_bits(first, other) for other in others))
