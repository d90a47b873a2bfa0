"""optimum_optimize.py MODEL_FOLDER: fuses a model with ORTOptimizer, and runs the result."""

import collections
import sys
import tempfile

import onnx
from optimum.onnxruntime import AutoOptimizationConfig, ORTModelForFeatureExtraction, ORTOptimizer
from transformers import AutoTokenizer

from applications.measuring import measure
from applications.texts import queries_and_documents

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
operators: collections.Counter[str] = collections.Counter()


def load() -> ORTModelForFeatureExtraction:
    with tempfile.TemporaryDirectory() as folder:
        ORTOptimizer.from_pretrained(sys.argv[1]).optimize(AutoOptimizationConfig.O2(), save_dir=folder)
        operators.update(node.op_type for node in onnx.load(f"{folder}/model_optimized.onnx").graph.node)
        return ORTModelForFeatureExtraction.from_pretrained(folder, file_name="model_optimized.onnx")


def features(model: ORTModelForFeatureExtraction, texts: list[str]) -> object:
    outputs = model(**tokenizer(texts, padding=True, truncation=True, return_tensors="np"))
    return {"features": outputs.last_hidden_state, "operators": operators}


measure(load, features, queries_and_documents())
