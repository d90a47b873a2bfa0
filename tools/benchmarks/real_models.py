"""Runs real models in cuelight and in ONNX Runtime (ORT), and compares their answers.

The first run downloads and exports them. The exit status is 3 if an answer differs, and 1 if a model is
refused or cannot be had. docs/accuracy.md gives the method.
"""

import argparse
import functools
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import cuelight
from benchmarks.accuracy import TOLERANCE, relative_error
from benchmarks.classical_models import PIPELINES, pipeline_error
from benchmarks.generation import PAD, Prompt, carrying_the_cache, generate, states_for
from benchmarks.huge_model import save_huge_model
from benchmarks.models import HubUnreachableError, minilm, minilm_inputs, noise
from benchmarks.real_decoder import DECODER_CHECKS
from benchmarks.real_files import (
    CONVERSIONS,
    NotConvertedError,
    NotExportedError,
    converted,
    converted_minilm,
    exported,
    published,
    qoperator_resnet,
)
from benchmarks.real_speech import check_speech, check_speech_in_pieces
from benchmarks.tensor_files import Inputs
from benchmarks.verdicts import (
    Arrays,
    Verdict,
    at_roundings,
    by_error,
    by_loss,
    by_pieces,
    feeding,
    ort_session,
)

Checks = dict[tuple[str, str], Callable[[], Verdict]]

NEW_TOKENS = 50
PROMPT = [464, 1266, 835, 284, 2193, 257, 649, 3303, 318]
PROMPTS = ([PROMPT], [PROMPT[:7], [PAD] * 3 + [7454, 2402, 257, 640]])


def sentences(batch: int, length: int) -> Inputs:
    inputs = minilm_inputs(batch, length)
    del inputs["token_type_ids"]
    return inputs


FEEDS: dict[str, Callable[[], list[Inputs]]] = {
    "resnet18": lambda: [{"images": noise(1, 3, 224, 224)}, {"images": noise(3, 3, 161, 203)}],
    "vit": lambda: [{"images": noise(batch, 3, 224, 224)} for batch in (1, 3)],
    "distilbert": lambda: [sentences(1, 128), sentences(3, 37)],
    "whisper-encoder": lambda: [{"features": noise(batch, 80, 3000)} for batch in (1, 2)],
    "whisper-decoder": lambda: [
        sentences(batch, length) | {"heard": noise(batch, 1500, 384)} for batch, length in ((1, 1), (3, 13))
    ],
}


def check_export(name: str, exporter: str) -> Verdict:
    return by_error(exported(name, exporter), feeding(*FEEDS[name]()))


def generate_with_states(model: Path, prompt: Prompt) -> Arrays:
    session = cuelight.InferenceSession(model, states=states_for(prompt))
    return generate(lambda feed: session.run(["logits"], feed)[0], prompt, NEW_TOKENS)


def generate_with_ort(model: Path, prompt: Prompt) -> Arrays:
    session = ort_session(model)
    return generate(carrying_the_cache(lambda feed: session.run(None, feed), prompt), prompt, NEW_TOKENS)


def check_generation(exporter: str) -> Verdict:
    model = exported("distilgpt2", exporter)
    ours = [scores for prompt in PROMPTS for scores in generate_with_states(model, prompt)]
    theirs = [scores for prompt in PROMPTS for scores in generate_with_ort(model, prompt)]
    same = np.concatenate(ours).argmax(axis=1) == np.concatenate(theirs).argmax(axis=1)
    error = relative_error(ours, theirs)
    return Verdict(error, error <= TOLERANCE and same.all(), f"{same.sum()} of {same.size} tokens are ORT's")


def decoder_feeds(session: Any, batch: int, lengths: tuple[int, ...]) -> list[Inputs]:
    """Steps of so many random tokens each. The first has an empty cache, and the others lack theirs."""
    random, ports = np.random.default_rng(0), session.get_inputs()
    feeds: list[Inputs] = []
    for length, total in zip(lengths, np.cumsum(lengths), strict=True):
        feed = {
            "input_ids": random.integers(1000, 30000, (batch, length)),
            "attention_mask": np.ones((batch, total), np.int64),
            "position_ids": np.tile(np.arange(total - length, total), (batch, 1)),
        }
        feeds.append({port.name: feed[port.name] for port in ports if port.name in feed})
    open_sizes = {"batch": batch, "batch_size": batch, "kv_cache_dim": 64}  # The only other is the length.
    for port in ports[len(feeds[0]) :]:
        shape = [size if isinstance(size, int) else open_sizes.get(size, 0) for size in port.shape]
        feeds[0][port.name] = np.zeros(shape, np.float32)
    return feeds


def decode(session: Any) -> Arrays:
    """The logits of a prompt and of further tokens, which do not depend on what the model would choose."""
    cache_names = [port.name for port in session.get_inputs() if port.name.startswith("past")]
    scores = []
    for batch, lengths in ((1, (40, 1, 1, 1, 1, 1, 1)), (2, (7, 1, 1))):
        cache: Inputs = {}
        for feed in decoder_feeds(session, batch, lengths):
            logits, *presents = session.run(None, feed | cache)
            cache = dict(zip(cache_names, presents, strict=True))
            scores.append(logits)
    return scores


def check_decoder_in_pieces(model: Path) -> Verdict:
    return by_pieces(model, decoder_feeds(ort_session(model), 1, (21,))[0], at_roundings)


def encode(session: Any) -> Arrays:
    return feeding(minilm_inputs(1, 128), minilm_inputs(3, 37))(session)


def rounded_minilm_checks(form: str, model: Callable[[], Path]) -> Checks:
    checks: Checks = {("minilm", form): lambda: by_loss(model(), minilm(), encode)}
    if form != "float16":
        checks["minilm-cut", form] = lambda: by_pieces(model(), minilm_inputs(3, 37), at_roundings)
    return checks


def minilm_checks() -> Checks:
    checks: Checks = {
        ("minilm", "hub"): lambda: by_error(minilm(), encode),
        ("minilm", "optimised"): lambda: by_error(converted("minilm", "minilm-optimised"), encode),
        ("minilm", "q4"): lambda: by_error(converted("minilm", "q4"), encode),
        ("minilm", "bnb4"): lambda: by_error(converted("minilm", "bnb4"), encode),
    }
    checks |= rounded_minilm_checks("hub-quantized", lambda: published("minilm", "model_quantized"))
    checks |= rounded_minilm_checks("q8-level4", lambda: converted("minilm", "q8-level4"))
    for form in CONVERSIONS:
        checks |= rounded_minilm_checks(form, functools.partial(converted_minilm, form))
    return checks


def published_checks() -> Checks:
    images = {"images": noise(3, 3, 224, 224)[:, ::-1].copy()}  # Not those of the calibration.
    smollm2, kokoro = functools.partial(converted, "smollm2"), functools.partial(published, "kokoro")
    return {
        ("bert", "optimised"): lambda: by_error(converted("bert", "bert-optimised"), encode),
        ("gpt2", "optimised"): lambda: by_error(converted("gpt2", "gpt2-optimised"), decode),
        ("resnet18", "qoperator"): lambda: by_loss(
            qoperator_resnet(), exported("resnet18", "torchscript"), feeding(images)
        ),
        ("resnet18-cut", "qoperator"): lambda: by_pieces(qoperator_resnet(), images, at_roundings),
        ("smollm2", "int4-level1"): lambda: by_error(smollm2("genai-int4-level1"), decode),
        ("smollm2", "int4"): lambda: by_loss(smollm2("genai-int4"), smollm2("genai-int4-level1"), decode),
        ("smollm2-cut", "int4"): lambda: check_decoder_in_pieces(smollm2("genai-int4")),
        ("kokoro", "hub"): lambda: check_speech(kokoro("model")),
        ("kokoro-cut", "hub"): lambda: check_speech_in_pieces(kokoro("model")),
        ("kokoro", "hub-quantized"): lambda: check_speech(kokoro("model_quantized")),
        ("kokoro-cut", "hub-quantized"): lambda: check_speech_in_pieces(kokoro("model_quantized")),
    }


def check_pipeline(library: str, form: str) -> Verdict:
    error = pipeline_error(library, form, cuelight.InferenceSession, ort_session)
    return Verdict(error, error <= TOLERANCE)


def check_huge() -> Verdict:
    with tempfile.TemporaryDirectory() as folder:
        model, feed, expected = save_huge_model(Path(folder))
        outputs = cuelight.InferenceSession(model).run(None, feed)
        cuelight.compile(model, plan := model.with_suffix(".plan"))
        outputs += cuelight.InferenceSession(plan).run(None, feed)
    error = relative_error(outputs, [expected] * 2)
    return Verdict(error, error == 0, "from its file and from a plan, against NumPy")


def all_checks() -> Checks:
    checks: Checks = {}
    for name in (*FEEDS, "distilgpt2"):
        check = check_generation if name == "distilgpt2" else functools.partial(check_export, name)
        # From opset 23 on, the exporter writes Attention as one node.
        newer = ["dynamo-23"] if name.startswith("distil") else []
        for exporter in ("torchscript", "dynamo", *newer):
            checks[name, exporter] = functools.partial(check, exporter)
    checks |= minilm_checks() | published_checks() | DECODER_CHECKS
    checks |= {row: functools.partial(check_pipeline, *row) for row in PIPELINES}
    checks["huge", "external-data"] = check_huge
    return checks


def outcome(check: Callable[[], Verdict]) -> tuple[int, str, str]:
    """An exit status, and the columns of the error and the result."""
    try:
        verdict = check()
    except NotExportedError as error:
        return 0, "", f"not exported: {error}"
    except cuelight.Error as error:
        return 1, "", f"REFUSED: {error}"
    except (HubUnreachableError, NotConvertedError, subprocess.CalledProcessError) as error:
        return 1, "", f"NOT PREPARED: {error}"
    result = ("matches" if verdict.matches else "DIFFERS") + (verdict.remark and f"; {verdict.remark}")
    return 0 if verdict.matches else 3, f"{verdict.error:.1e}", result


def print_row(model: str, form: str, error: str, result: str) -> None:
    print(f"{model:<17}{form:<15}{error:<9}{result}", flush=True)


def main() -> int:
    checks = all_checks()
    known = list(dict.fromkeys(word for words in zip(*checks, strict=True) for word in words))
    parser = argparse.ArgumentParser(prog="tools/dev models", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"only the rows that have one of these: {', '.join(known)}")
    names = set(parser.parse_args().names or known)
    if unknown := names.difference(known):
        parser.error(f"there is no model or form '{min(unknown)}'; use {', '.join(known)}")

    print(f"cuelight {cuelight.__version__} against ONNX Runtime {onnxruntime.__version__}")
    print_row("model", "form", "error", "result")
    worst = 0
    for row, check in checks.items():
        if names.intersection(row):
            status, error, result = outcome(check)
            print_row(*row, error, result)
            worst = max(worst, status)
    return worst


if __name__ == "__main__":
    sys.exit(main())
