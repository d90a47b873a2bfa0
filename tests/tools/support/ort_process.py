"""ONNX Runtime in a process of its own, since some odd nodes make it crash or hang."""

import multiprocessing
import os
import resource

from reference_cases import by_ort

_WAIT_LIMIT_SECONDS = 20


def _serve(pipe):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    while True:
        model, inputs = pipe.recv()
        try:
            pipe.send(by_ort(model, inputs))
        except Exception:  # Its errors share no other base.
            pipe.send(None)


class OrtProcess:
    def __init__(self):
        self._start()

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self._pipe, other_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(other_end,), daemon=True)
        self._process.start()
        other_end.close()

    def close(self):
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def restart(self):
        self.close()
        self._start()

    def answer(self, case):
        """Its outputs, or None if it refuses the case or does not survive it."""
        try:
            self._pipe.send((case.model, case.inputs))
            if self._pipe.poll(_WAIT_LIMIT_SECONDS):
                return self._pipe.recv()
        except (EOFError, ConnectionError):
            pass
        self.restart()
        return None
