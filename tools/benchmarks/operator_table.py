"""The tables of `tools/bench --rows operators`."""

import dataclasses
import statistics
from collections.abc import Iterator, Sequence

TARGET = 0.5


@dataclasses.dataclass(frozen=True)
class Timing:
    family: str
    op: str
    form: str
    our_us: float
    ort_us: float
    outputs_match: bool

    @property
    def speed(self) -> float:
        return self.ort_us / self.our_us


def summary_line(name: str, timings: Sequence[Timing]) -> str:
    worst = min(timings, key=lambda timing: timing.speed)
    median = statistics.median(timing.speed for timing in timings)
    slow = sum(timing.speed < TARGET for timing in timings)
    operators = len({timing.op for timing in timings})
    return (
        f"| {name} | {operators} | {len(timings)} | {median:.2f} | {worst.speed:.2f}, {worst.op} | {slow} |"
    )


def operator_lines(timings: Sequence[Timing], lists_all: bool) -> Iterator[str]:
    yield f"| family | operators | forms | median | worst | under {TARGET} |\n{'|---' * 6}|"
    for family in dict.fromkeys(timing.family for timing in timings):
        yield summary_line(family, [timing for timing in timings if timing.family == family])
    yield summary_line("all", timings)
    listed = [timing for timing in timings if lists_all or timing.speed < TARGET or not timing.outputs_match]
    if listed:
        yield f"\n| form | µs | ORT's µs | over ORT |\n{'|---' * 4}|"
    for timing in sorted(listed, key=lambda timing: timing.speed):
        mark = "" if timing.outputs_match else " WRONG"
        yield f"| `{timing.form}` | {timing.our_us:.0f} | {timing.ort_us:.0f} | {timing.speed:.2f}{mark} |"
