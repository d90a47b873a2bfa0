"""A cluster's processes on this machine, and what /proc says of them. The tests use these too."""

import contextlib
import json
import os
import queue
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from benchmarks.environments import CUELIGHT

WAIT_LIMIT_SECONDS = 120  # Only so that a hang ends.


class ClusterError(Exception):
    """A process did not do what a healthy one does."""


def wait_until(is_done: Callable[[], object]) -> None:
    deadline = time.monotonic() + WAIT_LIMIT_SECONDS
    while not is_done():
        if time.monotonic() > deadline:
            raise ClusterError(f"still waiting after {WAIT_LIMIT_SECONDS} s")
        time.sleep(0.02)


@contextlib.contextmanager
def scratch_keys() -> Iterator[None]:
    """Meanwhile, new processes belong to a cluster of their own, and leave the user's keys alone."""
    before = os.environ.get("CUELIGHT_KEYS")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([CUELIGHT, "keygen", f"{folder}/keys"], stdout=subprocess.DEVNULL, check=True)
        os.environ["CUELIGHT_KEYS"] = f"{folder}/keys"
        try:
            yield
        finally:
            del os.environ["CUELIGHT_KEYS"]
            if before is not None:
                os.environ["CUELIGHT_KEYS"] = before


class Process:
    """Its output is gathered as it comes. Leaving the `with` kills it."""

    def __init__(self, *command: str | Path) -> None:
        self._errors: list[str] = []
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        pipe = subprocess.PIPE
        # A shell's background jobs, which may be running this, ignore SIGINT.
        self.child = subprocess.Popen(
            ["env", "--default-signal=INT", *command], stdin=pipe, stdout=pipe, stderr=pipe, text=True
        )
        self._readers = [
            threading.Thread(target=read, daemon=True) for read in (self._read_output, self._read_errors)
        ]
        for reader in self._readers:
            reader.start()

    def _read_output(self) -> None:
        for line in self.child.stdout or ():
            self._lines.put(line)
        self._lines.put(None)

    def _read_errors(self) -> None:
        for line in self.child.stderr or ():
            self._errors.append(line)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        with contextlib.suppress(BrokenPipeError):
            self.close_input()

    @property
    def errors(self) -> str:
        return "".join(self._errors)

    def line(self) -> str:
        try:
            line = self._lines.get(timeout=WAIT_LIMIT_SECONDS)
        except queue.Empty:
            raise ClusterError(f"no output for {WAIT_LIMIT_SECONDS} s: {self.errors}") from None
        if line is None:
            raise ClusterError(f"ended early with status {self.wait()}: {self.errors}")
        return line

    def has_line(self) -> bool:
        return not self._lines.empty()

    def rest(self) -> str:
        """All further output, once it has ended."""
        self.wait()
        return "".join(iter(self._lines.get, None))

    def close_input(self) -> None:
        if self.child.stdin:
            self.child.stdin.close()

    def signal(self, number: int) -> None:
        self.child.send_signal(number)

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()

    def wait(self) -> int:
        status = self.child.wait(WAIT_LIMIT_SECONDS)
        for reader in self._readers:
            reader.join(WAIT_LIMIT_SECONDS)
        return status

    def resident_bytes(self, field: str = "VmRSS") -> int:
        """VmHWM gives the peak."""
        status = Path(f"/proc/{self.child.pid}/status").read_text()
        return 1024 * int(re.findall(rf"{field}:\s*(\d+)", status)[0])

    def cpu_seconds(self) -> float:
        """By the process's CPU clock, as /proc counts only in hundredths."""
        return time.clock_gettime(~self.child.pid << 3 | 2)  # The id that clock_getcpuclockid(3) makes.


class Worker(Process):
    def __init__(self, *options: str | Path, listen: str = "127.0.0.1:0", threads: int = 1) -> None:
        super().__init__(CUELIGHT, "worker", f"--listen={listen}", f"--threads={threads}", *options)
        try:
            self.address = self.line().removeprefix("listening on ").strip()
        except BaseException:
            self.kill()
            raise

    def status(self) -> dict[str, Any]:
        command: list[str | Path] = [CUELIGHT, "watch", self.address, "--json"]
        return dict(json.loads(subprocess.check_output(command, timeout=WAIT_LIMIT_SECONDS)))


class Server(Process):
    def __init__(self, *options: str | Path, host: str = "127.0.0.1", program: Path = CUELIGHT) -> None:
        super().__init__(program, "serve", f"--listen={host}:0", f"--grpc-listen={host}:0", *options)
        try:
            self.http, self.grpc = (self.line().split()[-1] for _ in range(2))
        except BaseException:
            self.kill()
            raise


@dataclass(frozen=True)
class Answer:
    number: int
    hash: str
    first_value: float
    seconds: float  # Since the model was loaded.


class Client(Process):
    """tools/examples/answer_requests.cpp. With no addresses, it runs the model itself."""

    def __init__(
        self, model: Path, addresses: Sequence[str] = (), placement: str = "split", in_flight: int = 4
    ) -> None:
        super().__init__(CUELIGHT.with_name("answer_requests"), model, str(in_flight), placement, *addresses)

    def ask(self, numbers: Iterable[int]) -> None:
        print(*numbers, sep="\n", file=self.child.stdin, flush=True)

    def answers(self, count: int) -> list[Answer]:
        """The next ones, in the order that they came."""
        return [self._answer() for _ in range(count)]

    def call(self, numbers: range) -> list[Answer]:
        self.ask(numbers)
        return self.answers(len(numbers))

    def finish(self) -> None:
        """It must end well, with no further answer."""
        self.close_input()
        if (extra := self.rest()) or self.child.returncode != 0:
            raise ClusterError(f"ended with status {self.child.returncode}: {extra}{self.errors}")

    def _answer(self) -> Answer:
        line = self.line()
        if " failed: " in line:
            raise ClusterError(f"request {line}")
        number, digest, first_value, seconds = line.split()
        return Answer(int(number), digest, float(first_value), float(seconds))


def hashes(answers: Iterable[Answer]) -> list[tuple[int, str]]:
    return sorted((answer.number, answer.hash) for answer in answers)


def hashes_in_one_process(model: Path, numbers: range) -> list[tuple[int, str]]:
    with Client(model, in_flight=1) as client:
        return hashes(client.call(numbers))
