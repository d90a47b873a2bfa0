"""What is measured against other engines. A new row is one entry here, and its model in models.py."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import image_models, models
from benchmarks.generation import CACHE
from benchmarks.quantized_models import qdq
from benchmarks.real_files import converted, converted_minilm, exported
from benchmarks.tagger import tagger, tagger_inputs
from benchmarks.tensor_files import Inputs


@dataclass(frozen=True)
class Row:
    model: Callable[[], Path]
    inputs: Callable[[], Inputs]
    target: float = 1  # For our speed over ONNX Runtime's,
    must_beat_both: bool = False  # or over the faster engine's.
    # One run; one token of a generation; or from a model's file, for us its plan, to its first answer.
    # These are "run", "generate" and "start". "bf16" is a run that may round to that, where an engine can.
    # Any other is the name of some traffic_inputs.
    task: str = "run"
    is_model: bool = True  # It counts towards the mean.
    amplifies_rounding: bool = False  # So right engines differ, and other checks cover the model.
    is_judged_by_ort_alone: bool = False  # OpenVINO lowers its precision.


def _image(name: str, side: int = 224) -> Inputs:
    return {name: models.noise(1, 3, side, side)}


def _middle_token() -> Inputs:
    past = 48
    cache: Inputs = dict.fromkeys(CACHE, np.zeros((1, 12, past, 64), np.float32))
    ones = partial(np.ones, dtype=np.int64)
    return cache | {
        "input_ids": ones((1, 1)),
        "attention_mask": ones((1, past + 1)),
        "position_ids": ones((1, 1)),
    }


def _light(name: str) -> Row:
    return Row(partial(image_models.light, name), partial(_image, "image"), 1.1)


_SENTENCE = partial(models.minilm_inputs, 1, 128)
SMALL_NETWORKS = {
    **{name: _light(name) for name in ("squeezenet", "densenet121", "shufflenet", "inception_v1")},
    "mobilenet_v2": Row(image_models.mobilenet_v2, partial(_image, "image"), 1.1),
}


def _qdq(model: Callable[[], Path], inputs: Callable[[], Inputs]) -> Row:
    return Row(partial(qdq, model, inputs), inputs, 1.1, True, amplifies_rounding=True)


def _minilm_as(form: str) -> Row:
    return Row(partial(converted_minilm, form), _SENTENCE, 1.2, True, amplifies_rounding=True)


_LARGE_IMAGE = partial(_image, "image", 640)
LOW_PRECISION = {
    "minilm-int8": _minilm_as("int8-dynamic"),
    "minilm-int8-channels": _minilm_as("int8-channels"),
    "minilm-4-bits": Row(
        partial(converted, "minilm", "q4"), _SENTENCE, 1.2, True, is_judged_by_ort_alone=True
    ),
    "minilm-4-bits-level-4": Row(
        partial(converted, "minilm", "q4-level4"), _SENTENCE, 1.2, True, amplifies_rounding=True
    ),
    "minilm-float16": _minilm_as("float16"),
    "minilm-bf16": Row(models.minilm, _SENTENCE, 1, True, "bf16", amplifies_rounding=True),
    "resnet50-qdq": _qdq(models.resnet50, partial(models.resnet50_inputs, 1)),
    "mobilenet_v2-qdq": _qdq(image_models.mobilenet_v2, partial(_image, "image")),
    "yolov8n-qdq": _qdq(image_models.yolov8n, _LARGE_IMAGE),
}
ROWS = {
    "resnet50": Row(models.resnet50, partial(models.resnet50_inputs, 1), 1.15),
    "resnet50-batch-8": Row(models.resnet50, partial(models.resnet50_inputs, 8), 1.15),
    "minilm-128": Row(models.minilm, _SENTENCE, 1.15),
    "vit": Row(partial(exported, "vit", "dynamo"), partial(_image, "images"), 1.15),
    "minilm-16": Row(models.minilm, partial(models.minilm_inputs, 1, 16), 1.4),
    "distilgpt2": Row(partial(exported, "distilgpt2", "dynamo"), _middle_token, 1.2, task="generate"),
    **SMALL_NETWORKS,
    "yolov8n": Row(image_models.yolov8n, _LARGE_IMAGE, 1.1),
    "lstm-tagger": Row(tagger, tagger_inputs, 1.1, True),
    "wake-word": Row(
        lambda: models.wake_words() / "embedding_model.onnx",
        lambda: {"input_1": models.noise(1, 76, 32, 1)},
        1.1,
        True,
    ),
    **LOW_PRECISION,
    "chain-1000": Row(models.chain, partial(models.random_input, 1, 16), 2, is_model=False),
    "one-node": Row(models.one_node, models.one_node_inputs, is_model=False),
    "resnet50-start": Row(
        models.resnet50, partial(models.resnet50_inputs, 1), 3, task="start", is_model=False
    ),
    "minilm-start": Row(models.minilm, _SENTENCE, 3, task="start", is_model=False),
}
