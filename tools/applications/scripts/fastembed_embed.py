"""fastembed_embed.py MODEL_FOLDER: embeds queries and documents."""

import sys

from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

from applications.measuring import measure
from applications.texts import queries_and_documents

NAME = "Xenova/all-MiniLM-L6-v2"

TextEmbedding.add_custom_model(
    NAME, PoolingType.MEAN, normalization=True, sources=ModelSource(hf=NAME), dim=384, model_file="model.onnx"
)
measure(
    lambda: TextEmbedding(NAME, specific_model_path=sys.argv[1]),
    lambda model, texts: list(model.embed(texts)),
    queries_and_documents(),
)
