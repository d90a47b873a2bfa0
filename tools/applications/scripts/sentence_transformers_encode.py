"""sentence_transformers_encode.py MODEL_FOLDER: embeds queries and documents."""

import sys

# sentence-transformers would import this during the load, whose time is measured.
import optimum.onnxruntime.modeling_ort  # noqa: F401
from sentence_transformers import SentenceTransformer

from applications.measuring import measure
from applications.texts import queries_and_documents

measure(
    lambda: SentenceTransformer(sys.argv[1], backend="onnx"),
    lambda model, texts: model.encode(texts),
    queries_and_documents(),
)
