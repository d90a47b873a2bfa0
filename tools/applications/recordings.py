"""Reads the recordings that preparing/speak.py writes."""

import wave
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def read_recordings(folder: Path) -> list[NDArray[np.int16]]:
    found = []
    for path in sorted(folder.glob("*.wav")):
        with wave.open(str(path)) as file:
            found.append(np.frombuffer(file.readframes(file.getnframes()), np.int16))
    return found
