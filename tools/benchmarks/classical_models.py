"""Pipelines of scikit-learn, XGBoost and LightGBM, as their converters write them. Each is made once."""

import math
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.accuracy import relative_error
from benchmarks.environments import interpreter
from benchmarks.models import cached
from benchmarks.tensor_files import Inputs

# Libraries and forms, which export_classical.py joins with a dot.
PIPELINES = (
    *(("sklearn", form) for form in ("text", "columns", "svm", "neighbours", "regressor")),
    *(("xgboost", form) for form in ("classifier", "regressor", "500-trees")),
    *(("lightgbm", form) for form in ("classifier", "regressor")),
)


def pipeline(library: str, form: str) -> tuple[Path, Inputs]:
    """The model, and rows that it was not trained on."""

    def export(folder: Path) -> None:
        folder.mkdir()
        script = Path(__file__).with_name("export_classical.py")
        subprocess.run(
            [interpreter("classical"), "-I", script, folder.name, folder], stdout=sys.stderr, check=True
        )

    folder = cached(f"{library}.{form}", export)
    with np.load(folder / "inputs.npz") as saved:
        inputs = {
            name: rows.astype(object) if rows.dtype.kind == "U" else rows for name, rows in saved.items()
        }
    return folder / "model.onnx", inputs


def five_hundred_trees() -> Path:
    """XGBoost's, of depth 6 on 30 features, for two classes."""
    return pipeline("xgboost", "500-trees")[0]


def five_hundred_trees_inputs(rows: int) -> Inputs:
    """At most 10,000."""
    return {name: values[:rows] for name, values in pipeline("xgboost", "500-trees")[1].items()}


def output_error(ours: Any, theirs: Any) -> float:
    """As relative_error, also for ZipMap's lists of maps. Labels and keys must be equal."""
    if isinstance(theirs, list):
        if not isinstance(ours, list) or [list(row) for row in ours] != [list(row) for row in theirs]:
            return math.inf
        ours, theirs = (np.array([list(row.values()) for row in maps]) for maps in (ours, theirs))
    if theirs.dtype.kind == "f":
        return relative_error([ours], [theirs])
    return 0 if ours.dtype == theirs.dtype and np.array_equal(ours, theirs) else math.inf


def pipeline_error(
    library: str, form: str, ours: Callable[[Path], Any], theirs: Callable[[Path], Any]
) -> float:
    """Between two kinds of session, in the worst output, for all rows and for the first alone."""
    model, inputs = pipeline(library, form)
    sessions = ours(model), theirs(model)
    return max(
        output_error(*outputs)
        for feed in (inputs, {name: rows[:1] for name, rows in inputs.items()})
        for outputs in zip(*(session.run(None, feed) for session in sessions), strict=True)
    )
