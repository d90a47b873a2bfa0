"""Measuring in rounds: the order of the turns, and the figures that a scenario gives."""

import statistics
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Settings:
    rounds: int
    seconds: float
    soak_runs: int


@dataclass(frozen=True)
class Findings:
    figures: dict[str, list[float]]  # In each round. A name ends with its unit.
    outputs_match: bool | None = None  # None if the scenario only times.


def _show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)


def take_turns(sides: Sequence[T], rounds: int) -> Iterator[T]:
    """Each once a round. Reversing the order every round cancels any drift in the machine's speed."""
    for index in range(rounds):
        _show_progress(f"Round {index + 1} of {rounds}")
        yield from reversed(sides) if index % 2 else sides
    _show_progress("")


def figure_lines(name: str, findings: Findings) -> Iterator[str]:
    mark = " WRONG" if findings.outputs_match is False else ""
    for figure, values in findings.figures.items():
        median = statistics.median(values)
        yield f"| {name} | {figure} | {median:.4g}{mark} | {min(values):.4g} to {max(values):.4g} |"
