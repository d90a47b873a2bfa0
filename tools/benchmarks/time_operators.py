"""Times operators against ONNX Runtime in one process: time_operators.py SECONDS [OPERATOR | FAMILY]...

Each form is one node on one thread, and the engines take turns for SECONDS. It prints the timings as JSON.
"""

import dataclasses
import json
import math
import re
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

import cuelight
from benchmarks import command
from benchmarks.accuracy import TOLERANCE, relative_error
from benchmarks.operator_forms import FAMILIES, UNTIMED
from benchmarks.operator_forms.form import Drawn, Form
from benchmarks.operator_table import Timing

FEWEST_TURNS = 4


def operators_without_forms() -> list[str]:
    listed = re.findall(r"^\| (\S+) \| \d+ \|$", command.cuelight("operators"), re.MULTILINE)
    timed = {form.op for forms in FAMILIES.values() for form in forms()}
    return [op for op in listed if op not in timed and op not in UNTIMED]


def matches(form: Form, ours: Any, theirs: Any) -> bool:
    if not isinstance(theirs, np.ndarray):
        return bool(ours == theirs)
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return False
    if form.is_random:
        return True
    if theirs.dtype.kind == "f":
        # Neighbouring float16 numbers are further apart than the tolerance.
        return relative_error([ours], [theirs]) <= max(TOLERANCE, float(np.finfo(theirs.dtype).eps))
    if form.is_rounded:
        return bool(np.abs(ours.astype(np.int64) - theirs).max() <= 1)
    return np.array_equal(ours, theirs)


def shortest_us(sides: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """In its turn a side runs twice, so that one run finds its own data in the cache."""
    best = [math.inf] * len(sides)
    end, turns = time.perf_counter() + seconds, 0
    while turns < FEWEST_TURNS or time.perf_counter() < end:
        for index, side in enumerate(sides):
            for _ in range(2):
                start = time.perf_counter()
                side()
                best[index] = min(best[index], (time.perf_counter() - start) * 1e6)
        turns += 1
    return best


def ort_session(model: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def wider_answer(form: Form, dtype: str, x: NDArray[Any]) -> list[NDArray[Any]]:
    """What ORT gives for the form's only input `x` as `dtype`, rounded back to the type of `x`."""
    wide = dataclasses.replace(form, operands=[Drawn(dtype, x.shape), *form.operands[1:]])
    (y,) = ort_session(wide.build()[0]).run(None, {"x0": x.astype(dtype)})
    if x.dtype.kind != "f":
        y = np.rint(y).clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return [y.astype(x.dtype)]


def time_form(family: str, form: Form, seconds: float) -> Timing:
    model, feed = form.build()
    ours, theirs = cuelight.InferenceSession(model, threads=1), ort_session(model)
    wanted = wider_answer(form, form.judged_in, feed["x0"]) if form.judged_in else theirs.run(None, feed)
    same = all(matches(form, *pair) for pair in zip(ours.run(None, feed), wanted, strict=True))
    our_us, ort_us = shortest_us([lambda: ours.run(None, feed), lambda: theirs.run(None, feed)], seconds)
    return Timing(family, form.op, str(form), our_us, ort_us, same)


def selected(names: Sequence[str]) -> list[tuple[str, Form]]:
    every = [(family, form) for family, forms in FAMILIES.items() for form in forms()]
    if unknown := set(names) - {*FAMILIES, *(form.op for _, form in every)}:
        sys.exit(f"tools/bench: there is no form of '{min(unknown)}'; the families are {', '.join(FAMILIES)}")
    return [(family, form) for family, form in every if not names or family in names or form.op in names]


def main(seconds: str, *names: str) -> None:
    onnxruntime.set_default_logger_severity(3)
    if missing := operators_without_forms():
        sys.exit(f"tools/bench: give a form, or a reason in UNTIMED, for {', '.join(missing)}")
    timings = [dataclasses.asdict(time_form(*each, float(seconds))) for each in selected(names)]
    print(json.dumps({"version": onnxruntime.__version__, "timings": timings}))


if __name__ == "__main__":
    main(*sys.argv[1:])
