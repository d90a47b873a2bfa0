"""What is measured against other engines. A new row is one entry here, and its model in models.py."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import image_models, models
from benchmarks.generation import CACHE
from benchmarks.real_files import converted_minilm, exported
from benchmarks.tensor_files import Inputs


@dataclass(frozen=True)
class Row:
    model: Callable[[], Path]
    inputs: Callable[[], Inputs]
    target: float = 1  # For our speed over ONNX Runtime's.
    # One run; one token of a generation; or from a model's file, for us its plan, to its first answer.
    # These are "run", "generate" and "start". Any other is the name of some traffic_inputs.
    task: str = "run"
    is_model: bool = True  # It counts towards the mean.
    amplifies_rounding: bool = False  # So right engines differ, and other checks cover the model.


def _image(name: str) -> Inputs:
    return {name: models.noise(1, 3, 224, 224)}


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
ROWS = {
    "resnet50": Row(models.resnet50, partial(models.resnet50_inputs, 1), 1.15),
    "resnet50-batch-8": Row(models.resnet50, partial(models.resnet50_inputs, 8), 1.15),
    "minilm-128": Row(models.minilm, _SENTENCE, 1.15),
    "vit": Row(partial(exported, "vit", "dynamo"), partial(_image, "images"), 1.15),
    "minilm-16": Row(models.minilm, partial(models.minilm_inputs, 1, 16), 1.4),
    "distilgpt2": Row(partial(exported, "distilgpt2", "dynamo"), _middle_token, 1.2, "generate"),
    **SMALL_NETWORKS,
    "minilm-int8": Row(partial(converted_minilm, "int8-dynamic"), _SENTENCE, amplifies_rounding=True),
    "chain-1000": Row(models.chain, partial(models.random_input, 1, 16), 2, is_model=False),
    "one-node": Row(models.one_node, models.one_node_inputs, is_model=False),
    "resnet50-start": Row(models.resnet50, partial(models.resnet50_inputs, 1), 3, "start", is_model=False),
    "minilm-start": Row(models.minilm, _SENTENCE, 3, "start", is_model=False),
}
