"""optimum_features.py MODEL_FOLDER: computes a vector for each token of some texts."""

import sys

from optimum.onnxruntime import ORTModelForFeatureExtraction
from transformers import AutoTokenizer

from applications.measuring import measure
from applications.texts import queries_and_documents

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])


def features(model: ORTModelForFeatureExtraction, texts: list[str]) -> object:
    return model(**tokenizer(texts, padding=True, truncation=True, return_tensors="np")).last_hidden_state


measure(lambda: ORTModelForFeatureExtraction.from_pretrained(sys.argv[1]), features, queries_and_documents())
