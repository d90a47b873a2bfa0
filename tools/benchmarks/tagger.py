"""A bidirectional LSTM that tags each word of a sentence, with seeded random weights."""

from pathlib import Path

import numpy as np
import onnx

from benchmarks.models import cached
from benchmarks.network_builder import Network
from benchmarks.tensor_files import Inputs

WORDS, LENGTH, WIDTH, HIDDEN, TAGS = 10000, 64, 128, 256, 20


def _save(path: Path) -> None:
    network = Network()
    add = network.add

    def weight(*shape: int) -> str:
        return network.constant(network.random.uniform(-0.1, 0.1, shape).astype(np.float32))

    x = add("Gather", weight(WORDS, WIDTH), "words")
    for width in (WIDTH, 2 * HIDDEN):
        weights = weight(2, 4 * HIDDEN, width), weight(2, 4 * HIDDEN, HIDDEN), weight(2, 8 * HIDDEN)
        y = add("LSTM", x, *weights, direction="bidirectional", hidden_size=HIDDEN)
        x = add("Reshape", add("Transpose", y, perm=[0, 2, 1, 3]), network.constant([0, 0, -1]))
    scores = add("Add", add("MatMul", x, weight(2 * HIDDEN, TAGS)), weight(TAGS))
    words = onnx.helper.make_tensor_value_info("words", onnx.TensorProto.INT64, [LENGTH, 1])
    network.save(path, words, scores, [LENGTH, 1, TAGS])


def tagger() -> Path:
    return cached("tagger.onnx", _save)


def tagger_inputs() -> Inputs:
    return {"words": np.random.default_rng(0).integers(0, WORDS, (LENGTH, 1))}
