"""The cache outside the repository, and the Python environments that tools/dev keeps in it."""

import os
import platform
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CUELIGHT = Path(os.environ.get("CUELIGHT_PROGRAM") or ROOT / "build" / "cuelight")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cuelight"


def interpreter(name: str) -> str:
    """A Python that has tools/requirements/<name>.txt installed."""
    made = subprocess.run([ROOT / "tools/dev", "venv", name], stdout=subprocess.PIPE, text=True, check=True)
    return made.stdout.strip()


def cpu_name() -> str:
    match = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return match[1] if match else platform.machine()
