"""Custom operators that are Python functions, and the daemon threads that call them for the runs."""

import contextlib
import itertools
import os
import threading
import traceback
import weakref
from collections.abc import Callable, Sequence

import numpy as np

from cuelight import _core
from cuelight._arrays import Array
from cuelight._errors import InvalidError

_MOST_IDLE_THREADS = 4  # Enough that a few callers start no thread for each call.


class CustomOperator:
    """An operator such as "com.example.Cube", for the option `operators`.

    `function` gets a node's inputs as arrays, with None for an omitted one, and its attributes as keywords.
    It returns an array, or a tuple with one for each output. `string_outputs` lists those that hold strings.
    """

    def __init__(
        self, name: str, function: Callable[..., object], *, string_outputs: Sequence[int] = ()
    ) -> None:
        if not isinstance(name, str) or not callable(function):
            raise TypeError("a custom operator takes a name and a function")
        if not all(isinstance(index, int) and 0 <= index < 2**32 for index in string_outputs):
            raise InvalidError(f"string_outputs must be indices of outputs, not {string_outputs!r}")
        self._function = function
        # What a runtime gets. It holds no Python object, so it knows the function by a number.
        self._row = (next(_numbers), name, tuple(string_outputs))
        _operators[self._row[0]] = self

    def __repr__(self) -> str:
        return f"CustomOperator({self._row[1]!r}, {self._function!r})"


_numbers = itertools.count()
_operators: weakref.WeakValueDictionary[int, CustomOperator] = weakref.WeakValueDictionary()


def _arrays_of(result: object, count: int) -> list[Array]:
    items = list(result) if isinstance(result, tuple | list) else [result]
    if len(items) != count:
        raise InvalidError(f"the function returned {len(items)} values for the node's {count} outputs")
    for index, item in enumerate(items):
        if not isinstance(item, np.ndarray | np.generic):
            raise InvalidError(
                f"the function returned a {type(item).__name__} for output {index}, not an array"
            )
    return [np.asarray(item) for item in items]


def _description(error: BaseException) -> str:
    """The run's error is only text, so it says where the function raised this."""
    if not (frames := traceback.extract_tb(error.__traceback__)[1:]):
        return traceback.format_exception_only(error)[0].strip()
    place = f"{os.path.basename(frames[-1].filename)}, line {frames[-1].lineno}"
    return f"{''.join(traceback.format_exception_only(error)).strip()} ({place})"


def _answer(call: _core.FunctionCall) -> None:
    try:
        function, inputs, attributes = _operators[call.function()]._function, call.inputs(), call.attributes()
        try:
            result = function(*inputs, **attributes)
        except BaseException as error:  # Even SystemExit ends only the run.
            call.fail(f"the function raised {_description(error)}")
        else:
            call.finish(_arrays_of(result, call.output_count()))
    except Exception as error:
        call.fail(str(error) or type(error).__name__)


class _Threads:
    """One is always idle, so a function that is slow, or runs a model itself, keeps no other waiting."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle = 0

    def keep_one_idle(self) -> None:
        with self._lock:
            if self._idle == 0:
                threading.Thread(target=self._serve, name="cuelight operators", daemon=True).start()
                self._idle = 1

    def _serve(self) -> None:
        while True:
            call = _core.FunctionCall.take()
            with self._lock:
                self._idle -= 1
            with contextlib.suppress(RuntimeError):  # Without a new thread, calls take turns.
                self.keep_one_idle()
            _answer(call)
            del call
            with self._lock:
                if self._idle == _MOST_IDLE_THREADS:
                    return
                self._idle += 1


_threads = _Threads()


def serve_functions() -> None:
    _threads.keep_one_idle()


def _serve_in_child() -> None:
    """A fork leaves the threads behind, and the child may run the sessions that it inherits."""
    global _threads
    _threads = _Threads()
    if _operators:
        serve_functions()


os.register_at_fork(after_in_child=_serve_in_child)
