"""Runs the programs that do the work."""

import os
import subprocess
import sysconfig
from pathlib import Path


class PackagingError(Exception):
    """The wheel cannot be made. The message is for the user."""


def run(*command: str | Path) -> str:
    """What it prints. It must succeed."""
    # patchelf is in this Python's environment, and auditwheel looks for it on the PATH.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    environment = os.environ | {"PATH": path, "LC_ALL": "C.UTF-8"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise PackagingError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout
