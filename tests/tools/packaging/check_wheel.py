"""A wheel, and pip on this checkout's HEAD, each in a new environment. `tools/dev check wheel` runs this."""

import os
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.environments import ROOT
from embedding import DEMO, EXAMPLES, call, check_command

COLD_BUILD_SECONDS = 3600

ON_WORKERS = """
import sys, importlib.resources, numpy as np, cuelight
assert cuelight.__file__.startswith(sys.prefix)
assert all(importlib.resources.files(cuelight).joinpath(name).is_file() for name in ("py.typed", "_core.pyi"))
session = cuelight.InferenceSession(sys.argv[1], local_workers=2)
print(len(session.parts()), *session.run(None, {"pixels": np.load(sys.argv[2])})[0].argmax(axis=1))
"""


@pytest.fixture
def programs(tmp_path):
    call(sys.executable, "-m", "venv", tmp_path / "venv")
    return tmp_path / "venv/bin"


def check_installed(programs, folder):
    outside = {"cwd": folder, "env": {"PATH": "/nowhere", "XDG_CONFIG_HOME": str(folder)}}
    files, labels = (DEMO / "digits.onnx", DEMO / "digits.npy"), np.load(DEMO / "labels.npy")
    printed = call(
        programs / "python", EXAMPLES / "classify_digits.py", *files, DEMO / "labels.npy", **outside
    )
    assert printed.stdout.startswith(f"{len(labels)} of {len(labels)} digits are right\n")
    printed = call(programs / "python", "-c", ON_WORKERS, *files, **outside)
    assert printed.stdout.split() == ["2", *map(str, labels)]
    check_command(programs / "cuelight", folder)


def test_a_wheel(programs, tmp_path):
    call(programs / "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT, timeout=COLD_BUILD_SECONDS)
    call(programs / "pip", "install", *tmp_path.glob("cuelight-*.whl"))
    check_installed(programs, tmp_path)


def test_a_git_url(programs, tmp_path):
    call(programs / "pip", "install", f"git+file://{ROOT}", timeout=COLD_BUILD_SECONDS)
    check_installed(programs, tmp_path)


def test_a_missing_library_is_named_with_the_remedy(programs, tmp_path):
    settings = {
        "SKBUILD_CMAKE_DEFINE": f"CMAKE_FIND_ROOT_PATH={tmp_path};CMAKE_FIND_ROOT_PATH_MODE_LIBRARY=ONLY",
        "SKBUILD_BUILD_DIR": str(tmp_path / "build"),
    }
    command = [programs / "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode != 0
    assert "apt-get install" in done.stderr
    assert "libhwy-dev" in done.stderr
