"""`cuelight generate`, the one command that is written in Python."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

from cuelight._errors import Error
from cuelight._language_model import GenerationOptions, LanguageModel
from cuelight._sampling import Sampling, expect_count

_LOAD_OPTIONS = ("threads", "device", "workers", "local_workers", "placement", "keys")
# A model's text must not command the terminal.
_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}


def _complain(message: str) -> None:
    print(f"cuelight: {message.translate(_ESCAPES)}", file=sys.stderr)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _complain(f"{message}; see 'cuelight generate --help'")
        sys.exit(2)


def _parser() -> _Parser:
    parser = _Parser(
        prog="cuelight generate", description="Stream text from a language model.", allow_abbrev=False
    )
    add = parser.add_argument
    add("folder", metavar="DIR", help="A folder from onnxruntime-genai's builder")
    add("prompt", metavar="PROMPT", nargs="?", help="By default standard input; a terminal starts a chat")
    add("--system", metavar="TEXT", help="The system message")
    add("--raw", action="store_true", help="Continue the prompt, without the chat template")
    add("--max-new-tokens", metavar="N", type=int, help="Stop after this many tokens")
    add("--repetition-penalty", metavar="X", type=float, help="Above 1, makes earlier tokens less likely")

    add = parser.add_argument_group(
        "sampling", "Any of these turns it on. DIR has the defaults."
    ).add_argument
    add("--seed", metavar="N", type=int, help="The same seed gives the same text")
    add("--temperature", metavar="X", type=float, help="Divides the logits; 0 takes the likeliest token")
    add("--top-k", metavar="N", type=int, help="Draw from this many of the likeliest tokens; 0 is all")
    add("--top-p", metavar="X", type=float, help="Draw from the likeliest tokens that reach this probability")

    add = parser.add_argument_group("where it runs").add_argument
    add("--threads", metavar="N", type=int, help="Threads that compute; by default, all that it may use")
    add("--device", help="cpu, or cuda:N for a GPU")
    add("--workers", metavar="HOST:PORT,...", help="Use these workers")
    add("--local-workers", metavar="N", type=int, help="Start this many workers, which end with the command")
    add("--placement", choices=("split", "replicate", "shard"), help="How the model is put on the workers")
    add("--keys", metavar="DIR", help="The cluster's keys; by default CUELIGHT_KEYS, or else the user's own")
    return parser


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = _parser()
    arguments = parser.parse_intermixed_args(words)
    if arguments.raw and arguments.system is not None:
        parser.error("--system excludes --raw")
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    try:  # Before the load, which may take long.
        for name, least in (("threads", 1), ("local_workers", 1), ("max_new_tokens", 0), ("seed", 0)):
            expect_count(name, given.get(name, least), least)
        Sampling(**{name: given.get(name, 1) for name in Sampling.__dataclass_fields__})
    except Error as error:
        name, _, rest = str(error).partition(" ")
        parser.error(f"--{name.replace('_', '-')} {rest}")
    return arguments


def _typed_lines() -> Iterator[str]:
    while True:
        print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            print(file=sys.stderr)
            return
        if line.strip():
            yield line.removesuffix("\n")


def _prompts(arguments: argparse.Namespace) -> Iterable[str]:
    if arguments.prompt is not None:
        return [arguments.prompt]
    if sys.stdin.isatty():
        return _typed_lines()
    return [sys.stdin.read().removesuffix("\n")]


def _print(pieces: Iterable[str]) -> None:
    escapes = _ESCAPES if sys.stdout.isatty() else {}
    has_text = False
    try:
        for piece in pieces:
            has_text = True
            print(piece.translate(escapes), end="", flush=True)
    finally:
        if has_text:
            print(flush=True)


def _generate(arguments: argparse.Namespace) -> None:
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    model = LanguageModel(arguments.folder, **{name: given[name] for name in _LOAD_OPTIONS if name in given})
    options: dict[str, Any] = {name: given.get(name) for name in GenerationOptions.__optional_keys__}
    conversation = model.conversation(arguments.system)
    answer: Callable[..., Iterator[str]] = conversation.complete if arguments.raw else conversation.reply
    for prompt in _prompts(arguments):
        _print(answer(prompt, **options))


def generate_command(words: Sequence[str]) -> int:
    """Gives the exit status."""
    arguments = _parse(words)
    for stream, errors in ((sys.stdin, "surrogateescape"), (sys.stdout, "replace")):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=errors)
    try:
        _generate(arguments)
    except Error as error:
        _complain(str(error))
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the exit would flush it again.
        if isinstance(error, BrokenPipeError):
            return 128 + signal.SIGPIPE
        _complain(f"cannot read the prompt or write the text: {error.strerror}")
        return 1
    return 0
