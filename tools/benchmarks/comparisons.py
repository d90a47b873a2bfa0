"""What cuelight is compared with itself on. A new comparison is one entry here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from benchmarks import models
from benchmarks.real_files import exported
from benchmarks.rows import ROWS, Row

Speeds = Mapping[str, float]  # Of each variant, in one round.


@dataclass(frozen=True)
class Variant:
    option: str  # It may be empty. {scratch} stands for a folder that is empty at each timing.
    threads: int | None = None  # By default, those of tools/bench --threads.
    processes: int = 1  # They run at once, and their speeds add up.
    in_flight: int = 1  # Runs, in each of them.


@dataclass(frozen=True)
class Comparison:
    row: Row
    variants: Mapping[str, Variant]
    gains: Mapping[str, Callable[[Speeds], float]]
    # Speed is runs per second, rather than one over the median time. That is noisier, but a median does not
    # show that two processes take turns on one core.
    by_throughput: bool = False
    defaults: Mapping[str, float] = field(default_factory=dict)  # Its own `rounds` and `seconds`.


def _pair(row: str, option: str, new: str, old: str) -> Comparison:
    variants = {value: Variant(f"{option}={value}") for value in (new, old)}
    return Comparison(
        ROWS[row], variants, {f"{option} {new} over {old}": lambda speed: speed[new] / speed[old]}
    )


def _observed(row: str, option: str) -> Comparison:
    """By throughput, which includes the time that the subscriber needs to catch up."""
    name = option.split("={scratch}")[0]
    return Comparison(
        ROWS[row],
        {"observed": Variant(option), "plain": Variant("")},
        {f"{name} over no observer": lambda speed: speed["observed"] / speed["plain"]},
        by_throughput=True,
    )


def _streams_gain(speed: Speeds) -> float:
    return speed["2 streams"] / speed["1 stream"]


def _processes_gain(speed: Speeds) -> float:
    """What the machine's second core is worth to work that shares nothing."""
    return speed["2 processes"] / speed["1 process"]


def _sharded(row: Row) -> Comparison:
    shard = "--local-workers=2 --placement=shard"
    options = {"shared memory": shard, "TLS": f"{shard} --no-shared-memory"}
    variants = {name: Variant(option, threads=1) for name, option in options.items()}
    variants |= {"1 worker": Variant("--local-workers=1", threads=1), "2 threads": Variant("", threads=2)}
    gains: dict[str, Callable[[Speeds], float]] = {
        "two 1-thread shards with shared memory, over one worker": lambda speed: (
            speed["shared memory"] / speed["1 worker"]
        ),
        "the same over TLS": lambda speed: speed["TLS"] / speed["1 worker"],
        "one process with 2 threads, over that worker": lambda speed: speed["2 threads"] / speed["1 worker"],
    }
    return Comparison(row, variants, gains, defaults={"rounds": 7, "seconds": 2})


COMPARISONS = {
    "super-kernels": _pair("chain-1000", "--super-kernels", "auto", "off"),
    **{
        f"streams-{row}": _pair(row, "--streams", "auto", "1")
        for row in ("resnet50", "minilm-128", "minilm-16")
    },
    "streams-branches": Comparison(
        Row(models.branches, lambda: models.random_input(16, 64)),
        {
            "auto": Variant("--streams=auto", threads=2),
            "1 stream": Variant("--streams=1", threads=2),
            "2 streams": Variant("--streams=2", threads=2),
            "2 processes": Variant("--streams=1", threads=1, processes=2),
            "1 process": Variant("--streams=1", threads=1),
        },
        {
            "--streams 2 over 1, on 2 threads": _streams_gain,
            "--streams auto over 1, on 2 threads": lambda speed: speed["auto"] / speed["1 stream"],
            "two 1-thread processes over one": _processes_gain,
            "the gain of 2 streams over that of 2 processes": lambda speed: (
                _streams_gain(speed) / _processes_gain(speed)
            ),
        },
        by_throughput=True,
    ),
    **{
        f"{name}-{row}": _observed(row, option)
        for name, option in (
            ("profile", "--profile={scratch}/profile.json"),
            ("record", "--record={scratch}/runs.trace"),
            ("overflow", "--check-overflow=fast"),
        )
        for row in ("resnet50", "minilm-128")
    },
    "shard-vit": _sharded(
        Row(lambda: exported("vit", "torchscript"), lambda: {"images": models.noise(1, 3, 224, 224)})
    ),
    "shard-resnet50": _sharded(ROWS["resnet50"]),
    "cluster-split": Comparison(
        ROWS["resnet50"],
        {
            "split": Variant("--local-workers=2", threads=1, in_flight=4),
            "replicate": Variant("--local-workers=2 --placement=replicate", threads=1, in_flight=4),
            "2 processes": Variant("", threads=1, processes=2),
        },
        {
            "split over two 1-thread workers, over two processes": lambda speed: (
                speed["split"] / speed["2 processes"]
            ),
            "replicated on them, over two processes": lambda speed: speed["replicate"] / speed["2 processes"],
        },
        by_throughput=True,
        # Filling and emptying the pipeline must be a small part of a timing.
        defaults={"rounds": 9, "seconds": 4},
    ),
}
