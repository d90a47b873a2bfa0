"""The applications' figures, as a table in Markdown."""

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence

from applications.measuring import Report
from benchmarks.baselines import ORT, OURS

COLUMNS = ("application", "results", "load, ms", "work, ms", "speed over ORT", "range", "peak MB")


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def heading() -> str:
    return f"{_line(COLUMNS)}\n|{'---|' * len(COLUMNS)}"


def failure_line(name: str) -> str:
    return _line([name, "FAILED", *[""] * (len(COLUMNS) - 2)])


def table_line(name: str, verdict: str, reports: Mapping[str, Sequence[Report]]) -> str:
    def both(figure: Callable[[Report], float]) -> str:
        return " / ".join(f"{statistics.median(map(figure, reports[engine])):.0f}" for engine in (OURS, ORT))

    pairs = zip(reports[OURS], reports[ORT], strict=True)
    speeds = [theirs.work_seconds / ours.work_seconds for ours, theirs in pairs]
    cells = (
        name,
        verdict,
        both(lambda report: 1e3 * report.load_seconds),
        both(lambda report: 1e3 * report.work_seconds),
        f"{statistics.median(speeds):.2f}",
        f"{min(speeds):.2f} to {max(speeds):.2f}",
        both(lambda report: report.peak_mb),
    )
    return _line(cells)
