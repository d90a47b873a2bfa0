"""silero_find_speech.py FOLDER: finds when there is speech in recordings, and how sure that is."""

import sys
from pathlib import Path
from typing import Any

# silero-vad would import this during the load, whose time is measured.
import onnxruntime  # noqa: F401
import torch
from silero_vad import get_speech_timestamps, load_silero_vad

from applications.measuring import measure
from applications.recordings import read_recordings


def find_speech(model: Any, sound: torch.Tensor) -> object:
    return {
        "spans": get_speech_timestamps(sound, model),
        "probabilities": model.audio_forward(sound, sr=16000).numpy(),
    }


sounds = [torch.tensor(samples) / 32768 for samples in read_recordings(Path(sys.argv[1]))]
measure(lambda: load_silero_vad(onnx=True), find_speech, sounds)
