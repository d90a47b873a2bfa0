"""The state tensors of one conversation."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Self

from cuelight import _core
from cuelight._forks import fetch_before_forks


class StateSet(Mapping[str, _core.StateTensor]):
    """From InferenceSession.make_states(). It maps each state's input to a tensor of this set's own."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(
        self, runtime: _core.Runtime, names: Iterable[str], tensors: Iterable[_core.StateTensor]
    ) -> None:
        self._runtime = runtime
        self._tensors = dict(zip(names, tensors, strict=True))
        self._set = _core.StateSet(tuple(self._tensors.values()))
        if runtime.has_workers():
            for tensor in self._tensors.values():
                fetch_before_forks(tensor, runtime)

    def __getitem__(self, name: str) -> _core.StateTensor:
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def reset(self) -> None:
        """All at once, to their first values."""
        self._set.reset()

    def copy(self) -> Self:
        """A set that goes on by itself from the present values."""
        return type(self)(self._runtime, self._tensors, self._runtime.copy_states(self._set))

    __copy__ = copy


def core_set(states: StateSet | None) -> _core.StateSet | None:
    if states is not None and not isinstance(states, StateSet):
        raise TypeError(f"a run's states must come from make_states(), and not be a {type(states).__name__}")
    return None if states is None else states._set
