"""openwakeword_listen.py MODEL_FOLDER FOLDER: listens for wake words in recordings, 80 ms at a time."""

import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from openwakeword.model import Model

from applications.measuring import measure
from applications.recordings import read_recordings

models = Path(sys.argv[1])


def load() -> Model:
    return Model(
        [str(path) for path in sorted(models.glob("*_v0.1.onnx"))],
        inference_framework="onnx",
        melspec_model_path=str(models / "melspectrogram.onnx"),
        embedding_model_path=str(models / "embedding_model.onnx"),
    )


def listen(model: Model, sound: NDArray[np.int16]) -> object:
    frames = model.predict_clip(sound)
    heard = [[word for word, score in frame.items() if score > 0.5] for frame in frames]
    return {"heard": heard, "scores": np.array([list(frame.values()) for frame in frames])}


# The model fills its first buffer from NumPy's global generator.
np.random.seed(0)  # noqa: NPY002
measure(load, listen, read_recordings(Path(sys.argv[2])))
