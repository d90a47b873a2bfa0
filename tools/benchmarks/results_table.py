"""The table and the chart of the rows against other engines, as Markdown."""

import statistics
from collections.abc import Mapping

from benchmarks.baselines import OPENVINO, ORT, OURS, Result
from benchmarks.limits import Work
from benchmarks.rows import LOW_PRECISION, ROWS, SMALL_NETWORKS

COLUMNS = (
    "row",
    "ms",
    "over ORT",
    "middle half",
    "target",
    "over OpenVINO",
    "FMA",
    "memory reads",
    "MB, ours / ORT",
    "error",
)


def table_line(name: str, result: Result, work: Work, peak: Work) -> str:
    row, ms = ROWS[name], statistics.median(result.ms[OURS])
    rivals = (ORT, OPENVINO) if row.must_beat_both else (ORT,)
    cells = (
        name,
        f"{ms:.3g}",
        f"{result.speed(ORT):.2f}",
        result.middle_half(ORT),
        f"{row.target:g}"
        + " over both" * row.must_beat_both
        + ("" if min(map(result.speed, rivals)) >= row.target else ", missed"),
        f"{result.speed(OPENVINO):.2f}",
        f"{work.multiply_adds / peak.multiply_adds / ms * 1e3:.0%}" if row.is_model else "",
        f"{work.bytes / peak.bytes / ms * 1e3:.0%}" if row.is_model else "",
        f"{result.mb[OURS]:.0f} / {result.mb[ORT]:.0f}" if row.is_model else "",
        result.error_text(),
    )
    return f"| {' | '.join(cells)} |"


def summary(results: Mapping[str, Result]) -> str:
    """The geometric means and the chart, of those rows that are models."""
    models = [name for name in results if ROWS[name].is_model]
    if not models:
        return ""

    def mean(baseline: str, names: list[str]) -> str:
        return f"{statistics.geometric_mean(results[name].speed(baseline) for name in names):.2f}"

    text = ""
    for kind, is_low in (("float32", False), ("lower-precision", True)):
        if group := [name for name in models if (name in LOW_PRECISION) == is_low]:
            text += f"\nGeometric mean of the {len(group)} {kind} models: {mean(ORT, group)} over ORT,"
            text += f" {mean(OPENVINO, group)} over OpenVINO."
    if small := [name for name in models if name in SMALL_NETWORKS]:
        text += f" Of the {len(small)} small image networks: {mean(ORT, small)} over ORT."
    speeds = [round(results[name].speed(ORT), 2) for name in models]
    names = ", ".join(f'"{name}"' for name in models)
    return f"""{text}

```mermaid
xychart-beta horizontal
  title "Speed over ONNX Runtime, and the targets as a line"
  x-axis [{names}]
  y-axis 0 --> {max(*speeds, 2)}
  bar {speeds}
  line {[ROWS[name].target for name in models]}
```"""
