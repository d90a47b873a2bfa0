"""optimum_continue.py MODEL_FOLDER: continues texts with a causal language model and its cache."""

import sys

from optimum.onnxruntime import ORTModelForCausalLM
from transformers import AutoTokenizer

from applications.measuring import measure
from applications.texts import batches, sentences

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1], padding_side="left")
tokenizer.pad_token = tokenizer.eos_token


def continue_texts(model: ORTModelForCausalLM, texts: list[str]) -> object:
    prompts = tokenizer(texts, padding=True, return_tensors="pt")
    return model.generate(**prompts, max_new_tokens=32, pad_token_id=tokenizer.pad_token_id).tolist()


# After a whole sentence, the model writes only empty lines.
openings = [text[: len(text) // 2].rpartition(" ")[0] for text in sentences()]
measure(
    lambda: ORTModelForCausalLM.from_pretrained(sys.argv[1]),
    continue_texts,
    batches(openings, [1, 1, 1, 1, 4]),
)
