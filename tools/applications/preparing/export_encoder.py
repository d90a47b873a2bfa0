"""export_encoder.py FOLDER: saves a model for the ONNX backend of sentence-transformers."""

import sys

from sentence_transformers import SentenceTransformer

model = SentenceTransformer(
    "sentence-transformers/all-MiniLM-L12-v2", backend="onnx", model_kwargs={"export": True}
)
model.save_pretrained(sys.argv[1])
