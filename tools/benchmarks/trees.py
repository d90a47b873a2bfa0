"""An ensemble of 500 trees against ONNX Runtime."""

import itertools
import os
from functools import partial

from benchmarks.baselines import ORT, OURS, measure
from benchmarks.classical_models import five_hundred_trees, five_hundred_trees_inputs
from benchmarks.environments import interpreter
from benchmarks.rounds import Findings, Settings
from benchmarks.rows import Row


def tree_ensemble(settings: Settings) -> Findings:
    python, figures, outputs_match = interpreter("rivals"), {}, True
    for rows, threads in itertools.product((1, 10_000), sorted({1, len(os.sched_getaffinity(0))})):
        row = Row(five_hundred_trees, partial(five_hundred_trees_inputs, rows))
        result = measure(
            row, python, [ORT], threads=threads, rounds=settings.rounds, seconds=settings.seconds
        )
        figures[f"rows: {rows}, threads: {threads}, ms"] = result.ms[OURS]
        figures[f"rows: {rows}, threads: {threads}, speed over ORT"] = result.ratios(ORT)
        outputs_match &= bool(result.outputs_match)
    return Findings(figures, outputs_match)
