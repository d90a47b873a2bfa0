"""Runs real models in cuelight and in ONNX Runtime (ORT), and compares their answers.

The first run downloads and exports them. The exit status is 3 if an answer differs, and 1 if a model is
refused or cannot be had. docs/accuracy.md gives the method.
"""

import argparse
import functools
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

import cuelight
from benchmarks.accuracy import TOLERANCE, relative_error, rms_error
from benchmarks.generation import PAD, Prompt, carrying_the_cache, generate, states_for
from benchmarks.huge_model import save_huge_model
from benchmarks.models import HubUnreachableError, minilm, minilm_inputs, noise
from benchmarks.real_files import CONVERSIONS, NotExportedError, converted_minilm, exported
from benchmarks.tensor_files import Inputs

Arrays = list[NDArray[np.generic]]

# Engines that break one tie differently go on to make different noise, but the same amount of it.
LOSS_ALLOWANCE = 1.25

NEW_TOKENS = 50
PROMPT = [464, 1266, 835, 284, 2193, 257, 649, 3303, 318]
PROMPTS = ([PROMPT], [PROMPT[:7], [PAD] * 3 + [7454, 2402, 257, 640]])


@dataclass(frozen=True)
class Verdict:
    error: float  # The largest, over the largest value that was expected.
    matches: bool
    remark: str = ""


def ort_session(model: Path | bytes) -> Any:
    options = onnxruntime.SessionOptions()
    # Without this, ORT's int8 products saturate on processors that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def answers(session: Any, feeds: Sequence[Inputs]) -> Arrays:
    return [output for feed in feeds for output in session.run(None, feed)]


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
    model, feeds = exported(name, exporter), FEEDS[name]()
    error = relative_error(
        answers(cuelight.InferenceSession(model), feeds), answers(ort_session(model), feeds)
    )
    return Verdict(error, error <= TOLERANCE)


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


def check_conversion(form: str) -> Verdict:
    model, feeds = converted_minilm(form), [minilm_inputs(1, 128), minilm_inputs(3, 37)]
    ours, theirs = answers(cuelight.InferenceSession(model), feeds), answers(ort_session(model), feeds)
    exact = answers(ort_session(minilm()), feeds)
    our_loss, their_loss = rms_error(ours, exact), rms_error(theirs, exact)
    limit = LOSS_ALLOWANCE * their_loss
    remark = f"from float32: {our_loss:.2e}, ORT {their_loss:.2e}, limit {limit:.2e}"
    return Verdict(relative_error(ours, theirs), our_loss <= limit < 1, remark)


def check_between_quantisers(form: str) -> Verdict:
    """With ORT's codes in place of each quantiser, no tie can be broken differently."""
    model, feed = onnx.load(converted_minilm(form)), minilm_inputs(3, 37)
    graph = model.graph
    quantisers = [node for node in graph.node if node.op_type.endswith("QuantizeLinear")]
    names = [name for node in quantisers for name in node.output]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    codes = dict(zip(names, ort_session(model.SerializeToString()).run(names, feed), strict=True))

    del graph.output[-len(names) :]
    for name in dict.fromkeys(node.input[0] for node in quantisers):
        graph.output.add(name=name)
    for name, values in codes.items():
        dtype = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, values.shape))
    for node in quantisers:
        graph.node.remove(node)
    cut, feeds = model.SerializeToString(), [feed | codes]
    ours, theirs = cuelight.InferenceSession(cut), ort_session(cut)
    error = relative_error(answers(ours, feeds), answers(theirs, feeds))
    return Verdict(
        error, error <= TOLERANCE, f"at the inputs of {len(quantisers)} quantisers, and at the end"
    )


def check_huge() -> Verdict:
    with tempfile.TemporaryDirectory() as folder:
        model, feed, expected = save_huge_model(Path(folder))
        outputs = cuelight.InferenceSession(model).run(None, feed)
        cuelight.compile(model, plan := model.with_suffix(".plan"))
        outputs += cuelight.InferenceSession(plan).run(None, feed)
    error = relative_error(outputs, [expected] * 2)
    return Verdict(error, error == 0, "from its file and from a plan, against NumPy")


def all_checks() -> dict[tuple[str, str], Callable[[], Verdict]]:
    checks: dict[tuple[str, str], Callable[[], Verdict]] = {}
    for name in (*FEEDS, "distilgpt2"):
        check = check_generation if name == "distilgpt2" else functools.partial(check_export, name)
        # From opset 23 on, the exporter writes Attention as one node.
        newer = ["dynamo-23"] if name.startswith("distil") else []
        for exporter in ("torchscript", "dynamo", *newer):
            checks[name, exporter] = functools.partial(check, exporter)
    for form in CONVERSIONS:
        checks["minilm", form] = functools.partial(check_conversion, form)
        if form.startswith("int8"):
            checks["minilm-cut", form] = functools.partial(check_between_quantisers, form)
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
    except (HubUnreachableError, subprocess.CalledProcessError) as error:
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
