"""Judges Kokoro, whose waveform changes by half if an input changes in its last bits."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

import cuelight
from benchmarks.accuracy import relative_error, rms_error
from benchmarks.models import noise
from benchmarks.tensor_files import Inputs
from benchmarks.verdicts import Verdict, at_roundings, by_pieces, feeding, ort_session

HELLO_WORLD = [0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0]  # In phonemes.
NUDGES, NUDGE = 6, 1e-5
NOISE_ALLOWANCE = 1.5
# A phoneme lasts a whole number of frames, and a tie can move it by one.
LENGTH_ALLOWANCE = 0.05


def _feed(style_factor: float = 1) -> Inputs:
    style = 0.02 * style_factor * noise(1, 256).astype(np.float64)
    return {
        "input_ids": np.array([HELLO_WORLD]),
        "style": style.astype(np.float32),
        "speed": np.ones(1, np.float32),
    }


def _loudness(waveform: NDArray[Any]) -> list[NDArray[np.generic]]:
    """In 32 bands at 128 evenly spread times, whatever the phases."""
    windows = np.lib.stride_tricks.sliding_window_view(waveform.ravel(), 1024)
    chosen = windows[np.linspace(0, len(windows) - 1, 128).astype(int)]
    power = np.abs(np.fft.rfft(chosen * np.hanning(1024))[:, :512]) ** 2
    return [power.reshape(128, 32, -1).sum(axis=2) ** 0.25]


def _nudges(graph: onnx.GraphProto) -> list[Inputs]:
    """Feeds in which the style is slightly off, and so are some gains that come before the style is used."""
    name = next(node.input[1] for node in graph.node if node.op_type == "LayerNormalization")
    gains = onnx.numpy_helper.to_array(next(weight for weight in graph.initializer if weight.name == name))
    graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, gains.shape))
    factors = 1 + NUDGE * noise(NUDGES, gains.size).astype(np.float32)
    return [_feed(float(row[0])) | {name: gains * row} for row in factors]


def check_speech(path: Path) -> Verdict:
    ours = cuelight.InferenceSession(path).run(None, _feed())[0]
    model = onnx.load(path)
    feeds = [_feed(), _feed(-1), *_nudges(model.graph)]
    theirs, *others = feeding(*feeds)(ort_session(model.SerializeToString()))
    distance, other_voice, *nudged = (
        rms_error(_loudness(sound), _loudness(theirs)) for sound in (ours, *others)
    )
    limit = NOISE_ALLOWANCE * max(nudged)
    lasts_as_long = abs(ours.size / theirs.size - 1) <= LENGTH_ALLOWANCE
    remark = (
        f"{ours.size} samples, ORT {theirs.size}; loudness from ORT's: {distance:.2f}, "
        f"ORT nudged {max(nudged):.2f}, limit {limit:.2f}, another voice {other_voice:.2f}"
    )
    return Verdict(
        relative_error([ours], [theirs]), lasts_as_long and distance <= limit < other_voice, remark
    )


def _at_phases_and_roundings(node: onnx.NodeProto) -> Sequence[str]:
    # The source's phase is thousands of radians, and the spectrum has bins so near zero that theirs is noise.
    if node.op_type == "Sin" and "m_source" in node.name:
        return list(node.input)
    if node.op_type == "STFT":
        return list(node.output)
    if node.op_type == "DynamicQuantizeLSTM":
        return [node.input[0], *node.output]
    return at_roundings(node)


def check_speech_in_pieces(model: Path) -> Verdict:
    return by_pieces(model, _feed(), _at_phases_and_roundings)
