"""Rows in which each run has a new shape, against ONNX Runtime, with memory over time."""

import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import models
from benchmarks.baselines import ORT, OURS, Result
from benchmarks.rows import Row
from benchmarks.traffic_inputs import TRAFFIC

ROUNDS = 12  # Of session.RUNS_PER_ROUND each: 300 shapes.
COLUMNS = ("row", "ms", "over ORT", "middle half", "MB, ours / ORT", "growth", "ORT's growth", "error")

_MODELS: dict[str, Callable[[], Path]] = {
    "varied-speech": models.piper,
    "varied-ocr": partial(models.paddle_ocr, "rec"),
    "varied-images": partial(models.paddle_ocr, "det"),
    "varied-sentences": models.minilm,
}
# On Piper's longest sentence, ONNX Runtime differs from itself by 4e-4 when its optimisations are off.
ROWS = {
    name: Row(_MODELS[name], partial(inputs, 0), task=name, amplifies_rounding=name == "varied-speech")
    for name, inputs in TRAFFIC.items()
}


def table_line(name: str, result: Result) -> str:
    def growth(engine: str) -> str:
        rounds = result.growth_mb[engine]
        return ", ".join(f"{rounds[-(-quarter * len(rounds) // 4) - 1]:.0f}" for quarter in (1, 2, 3, 4))

    cells = (
        name,
        f"{statistics.mean(result.ms[OURS]):.3g}",
        f"{result.speed(ORT):.2f}",
        result.middle_half(ORT),
        f"{result.mb[OURS]:.0f} / {result.mb[ORT]:.0f}",
        growth(OURS),
        growth(ORT),
        result.error_text(),
    )
    return f"| {' | '.join(cells)} |"
