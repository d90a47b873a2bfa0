"""Calls the build's cuelight."""

import json
import subprocess
from pathlib import Path
from typing import Any

from benchmarks.environments import CUELIGHT


def cuelight(*arguments: str | Path) -> str:
    return subprocess.check_output([CUELIGHT, *arguments], text=True)


def bench(*arguments: str | Path) -> Any:
    return json.loads(cuelight("bench", *arguments, "--json"))
