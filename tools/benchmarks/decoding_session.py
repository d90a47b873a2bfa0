"""One engine with one language model, in a process of its own: decoding_session.py ENGINE MODEL THREADS.

It loads the model and prints its version as a line of JSON. Each line of its input has a prompt, a number of
steps and of seconds. It reads the prompt and decodes greedily, again and again for that long, and answers
with the median speeds and the tokens.
"""

import ctypes
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

OURS, GENAI, LLAMA = "cuelight", "onnxruntime-genai", "llama.cpp"

# Takes a prompt and the most tokens in all, and sets up a conversation. Each item then costs one step: first
# the prompt, and then the token before.
Start = Callable[[list[int], int], Iterator[int]]


def greedily(feed: Callable[[list[int]], Any], tokens: list[int]) -> Iterator[int]:
    while True:
        tokens = [int(feed(tokens).argmax())]
        yield tokens[0]


def load_cuelight(folder: str, threads: int) -> tuple[str, Start]:
    import cuelight

    model = cuelight.LanguageModel(folder, threads=threads)
    return cuelight.__version__, lambda prompt, _length: greedily(model.conversation().feed, prompt)


def load_genai(folder: str, threads: int) -> tuple[str, Start]:
    import onnxruntime_genai as genai

    config = genai.Config(folder)
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
    model = genai.Model(config)

    def steps(generator: Any, prompt: list[int]) -> Iterator[int]:
        generator.append_tokens(prompt)
        while True:
            generator.generate_next_token()
            yield int(generator.get_next_tokens()[0])

    def start(prompt: list[int], length: int) -> Iterator[int]:
        settings = genai.GeneratorParams(model)
        # The least length keeps an end token from ending the timing.
        settings.set_search_options(do_sample=False, max_length=length, min_length=length)
        return steps(genai.Generator(model, settings), prompt)

    return genai.__version__, start


def load_llama(file: str, threads: int) -> tuple[str, Start]:
    import llama_cpp as llama

    llama._logger.set_verbose(False)
    llama.llama_backend_init()
    if not (model := llama.llama_model_load_from_file(file.encode(), llama.llama_model_default_params())):
        sys.exit(f"llama.cpp cannot load {file}")
    vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
    contexts: dict[int, Any] = {}

    def start(prompt: list[int], length: int) -> Iterator[int]:
        if length not in contexts:
            settings = llama.llama_context_default_params()
            settings.n_ctx = settings.n_batch = length
            settings.n_threads = settings.n_threads_batch = threads
            contexts[length] = llama.llama_init_from_model(model, settings)
        context = contexts[length]
        llama.llama_memory_clear(llama.llama_get_memory(context), False)

        def feed(tokens: list[int]) -> Any:
            array = (ctypes.c_int32 * len(tokens))(*tokens)
            if status := llama.llama_decode(context, llama.llama_batch_get_one(array, len(tokens))):
                sys.exit(f"llama_decode failed with {status}")
            return np.ctypeslib.as_array(llama.llama_get_logits_ith(context, -1), (vocabulary,))

        return greedily(feed, prompt)

    return f"of llama-cpp-python {llama.__version__}", start


LOADERS = {OURS: load_cuelight, GENAI: load_genai, LLAMA: load_llama}


def timed(start: Start, prompt: list[int], steps: int, seconds: float) -> dict[str, Any]:
    prompt_speeds: list[float] = []
    decoding_speeds: list[float] = []
    end = time.perf_counter() + seconds
    while not prompt_speeds or time.perf_counter() < end:
        stream = start(prompt, len(prompt) + steps + 1)
        began = time.perf_counter()
        tokens = [next(stream)]
        read = time.perf_counter()
        tokens += [next(stream) for _ in range(steps)]
        decoding_speeds.append(steps / (time.perf_counter() - read))
        prompt_speeds.append(len(prompt) / (read - began))
    speeds = {"prompt": statistics.median(prompt_speeds), "decoding": statistics.median(decoding_speeds)}
    return speeds | {"tokens": tokens}


def main(engine: str, model: str, threads: str) -> None:
    version, start = LOADERS[engine](model, int(threads))
    print(json.dumps({"version": version}), flush=True)
    for line in sys.stdin:
        print(json.dumps(timed(start, **json.loads(line))), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
