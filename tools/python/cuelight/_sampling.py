"""Chooses the next token from a decoder's logits."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cuelight._arrays import Array
from cuelight._errors import InvalidError, InvalidOperationError


def expect_count(name: str, value: object, least: int = 0) -> None:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise InvalidError(f"{name} must be an integer from {least} up, not {value!r}")


@dataclass(frozen=True)
class Sampling:
    temperature: float  # 0 takes the likeliest token.
    top_k: int  # 0 is no limit.
    top_p: float
    repetition_penalty: float

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            raise InvalidError(f"temperature must be a finite number from 0 up, not {self.temperature!r}")
        expect_count("top_k", self.top_k)
        if not 0 < self.top_p <= 1:
            raise InvalidError(f"top_p must be above 0 and at most 1, not {self.top_p!r}")
        if not 0 < self.repetition_penalty < math.inf:
            raise InvalidError(
                f"repetition_penalty must be a finite number above 0, not {self.repetition_penalty!r}"
            )


class Sampler:
    """Applies the penalty, the temperature, top-k and top-p, in that order, as transformers does."""

    def __init__(self, sampling: Sampling, seed: int | None) -> None:
        if seed is not None:
            expect_count("seed", seed)
        self._sampling = sampling
        self._random = np.random.default_rng(seed) if sampling.temperature else None
        self._penalised = np.empty(0, np.intp)
        self._seen = 0

    def choose(self, logits: Array, history: Sequence[int]) -> int:
        """`history` only grows from call to call."""
        if self._sampling.repetition_penalty != 1:
            logits = self._penalise(logits.copy(), history)
        best = int(logits.argmax())  # A NaN counts as the largest.
        if not math.isfinite(logits[best]):
            raise InvalidOperationError(
                f"the model gave the logit {logits[best]} for token {best}; "
                "session.check_overflow() finds the node that made it"
            )
        return best if self._random is None else self._draw(logits, logits[best], self._random.random())

    def _penalise(self, logits: Array, history: Sequence[int]) -> Array:
        self._penalised = np.append(self._penalised, np.array(history[self._seen :], np.intp))
        self._seen = len(history)
        old, penalty = logits[self._penalised], self._sampling.repetition_penalty
        logits[self._penalised] = np.where(old < 0, old * penalty, old / penalty)
        return logits

    def _draw(self, logits: Array, largest: float, uniform: float) -> int:
        top_k, top_p = self._sampling.top_k, self._sampling.top_p
        tokens = None
        if 0 < top_k < logits.size:
            tokens = np.flatnonzero(logits >= np.partition(logits, -top_k)[-top_k])
            logits = logits[tokens]
        with np.errstate(over="ignore"):
            weights = np.exp((logits - largest).astype(np.float64) / self._sampling.temperature)
        if top_p < 1:  # Sorting the indices would take several times as long.
            falling = np.sort(weights)[::-1]
            sums = falling.cumsum()
            weights[weights < falling[sums.searchsorted(top_p * sums[-1])]] = 0
        sums = weights.cumsum()
        place = sums.searchsorted((1 - uniform) * sums[-1])  # Above 0, so no token without weight is drawn.
        return int(place if tokens is None else tokens[place])
