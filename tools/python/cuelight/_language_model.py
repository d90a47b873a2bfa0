"""Text from a language model, in any number of conversations."""

import dataclasses
import functools
import importlib.util
import math
import operator
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

import numpy as np

from cuelight._arrays import Array
from cuelight._decoder import Decoder
from cuelight._errors import ContextFullError, InvalidError, UnsupportedError
from cuelight._model_folder import DecoderConfig, read_config
from cuelight._runtimes import ModelOptions, PathName, model_settings, path_bytes
from cuelight._sampling import Sampler, expect_count
from cuelight._session import InferenceSession

if TYPE_CHECKING:
    from cuelight._chat_template import ChatTemplate

# Enough rows to keep the products at their peak. More would only take more memory.
_CHUNK_TOKENS = 256


class GenerationOptions(TypedDict, total=False):
    """None stands for the folder's default. Any of the first four asks for sampling."""

    temperature: float | None
    top_k: int | None
    top_p: float | None
    seed: int | None
    repetition_penalty: float | None
    max_new_tokens: int | None


def _expect_extra() -> None:
    for package in ("tokenizers", "jinja2"):
        if importlib.util.find_spec(package) is None:
            raise UnsupportedError(
                f"generating text needs the package {package}; install cuelight with its extra, "
                "as `cuelight[generate]`, or run `pip install tokenizers jinja2`"
            )


def _sampler_and_limit(config: DecoderConfig, options: GenerationOptions) -> tuple[Sampler, float]:
    known = GenerationOptions.__optional_keys__
    if unknown := sorted(options.keys() - known):
        raise TypeError(f"there is no option {unknown[0]!r}; there are {', '.join(sorted(known))}")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if not config.samples and given.keys().isdisjoint(("temperature", "top_k", "top_p", "seed")):
        given["temperature"] = 0
    changes = {name: value for name, value in given.items() if hasattr(config.sampling, name)}
    sampler = Sampler(dataclasses.replace(config.sampling, **changes), options.get("seed"))
    if (limit := options.get("max_new_tokens")) is None:
        return sampler, math.inf
    expect_count("max_new_tokens", limit)
    return sampler, limit


class LanguageModel:
    """The folder that onnxruntime-genai's builder writes. Any number of threads may use it at once.

    Prompts are read in runs of `chunk_tokens`. The other keywords are InferenceSession's.
    """

    def __init__(
        self,
        folder: PathName,
        *,
        chunk_tokens: int = _CHUNK_TOKENS,
        timeout: float | None = None,
        **options: Unpack[ModelOptions],
    ) -> None:
        expect_count("chunk_tokens", chunk_tokens, 1)
        model_settings(options)  # A session would ignore an unknown one.
        _expect_extra()
        from cuelight._tokenizer import Tokenizer

        self._folder = Path(os.fsdecode(path_bytes(folder)))
        self._chunk_tokens = chunk_tokens
        self._config = read_config(self._folder)
        self._tokenizer = Tokenizer(self._folder)
        self._decoder = Decoder(self._config, timeout, options)

    @functools.cached_property
    def _template(self) -> "ChatTemplate":
        from cuelight._chat_template import ChatTemplate

        return ChatTemplate(self._folder)

    @property
    def session(self) -> InferenceSession:
        """For observers, and for what it tells of the model."""
        return self._decoder.session

    @property
    def context_length(self) -> int:
        """The most tokens that a conversation holds."""
        return self._config.context_length

    @property
    def end_tokens(self) -> frozenset[int]:
        return self._config.end_tokens

    def encode(self, text: str) -> list[int]:
        """As the start of a text, without the chat template."""
        return self._tokenizer.encode(text, is_start=True)

    def decode(self, tokens: Iterable[int]) -> str:
        """Special tokens are left out."""
        return self._tokenizer.decode(self._checked(tokens))

    def conversation(self, system: str | None = None) -> "Conversation":
        return Conversation(self, system)

    def _checked(self, tokens: Iterable[int]) -> list[int]:
        listed, size = list(map(operator.index, tokens)), self._config.vocabulary_size
        for token in listed:
            if not 0 <= token < size:
                raise InvalidError(f"there is no token {token}; the model's are 0 to {size - 1}")
        return listed


def generate(
    model: LanguageModel | PathName,
    prompt: str,
    *,
    system: str | None = None,
    raw: bool = False,
    **options: Unpack[GenerationOptions],
) -> Iterator[str]:
    """Streams the reply to one prompt, or with `raw` its continuation. A folder is loaded for this call."""
    if raw and system is not None:
        raise InvalidError("raw text has no system message")
    conversation = (model if isinstance(model, LanguageModel) else LanguageModel(model)).conversation(system)
    return conversation.complete(prompt, **options) if raw else conversation.reply(prompt, **options)


def _after(text: str, prompt: str, reply: str) -> str | None:
    """What follows the prompt and its reply, if the text begins with them. Templates may trim the reply."""
    if not text.startswith(prompt):
        return None
    rest = text[len(prompt) :]
    if rest.startswith(reply):
        return rest[len(reply) :]
    rest, reply = rest.lstrip(), reply.strip()
    return rest[len(reply) :] if rest.startswith(reply) else None


class Conversation:
    """Tokens, and the model's caches for them. It is for one thread at a time."""

    def __init__(self, model: LanguageModel, system: str | None = None) -> None:
        self._model = model
        self._system = system
        self._states = model.session.make_states()
        self._turn = object()  # A stream stops working when this is replaced.
        self._clear()
        # How many of the tokens the caches hold. None after a failure, as Ctrl-C may follow a complete run.
        self._cached: int | None = 0
        self._logits: Array = np.empty(0, np.float32)  # After those tokens.

    def _clear(self) -> None:
        self._tokens: list[int] = []
        self._messages = [] if self._system is None else [{"role": "system", "content": self._system}]
        # The template's text before the last reply. None once there are tokens from no template.
        self._prompt: str | None = ""

    @property
    def tokens(self) -> list[int]:
        return self._tokens.copy()

    @property
    def messages(self) -> list[dict[str, str]]:
        """Each has a "role" and a "content". The last reply is there as far as it has been streamed."""
        return [message.copy() for message in self._messages]

    def reset(self) -> None:
        """Forgets all but the system message."""
        self._turn, self._cached = object(), None
        self._clear()
        self._states.reset()
        self._cached = 0

    def copy(self) -> Self:
        """Another that goes on from here by itself, and reads nothing again."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _tokens=self.tokens, _messages=self.messages)
        other._states = self._model.session.make_states() if self._cached is None else self._states.copy()
        return other

    __copy__ = copy

    def feed(self, tokens: Iterable[int]) -> Array:
        """Adds the tokens, and gives the float32 logits of the next. If it fails, they are not added."""
        added, length = self._model._checked(tokens), len(self._tokens)
        if not added:
            raise InvalidError("there must be at least one token")
        self._expect_room(length + len(added))
        self._turn = object()
        self._tokens += added
        try:
            logits = self._catch_up()
        except BaseException:
            self._cached = None
            del self._tokens[length:]
            raise
        self._prompt = None
        return logits.copy()  # complete() may still need them.

    def complete(self, text: str = "", **options: Unpack[GenerationOptions]) -> Iterator[str]:
        """Adds the text, without the chat template, and streams what follows it."""
        sampler, limit = _sampler_and_limit(self._model._config, options)
        tokens = self._tokens + self._encode(text, is_start=not self._tokens)
        self._begin_turn(tokens)
        self._prompt = None
        return self._stream(self._turn, sampler, limit, None)

    def reply(self, message: str, **options: Unpack[GenerationOptions]) -> Iterator[str]:
        """Adds the user's message, and streams the assistant's."""
        sampler, limit = _sampler_and_limit(self._model._config, options)
        if not isinstance(message, str):
            raise TypeError(f"the message must be a str, not {type(message).__name__}")
        if self._prompt is None:
            raise InvalidError("reply() cannot follow feed() or complete(); call reset() first")
        messages = [*self._messages, {"role": "user", "content": message}]
        prompt = self._model._template.render(messages)
        added = _after(prompt, self._prompt, self._messages[-1]["content"]) if self._tokens else prompt
        if added is None:  # The template has rewritten earlier turns.
            self._begin_turn(self._encode(prompt, is_start=False))
            self._cached = None
        else:
            self._begin_turn(self._tokens + self._encode(added, is_start=False))
        answer = {"role": "assistant", "content": ""}
        self._messages, self._prompt = [*messages, answer], prompt
        return self._stream(self._turn, sampler, limit, answer)

    def _encode(self, text: str, *, is_start: bool) -> list[int]:
        return self._model._checked(self._model._tokenizer.encode(text, is_start=is_start))

    def _expect_room(self, length: int) -> None:
        if length > self._model.context_length:
            raise ContextFullError(
                f"the context is full: the model takes {self._model.context_length} tokens, and this needs "
                f"{length}; shorten the text, or start a new conversation"
            )

    def _begin_turn(self, tokens: list[int]) -> None:
        if not tokens:
            raise InvalidError("the prompt is empty")
        self._expect_room(len(tokens) + 1)
        self._turn, self._tokens = object(), tokens

    def _catch_up(self) -> Array:
        """Runs the tokens that the caches lack, and gives the logits after the last."""
        cached, self._cached = self._cached, None
        if cached is None:
            self._states.reset()
            cached = 0
        tokens, chunk = self._tokens, self._model._chunk_tokens
        for start in range(cached, len(tokens), chunk):
            self._logits = self._model._decoder.run(self._states, start, tokens[start : start + chunk])
        self._cached = len(tokens)
        return self._logits

    def _stream(
        self, turn: object, sampler: Sampler, limit: float, answer: dict[str, str] | None
    ) -> Iterator[str]:
        from cuelight._tokenizer import TextStream

        def expect_turn() -> None:
            if self._turn is not turn:
                raise InvalidError("the conversation has gone on since this stream began")

        def give(piece: str) -> Iterator[str]:
            if piece:
                if answer is not None:
                    answer["content"] += piece
                yield piece
                expect_turn()

        expect_turn()
        model, tokens = self._model, self._tokens
        text = TextStream(model._tokenizer, tokens if answer is None else [])
        end = len(tokens) + float(limit)
        while len(tokens) < min(end, model.context_length):
            token = sampler.choose(self._catch_up(), tokens)
            if token in model.end_tokens:  # The template writes its own before the next message.
                break
            tokens.append(token)  # It is run only if another is wanted.
            yield from give(text.step(token))
        yield from give(text.whole_rest() if answer is None and len(tokens) == end else text.rest())
        if end > len(tokens) == model.context_length:
            self._expect_room(len(tokens) + 1)
