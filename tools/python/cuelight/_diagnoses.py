"""What the tools of a Trace find."""

from typing import Any, NamedTuple


class Replays(NamedTuple):
    """`different` and `incomparable` give the details by run. Times are in the order that the runs began."""

    same: int
    different: dict[int, str]
    incomparable: dict[int, str]
    seconds: list[float]
    recorded_seconds: list[float]
    most_in_flight: int


class Difference(NamedTuple):
    """`distance` is the L2 norm of the errors, over the larger norm of the two tensors."""

    tensor: str
    node: str
    op: str
    run: int
    differs: bool
    mismatch: str
    largest_error: float
    largest_value: float
    flat_index: int
    cosine: float
    distance: float


class Comparison(NamedTuple):
    """`first` and `largest_jump` are inside `worst_run`. `failed` is the first run whose outcomes differ."""

    outputs: list[Difference]
    first: Difference | None
    largest_jump: Difference | None
    runs: int
    differing: int
    worst_run: int | None
    failed: tuple[int, str] | None
    unmatched: list[str]
    not_as_recorded: int
    seconds: float
    other_seconds: float
    time_ratio: float


class Reduction(NamedTuple):
    """`options` are those of the command line that the case must be run with."""

    run: int
    failure: str
    nodes: list[str]
    nodes_before: int
    trials: int
    options: str


class Upcast(NamedTuple):
    """With no `nodes`, no file was written. `remaining` is the first run that float32 does not mend."""

    nodes: list[str]
    runs: int
    verified_runs: int
    remaining: tuple[int, str] | None


def read_comparison(row: Any) -> Comparison:
    outputs, first, jump, *rest = row
    inner = (it and Difference._make(it) for it in (first, jump))
    return Comparison._make((list(map(Difference._make, outputs)), *inner, *rest))
