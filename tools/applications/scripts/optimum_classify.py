"""optimum_classify.py MODEL_FOLDER: finds the sentiment of texts, with the tensors bound in place."""

import sys

from optimum.onnxruntime import ORTModelForSequenceClassification
from transformers import AutoTokenizer

from applications.measuring import measure
from applications.texts import batches, paragraphs

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])


def classify(model: ORTModelForSequenceClassification, texts: list[str]) -> object:
    logits = model(**tokenizer(texts, padding=True, return_tensors="pt")).logits
    return {"labels": logits.argmax(-1).tolist(), "probabilities": logits.softmax(-1).numpy()}


measure(
    lambda: ORTModelForSequenceClassification.from_pretrained(sys.argv[1], use_io_binding=True),
    classify,
    batches(paragraphs(), [1] * 30 + [2, 4, 8, 16]),
)
