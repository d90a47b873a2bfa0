"""What can be learned of a session's runs."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Generic, NamedTuple, Self, TypeVar

from cuelight import _core
from cuelight._arrays import Array
from cuelight._errors import Error, InvalidError
from cuelight._runtimes import PathName, path_bytes

Findings = TypeVar("Findings")

# For a block that Ctrl-C ends: enough to finish the files of runs that have ended, and little to a person.
_INTERRUPTED_CLOSE_SECONDS = 0.25


class Observer(Generic[Findings]):
    """It sees a session's runs until its `with` block ends, or close()."""

    def __init__(self, attached: _core.Observer, read: Callable[[Any], Findings]) -> None:
        self._attached: _core.Observer | None = attached
        self._read = read
        self._findings: list[Findings] = []

    def close(self) -> None:
        """Waits for the runs in flight. Raises what went wrong in observing them, such as a full disk."""
        self._close(None)

    def _close(self, seconds: float | None) -> None:
        attached = self._attached
        if not attached or attached.is_parents():
            return
        try:
            if not attached.detach(seconds):
                return
        except Error:
            self._attached = None
            raise
        self._findings.append(self._read(attached.findings()))
        self._attached = None

    @property
    def result(self) -> Findings:
        if self._attached and self._attached.is_parents():
            raise InvalidError("the observer was made before a fork, and sees only the parent's runs")
        if not self._findings:
            raise InvalidError(
                "an observer has a result only after its `with` block, or close(), has succeeded"
            )
        return self._findings[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._close(_INTERRUPTED_CLOSE_SECONDS if isinstance(error, KeyboardInterrupt) else None)


class WatchPort(Observer[str]):
    """`cuelight watch` can attach at its `address` until its `with` block ends, or close()."""

    def __init__(self, attached: _core.Observer) -> None:
        super().__init__(attached, str)
        self.address: str = attached.findings()


class InputRange(NamedTuple):
    tensor: str
    min: float
    max: float


class Overflow(NamedTuple):
    """Where a NaN or an infinity came into a run. `op` is "Input" or "Weight" where that is no node."""

    run: int
    node: str
    op: str
    tensor: str
    dtype: str
    flat_index: int
    value: float
    inputs: list[InputRange]
    iteration: list[int]


class StepCost(NamedTuple):
    """The time of one step, over all runs."""

    node: str
    kernel: str
    fused_nodes: int
    calls: int
    seconds: float


class DumpSummary(NamedTuple):
    folder: Path | None
    tensors: int
    overflows: list[Overflow]
    traces: list[Path]


def read_overflows(rows: Any) -> list[Overflow]:
    return [
        Overflow._make((*fields, list(map(InputRange._make, inputs)), iteration))
        for *fields, inputs, iteration in rows
    ]


def read_summary(row: Any) -> DumpSummary:
    folder, tensors, overflows, traces = row
    return DumpSummary(
        Path(folder) if folder else None, tensors, read_overflows(overflows), list(map(Path, traces))
    )


class _DumpedRun(Mapping[str, Array]):
    def __init__(self) -> None:
        self.files: dict[str, str] = {}

    def __getitem__(self, name: str) -> Array:
        return _core.read_named_array(self.files[name])[1]

    def __contains__(self, name: object) -> bool:
        return name in self.files

    def __iter__(self) -> Iterator[str]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)


def read_dump(folder: PathName) -> Mapping[int, Mapping[str, Array]]:
    """By run and tensor. `folder` is a dump's, or holds just one such. A file is read when asked for."""
    given = Path(os.fsdecode(path_bytes(folder)))
    indexes = [*given.glob("index.jsonl")] or [*given.glob("*/index.jsonl")]
    if len(indexes) != 1:
        raise InvalidError(f"{str(given)!r} holds {len(indexes)} dumps of tensors; name the folder of one")
    runs: dict[int, _DumpedRun] = {}
    for run, name, file in _core.list_dump(path_bytes(indexes[0].parent.absolute())):
        runs.setdefault(run, _DumpedRun()).files[name] = file
    return runs
