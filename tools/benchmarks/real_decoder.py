"""The long checks of generation, on SmolLM2-135M-Instruct as onnxruntime-genai's builder writes it."""

import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import cuelight
from benchmarks.accuracy import TOLERANCE, relative_error, rms_error, same_bits
from benchmarks.decoding import open_engine
from benchmarks.decoding_session import GENAI, greedily
from benchmarks.real_files import converted
from benchmarks.session import resident_mb
from benchmarks.tensor_files import Inputs
from benchmarks.verdicts import LOSS_ALLOWANCE, Arrays, Verdict, ort_session

STEPS = 100
QUESTIONS = (
    "Explain how a rainbow forms, step by step.",
    "Write a long story about a lighthouse keeper.",
    "What is the capital of France?",
    "Écris un poème sur l'été.",
    "List ten animals, and say where each lives.",
    "Write a Python function that sorts a list.",
    "Why is the sky blue? " * 40,
    "Hi",
)
SOAK_TOKENS, SOAK_CONVERSATION = 10_000, 1000
# The heap's own wandering. A leak of 256 bytes a token would be more.
SOAK_ALLOWANCE_MB = 2.0


def _folder(form: str) -> Path:
    return converted("smollm2", form).parent


def _prompt(model: cuelight.LanguageModel, question: str) -> list[int]:
    conversation = model.conversation()
    conversation.reply(question, max_new_tokens=0)
    return conversation.tokens


def _ort_feeder(
    folder: Path, before_step: Callable[[Inputs], object] = lambda _: None
) -> Callable[[list[int]], np.ndarray]:
    """Like Conversation.feed. `before_step` may change the step's inputs."""
    session = ort_session(folder / "model.onnx")
    empty = np.zeros((1, 3, 0, 64), np.float32)
    cache = {port.name: empty for port in session.get_inputs() if port.name.startswith("past")}

    def feed(tokens: list[int]) -> np.ndarray:
        mask = np.ones((1, next(iter(cache.values())).shape[2] + len(tokens)), np.int64)
        inputs = cache | {"input_ids": np.array([tokens]), "attention_mask": mask}
        before_step(inputs)
        logits, *presents = session.run(None, inputs)
        cache.update(zip(cache, presents, strict=True))
        return np.asarray(logits[0, -1])

    return feed


def _logits_along(feed: Callable[[list[int]], np.ndarray], prompt: list[int], tokens: list[int]) -> Arrays:
    return [feed(step) for step in (prompt, *([token] for token in tokens[:-1]))]


@functools.cache
def _unrounded_text() -> tuple[list[int], list[int]]:
    """A prompt, and the tokens that follow it in ORT without rounding."""
    exact = _folder("genai-int4-level1")
    prompt = _prompt(cuelight.LanguageModel(exact), QUESTIONS[0])
    return prompt, list(itertools.islice(greedily(_ort_feeder(exact), prompt), STEPS))


def _step_logits(form: str) -> tuple[Arrays, Arrays, Arrays]:
    """Ours and ORT's for that form, and ORT's without rounding."""
    ours = cuelight.LanguageModel(_folder(form)).conversation().feed
    feeds = (ours, _ort_feeder(_folder(form)), _ort_feeder(_folder("genai-int4-level1")))
    own, theirs, unrounded = (_logits_along(feed, *_unrounded_text()) for feed in feeds)
    return own, theirs, unrounded


def check_unrounded_steps() -> Verdict:
    ours, theirs, _ = _step_logits("genai-int4-level1")
    error = relative_error(ours, theirs)
    return Verdict(error, error <= TOLERANCE, f"at each of {STEPS} steps")


def _by_step(first: Arrays, second: Arrays) -> list[float]:
    return [rms_error([one], [other]) for one, other in zip(first, second, strict=True)]


def _spread(errors: list[float]) -> str:
    return f"median {np.median(errors):.2e}, worst {max(errors):.2e}"


def _change_last_bits(inputs: Inputs) -> None:
    for name in inputs:
        if name.startswith("past"):
            inputs[name] = (inputs[name].view(np.int32) ^ 1).view(np.float32)


def check_rounded_steps() -> Verdict:
    """No step may be further from ORT than its two accuracy levels are from each other at their worst."""
    ours, theirs, unrounded = _step_logits("genai-int4")
    changed = _logits_along(_ort_feeder(_folder("genai-int4"), _change_last_bits), *_unrounded_text())
    apart, levels = _by_step(ours, theirs), _by_step(theirs, unrounded)
    our_loss, their_loss = rms_error(ours, unrounded), rms_error(theirs, unrounded)
    remark = (
        f"in {STEPS} steps, from ORT: {_spread(apart)}; between its levels: {_spread(levels)}; "
        f"ORT from itself with its cache's last bits changed: {_spread(_by_step(changed, theirs))}; "
        f"from float32: {our_loss:.2e}, ORT {their_loss:.2e}"
    )
    matches = max(apart) <= max(levels) and our_loss <= LOSS_ALLOWANCE * their_loss
    return Verdict(relative_error(ours, theirs), matches, remark)


def check_single_steps() -> Verdict:
    """Likewise, but each of our steps starts from ORT's cache, so that differences do not add up."""
    folder = _folder("genai-int4")
    session = cuelight.InferenceSession(folder / "model.onnx")
    ours: Arrays = []
    feed = _ort_feeder(folder, lambda inputs: ours.append(session.run(["logits"], inputs)[0][0, -1]))
    theirs = _logits_along(feed, *_unrounded_text())
    unrounded = _logits_along(_ort_feeder(_folder("genai-int4-level1")), *_unrounded_text())
    apart, levels = _by_step(ours, theirs), _by_step(theirs, unrounded)
    remark = f"in {STEPS} steps, from ORT: {_spread(apart)}; between its levels: {_spread(levels)}"
    return Verdict(relative_error(ours, theirs), max(apart) <= max(levels), remark)


def _greedy_logits(conversation: cuelight.Conversation, tokens: list[int]) -> Iterator[np.ndarray]:
    for _ in range(STEPS):
        yield (logits := conversation.feed(tokens))
        tokens = [int(logits.argmax())]


def check_interleaving() -> Verdict:
    model = cuelight.LanguageModel(_folder("genai-int4"))

    def streams() -> Iterator[Iterator[np.ndarray]]:
        return (_greedy_logits(model.conversation(), _prompt(model, question)) for question in QUESTIONS)

    alone = [logits for stream in streams() for logits in stream]
    by_step = list(zip(*streams(), strict=True))
    mixed = [logits for conversation in zip(*by_step, strict=True) for logits in conversation]
    remark = f"the bits of {len(QUESTIONS)} conversations of {STEPS} steps, interleaved and alone"
    return Verdict(relative_error(mixed, alone), same_bits(mixed, alone), remark)


def check_memory() -> Verdict:
    """A cache grows with its conversation, so memory is read where conversations of one length end."""
    model = cuelight.LanguageModel(_folder("genai-int4"))
    conversation, sizes = model.conversation(), []
    for number in range(SOAK_TOKENS // SOAK_CONVERSATION):
        if number % 2:
            conversation.reset()
        else:
            conversation = model.conversation()
        for _ in itertools.islice(greedily(conversation.feed, [1000 + number]), SOAK_CONVERSATION):
            pass
        sizes.append(resident_mb())
    growth = max(sizes[2:]) - max(sizes[:2])  # The first two have been through both ways to begin.
    remark = f"MB after each {SOAK_CONVERSATION:,} tokens: {' '.join(f'{size:.1f}' for size in sizes)}"
    return Verdict(max(growth, 0) / sizes[0], growth <= SOAK_ALLOWANCE_MB, remark)


def check_text(form: str) -> Verdict:
    """Greedy texts may part only where ORT itself has our token within the engines' noise of its own."""
    folder = _folder(form)
    model, shared, worst = cuelight.LanguageModel(folder), [], 0.0
    with open_engine(GENAI, folder, model.session.threads) as (_, ask):
        for question in QUESTIONS:
            conversation, prompt = model.conversation(), _prompt(model, question)
            "".join(conversation.reply(question, max_new_tokens=STEPS, temperature=0))
            ours, theirs = conversation.tokens[len(prompt) :], ask(prompt, STEPS, 0)["tokens"]
            same = next((at for at, token in enumerate(ours) if token != theirs[at]), len(ours))
            shared.append(f"{same}/{len(ours)}")
            if same < len(ours):
                logits, unrounded = (
                    _logits_along(_ort_feeder(_folder(level)), prompt, ours[: same + 1])[-1]
                    for level in (form, "genai-int4-level1")
                )
                noise = max(np.abs(np.subtract(logits, unrounded)).max(), TOLERANCE * np.abs(logits).max())
                worst = max(worst, float((logits.max() - logits[ours[same]]) / noise))
    remark = f"tokens until it parts from {GENAI}: {' '.join(shared)}"
    return Verdict(worst, worst <= 1, remark)


DECODER_CHECKS: dict[tuple[str, str], Callable[[], Verdict]] = {
    ("generation", "steps-level1"): check_unrounded_steps,
    ("generation", "steps"): check_rounded_steps,
    ("generation", "single-steps"): check_single_steps,
    ("generation", "interleaved"): check_interleaving,
    ("generation", "memory"): check_memory,
    ("generation", "text-level1"): functools.partial(check_text, "genai-int4-level1"),
    ("generation", "text"): functools.partial(check_text, "genai-int4"),
}
