"""The part of the harness that runs inside an application's process. It is the same on both engines."""

import gc
import os
import pickle
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

Model = TypeVar("Model")
Request = TypeVar("Request")

REPORT_VARIABLE = "APPLICATION_REPORT"


@dataclass(frozen=True)
class Report:
    results: list[object]  # One for each request.
    load_seconds: float  # Up to the first result.
    work_seconds: float  # For the other requests.
    peak_mb: float
    engines: set[str]  # The packages that made the sessions.


def _engines() -> set[str]:
    classes = {base for kind in set(map(type, gc.get_objects())) for base in kind.__mro__}
    return {kind.__module__.partition(".")[0] for kind in classes if kind.__name__ == "InferenceSession"}


def _peak_mb() -> float:
    # getrusage would count the peak of the process that started this one.
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def measure(
    load: Callable[[], Model], answer: Callable[[Model, Request], object], requests: Sequence[Request]
) -> None:
    """Answers each request once. The report goes to the file that the harness names, or else is printed."""
    start = time.perf_counter()
    model = load()
    results = [answer(model, requests[0])]
    loaded = time.perf_counter()
    results += [answer(model, request) for request in requests[1:]]
    report = Report(results, loaded - start, time.perf_counter() - loaded, _peak_mb(), _engines())
    if path := os.environ.get(REPORT_VARIABLE):
        Path(path).write_bytes(pickle.dumps(report))
    else:
        print(report)
