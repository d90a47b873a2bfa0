"""Starts the bundle's programs with a set of libraries that works on this host."""

import json
import os
import re
import subprocess
import sys
import tarfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

ARCHIVES = ("programs.tar.gz", "node-tests.tar.gz")
# The archive's folders. The last two each have what must be of one version.
BIN, LIBRARIES, CXX_RUNTIME, GLIBC = "bin", "lib", "lib-c++", "lib-glibc"
NODE_TESTS, EXPECTED_REFUSALS = "node", "expected_refusals.txt"
LAST_CHARACTERS = 4000  # Of what a failed program printed, as its end says why.

# The host's CUDA libraries come into our process, so glibc and libstdc++ must suit both them and us. Each is
# backward compatible, so the newer of the host's and ours does. Loading the device shows which that is.
LIBRARY_SETS = {
    "the host's glibc and the bundle's libstdc++": (LIBRARIES, CXX_RUNTIME),
    "the host's glibc and libstdc++": (LIBRARIES,),
    "the bundle's glibc and libstdc++": (LIBRARIES, CXX_RUNTIME, GLIBC),
}


class CheckError(Exception):
    """Ends one part of the run. The others go on."""


def unpack(bundle: Path, work: Path) -> None:
    for name in ARCHIVES:
        with tarfile.open(bundle / name) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(work)


def host_folders(device: str, prefers_wheels: bool) -> list[str]:
    """Where CUDA's libraries may be, apart from the places that the loader knows."""
    given = [os.path.abspath(path) for path in os.environ.get("LD_LIBRARY_PATH", "").split(":") if path]
    if not device.startswith("cuda"):
        return given
    wheels = [str(path) for root in sys.path for path in sorted(Path(root).absolute().glob("nvidia/*/lib"))]
    roots = (os.environ.get("CUDA_HOME", "/usr/local/cuda"), sys.prefix)
    others = [str(path.parent) for root in roots for path in Path(root).glob("lib*/libcublasLt.so.13")]
    return wheels + given + others if prefers_wheels else given + others + wheels


@dataclass(frozen=True)
class Programs:
    work: Path
    deadline: float  # By time.monotonic().
    library_set: str
    host_folders: list[str] = field(default_factory=list)

    def within(self, seconds: float) -> "Programs":
        return replace(self, deadline=time.monotonic() + seconds)

    def call(
        self, program: str, *arguments: str | Path, **variables: str
    ) -> subprocess.CompletedProcess[str]:
        own = LIBRARY_SETS[self.library_set]
        loader = list((self.work / GLIBC).glob("ld-*")) if GLIBC in own else []
        variables["LD_LIBRARY_PATH"] = ":".join(
            [*(str(self.work / name) for name in own), *self.host_folders]
        )
        # A program that was started through a loader takes the loader's folder for its own.
        variables["CUELIGHT_MODULES"] = str(self.work / BIN)
        try:
            return subprocess.run(
                [*loader, self.work / BIN / program, *arguments],
                cwd=self.work,
                env=os.environ | variables,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=max(self.deadline - time.monotonic(), 0),
                check=False,
            )
        except subprocess.TimeoutExpired as error:
            printed = (error.stdout or b"")[-LAST_CHARACTERS:].decode(errors="replace")
            message = f"{program} {arguments[0]} ran out of time; --time-limit gives more\n{printed}"
            raise CheckError(message.strip()) from None
        except OSError as error:
            raise CheckError(f"cannot start {program}: {error}; TMPDIR names another folder") from None

    def report(self, *arguments: str | Path, statuses: tuple[int, ...] = (0,)) -> Any:
        """What cuelight prints with --json."""
        done = self.call("cuelight", *arguments, "--json")
        if done.returncode not in statuses or not done.stdout:
            raise CheckError(exit_text(f"cuelight {arguments[0]}", done))
        return json.loads(done.stdout)

    def open_device(self, device: str, **variables: str) -> subprocess.CompletedProcess[str]:
        model = f"{NODE_TESTS}/test_relu/model.onnx"
        return self.call("cuelight", "inspect", model, "--device", device, **variables)

    def nvidia_libraries(self, device: str) -> list[str]:
        """The files that the device really loads. The driver's has its version in its name."""
        log = self.open_device(device, LD_DEBUG="libs").stderr
        paths = re.findall(r"calling init: (.*/lib(?:cuda|cublasLt|cudnn)\.so.*)", log)
        return [os.path.realpath(path) for path in paths]


def exit_text(name: str, done: subprocess.CompletedProcess[str]) -> str:
    return f"{name} ended with status {done.returncode}: {done.stderr.strip()[-LAST_CHARACTERS:]}"


def choose_libraries(work: Path, device: str, folders: list[str], deadline: float) -> Programs:
    unstarted: list[str] = []
    refusals: list[str] = []
    for library_set in LIBRARY_SETS:
        programs = Programs(work, deadline, library_set, folders)
        if (done := programs.call("devices_tests", "--gtest_list_tests")).returncode != 0:
            unstarted.append(exit_text(f"devices_tests, with {library_set},", done))
        elif (done := programs.open_device(device)).returncode != 0:
            refusals.append(done.stderr.strip() or exit_text("cuelight inspect", done))
        else:
            return programs
    raise CheckError("\n".join([f"cannot open {device}", *dict.fromkeys(refusals or unstarted)]))
