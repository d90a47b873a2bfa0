"""optimum_translate.py MODEL_FOLDER [--io-binding]: translates with T5 and its cache."""

import sys

from optimum.onnxruntime import ORTModelForSeq2SeqLM
from transformers import AutoTokenizer

from applications.measuring import measure
from applications.texts import batches, sentences

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])


def translate(model: ORTModelForSeq2SeqLM, request: tuple[list[str], int]) -> object:
    texts, beams = request
    prompts = [f"translate English to German: {text}" for text in texts]
    tokens = tokenizer(prompts, padding=True, return_tensors="pt")
    return model.generate(**tokens, max_new_tokens=64, num_beams=beams).tolist()


*greedy, searched = batches(sentences(), [1, 1, 1, 1, 1, 1, 2, 4, 1])
measure(
    lambda: ORTModelForSeq2SeqLM.from_pretrained(sys.argv[1], use_io_binding="--io-binding" in sys.argv),
    translate,
    [*((texts, 1) for texts in greedy), (searched, 4)],
)
