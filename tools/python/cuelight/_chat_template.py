"""A model's chat template, rendered as transformers does, in Jinja's sandbox."""

import functools
import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from cuelight._errors import InvalidError
from cuelight._model_folder import read_object, read_text


class _GenerationBlock(Extension):
    """It marks the assistant's words for training, and stands for its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _environment() -> jinja2.Environment:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationBlock]
    )
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)  # Jinja's escapes HTML.
    environment.globals["raise_exception"] = _raise_exception
    environment.globals["strftime_now"] = lambda form: datetime.now().strftime(form)
    return environment


def _default_of(templates: Any) -> Any:
    """The settings may list several by name."""
    if not isinstance(templates, list):
        return templates
    named = (item for item in templates if isinstance(item, dict) and item.get("name") == "default")
    return next(named, {}).get("template")


class ChatTemplate:
    def __init__(self, folder: Path) -> None:
        settings_path, own_path = folder / "tokenizer_config.json", folder / "chat_template.jinja"
        settings = read_object(settings_path) if settings_path.exists() else {}
        self._path = own_path if own_path.exists() else settings_path
        source = read_text(own_path) if own_path.exists() else _default_of(settings.get("chat_template"))
        if not isinstance(source, str):
            raise InvalidError(
                f"{str(folder)!r} has no chat template; continue plain text with --raw, or with complete()"
            )
        self._special_tokens = {
            name: token.get("content") if isinstance(token, dict) else token
            for name, token in settings.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }
        try:
            self._template = _environment().from_string(source)
        except jinja2.TemplateError as error:
            raise InvalidError(f"the chat template in {str(self._path)!r} cannot be read: {error}") from None

    def render(self, messages: Sequence[Mapping[str, str]]) -> str:
        """Up to where the assistant's next message begins."""
        try:
            return self._template.render(
                self._special_tokens,
                messages=messages,
                add_generation_prompt=True,
                tools=None,
                documents=None,
            )
        except Exception as error:  # A template is a program, and may fail in any way.
            raise InvalidError(f"the chat template in {str(self._path)!r} failed: {error}") from None
