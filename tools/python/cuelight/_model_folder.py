"""The folder that onnxruntime-genai's builder writes for a language model."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from cuelight._errors import InvalidError, NoSuchFile, UnsupportedError
from cuelight._sampling import Sampling

T = TypeVar("T")

CONFIG_FILE = "genai_config.json"
# Sections for the models that come before a decoder.
_OTHER_MODELS = ("encoder", "encoder_decoder_init", "vision", "speech", "embedding")
_KIND_NAMES = {
    int: "an integer",
    float: "a number",
    bool: "true or false",
    str: "a string",
    list: "a list",
    dict: "an object",
}


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8")
    except FileNotFoundError:
        raise NoSuchFile(f"there is no file {str(path)!r}") from None
    except OSError as error:
        raise InvalidError(f"cannot read {str(path)!r}: {error.strerror}") from None
    except UnicodeError:
        raise InvalidError(f"{str(path)!r} is not UTF-8 text") from None


def read_object(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        found = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"{str(path)!r} is not JSON: {error}") from None
    if not isinstance(found, dict):
        raise InvalidError(f"{str(path)!r} must hold a JSON object")
    return found


@dataclass(frozen=True)
class _Section:
    """An object of the file, whose errors give the whole key."""

    file: Path
    prefix: str
    entries: Mapping[str, Any]

    def error(self, key: str, text: str) -> InvalidError:
        return InvalidError(f"{str(self.file)!r}: {self.prefix}{key} {text}")

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        value: Any = self.entries.get(key)
        if value is None:
            if default is None:
                raise self.error(key, "is missing")
            return default
        if type(value) is not kind and (kind, type(value)) != (float, int):
            raise self.error(key, f"must be {_KIND_NAMES[kind]}, not {json.dumps(value)}")
        checked: T = value
        return checked

    def count(self, key: str, default: int | None = None) -> int:
        if (value := self.get(key, int, default)) < 1:
            raise self.error(key, f"must be above 0, not {value}")
        return value

    def section(self, key: str, *, is_required: bool = True) -> "_Section":
        return _Section(self.file, f"{self.prefix}{key}.", self.get(key, dict, None if is_required else {}))


@dataclass(frozen=True)
class DecoderConfig:
    model_file: Path
    input_ids: str
    attention_mask: str  # The model may lack this input, and the next.
    position_ids: str
    logits: str
    cache_patterns: tuple[tuple[str, str], ...]  # Of a past and a present, where %d stands for the layer.
    layers: int
    key_value_heads: int
    head_size: int
    window: int  # Of the layers whose caches slide, or 0.
    sliding_layers: tuple[int, ...]
    vocabulary_size: int
    context_length: int
    end_tokens: frozenset[int]
    samples: bool
    sampling: Sampling

    def caches(self) -> Iterator[tuple[int, str, str]]:
        """Each one's layer, past and present."""
        for layer in range(self.layers):
            for past, present in self.cache_patterns:
                yield layer, past.replace("%d", str(layer)), present.replace("%d", str(layer))


def _end_tokens(model: _Section) -> frozenset[int]:
    given = model.entries.get("eos_token_id")
    tokens = given if isinstance(given, list) else [] if given is None else [given]
    if not all(type(token) is int for token in tokens):
        raise model.error("eos_token_id", "must be an integer or a list of integers")
    return frozenset(tokens)


def _sampling(search: _Section) -> Sampling:
    temperature, top_k = search.get("temperature", float, 1.0), search.get("top_k", int, 50)
    top_p = search.get("top_p", float, 1.0) or 1.0  # To onnxruntime-genai, 0 also means no limit.
    penalty = search.get("repetition_penalty", float, 1.0)
    try:
        return Sampling(temperature, top_k, top_p, penalty)
    except InvalidError as error:
        raise InvalidError(f"{str(search.file)!r}: search.{error}") from None


def _refuse_other_kinds(config: _Section, model: _Section) -> None:
    def refuse(reason: str) -> UnsupportedError:
        return UnsupportedError(
            f"{str(config.file)!r} describes a model of type {model.get('type', str, 'unknown')!r}, with "
            f"{reason}; text is generated only by a single decoder with caches of keys and values"
        )

    for key in _OTHER_MODELS:
        if key in model.entries:
            raise refuse(f"a section {key!r}")
    decoder = model.section("decoder")
    if decoder.entries.get("pipeline"):
        raise refuse("a pipeline of decoders")
    if "block_table" in decoder.section("inputs", is_required=False).entries:
        raise refuse("paged attention")


def read_config(folder: Path) -> DecoderConfig:
    if not folder.is_dir():
        raise NoSuchFile(f"there is no folder {str(folder)!r}; name the one that holds {CONFIG_FILE}")
    if not (path := folder / CONFIG_FILE).exists():
        raise NoSuchFile(
            f"{str(folder)!r} has no {CONFIG_FILE}; write the folder with "
            "`python -m onnxruntime_genai.models.builder -m MODEL -p int4 -e cpu -o DIR`"
        )
    config = _Section(path, "", read_object(path))
    model, search = config.section("model"), config.section("search", is_required=False)
    _refuse_other_kinds(config, model)
    decoder = model.section("decoder")
    inputs, outputs = (decoder.section(key, is_required=False) for key in ("inputs", "outputs"))
    sliding = decoder.section("sliding_window", is_required=False)
    layers = decoder.count("num_hidden_layers")
    context_length = model.count("context_length")
    return DecoderConfig(
        model_file=folder / decoder.get("filename", str),
        input_ids=inputs.get("input_ids", str, "input_ids"),
        attention_mask=inputs.get("attention_mask", str, "attention_mask"),
        position_ids=inputs.get("position_ids", str, "position_ids"),
        logits=outputs.get("logits", str, "logits"),
        cache_patterns=tuple(
            (
                inputs.get(f"past_{kind}_names", str, f"past_key_values.%d.{kind}"),
                outputs.get(f"present_{kind}_names", str, f"present.%d.{kind}"),
            )
            for kind in ("key", "value")
        ),
        layers=layers,
        key_value_heads=decoder.count("num_key_value_heads"),
        head_size=decoder.count("head_size"),
        window=sliding.count("window_size") if sliding.entries else 0,
        sliding_layers=tuple(sliding.get("layers", list, [])),
        vocabulary_size=model.count("vocab_size"),
        context_length=min(context_length, max(search.get("max_length", int, 0), 0) or context_length),
        end_tokens=_end_tokens(model),
        samples=search.get("do_sample", bool, False),
        sampling=_sampling(search),
    )
