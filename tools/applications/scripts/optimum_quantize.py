"""optimum_quantize.py MODEL_FOLDER: makes an int8 model with ORTQuantizer, and classifies reviews with it."""

import hashlib
import itertools
import sys
import tempfile
from pathlib import Path

from optimum.onnxruntime import AutoQuantizationConfig, ORTModelForSequenceClassification, ORTQuantizer
from transformers import AutoTokenizer

from applications.measuring import measure
from applications.texts import batches

PRAISE = [
    "A wonderful film.",
    "The cast is superb, and the ending moved me to tears.",
    "I loved every minute of it, from the clever opening to the last, beautifully shot scene by the sea.",
    "Funny, warm and far better than the book.",
]
BLAME = [
    "Dreadful.",
    "The plot makes no sense, and the jokes fall flat.",
    "We left after an hour, bored by the wooden acting and annoyed by music that never stops.",
    "A waste of a fine cast and of my evening.",
]

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
written = hashlib.sha256()


def load() -> ORTModelForSequenceClassification:
    # Seven bits for the weights, as int8 products may saturate on processors that lack VNNI.
    configuration = AutoQuantizationConfig.avx2(is_static=False, reduce_range=True)
    with tempfile.TemporaryDirectory() as folder:
        ORTQuantizer.from_pretrained(sys.argv[1]).quantize(configuration, save_dir=folder)
        written.update(Path(folder, "model_quantized.onnx").read_bytes())
        return ORTModelForSequenceClassification.from_pretrained(folder, file_name="model_quantized.onnx")


def classify(model: ORTModelForSequenceClassification, texts: list[str]) -> object:
    # The logits depend on how an engine breaks ties when it rounds the activations.
    logits = model(**tokenizer(texts, padding=True, return_tensors="np")).logits
    return {"labels": logits.argmax(-1).tolist(), "file": written.hexdigest()}


reviews = [
    " ".join(parts)
    for count in (1, 2, 3, 4)
    for opinions in (PRAISE, BLAME)
    for parts in itertools.permutations(opinions, count)
]
measure(load, classify, batches(reviews, [1] * 66 + [2, 4, 8, 16, 32]))
