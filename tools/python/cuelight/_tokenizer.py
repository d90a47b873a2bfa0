"""Text to tokens and back, by Hugging Face's `tokenizers`. It needs the extra `generate`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tokenizers

from cuelight._errors import InvalidError
from cuelight._model_folder import read_text

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
_LONGEST_CHARACTER = 4  # In bytes, and so in tokens.


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        path = folder / "tokenizer.json"
        text = read_text(path)
        try:
            loaded: Any = tokenizers.Tokenizer.from_str(text)
            # transformers, which the builder needs, may hold the library at a release before 1.
            if hasattr(loaded, "compile"):
                loaded.padding = loaded.truncation = None
                loaded = loaded.compile()
            else:
                loaded.no_padding()
                loaded.no_truncation()
        except Exception as error:  # The library raises no narrower class.
            raise InvalidError(f"{str(path)!r} is not a tokenizer: {error}") from None
        self._loaded = loaded

    def encode(self, text: str, *, is_start: bool) -> list[int]:
        """At the start of a text, the tokenizer may add a token of its own."""
        if not isinstance(text, str):
            raise TypeError(f"the text must be a str, not {type(text).__name__}")
        try:
            text.encode()
        except UnicodeError:
            raise InvalidError("the text has bytes that are not UTF-8") from None
        return list(self._loaded.encode(text, add_special_tokens=is_start).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._loaded.decode(tokens, skip_special_tokens=True))


class TextStream:
    """Decodes token by token. A token's text depends on the one before, and may be part of a character."""

    def __init__(self, tokenizer: Tokenizer, before: list[int]) -> None:
        self._decode = tokenizer.decode
        # The last of those may have begun a character, which is then this stream's to give.
        ends = range(len(before), max(len(before) - _LONGEST_CHARACTER, -1), -1)
        spans = ((max(end - count, 0), end) for end in ends for count in range(1, _LONGEST_CHARACTER + 1))
        whole = (span for span in spans if _INCOMPLETE not in self._decode(before[span[0] : span[1]]))
        start, end = next(whole, (len(before), len(before)))
        self._window = before[start:]
        self._given_tokens = end - start
        self._given_characters = len(self._decode(before[start:end]))
        self._given_characters += len(self.whole_rest())

    def step(self, token: int) -> str:
        """The new text, which is empty until a character is complete."""
        self._window.append(token)
        text = self.rest()
        if not text or text.endswith(_INCOMPLETE):
            return ""
        del self._window[: self._given_tokens]
        self._given_tokens = len(self._window)
        self._given_characters = len(self._decode(self._window))
        return text

    def rest(self) -> str:
        """What step() has held back."""
        return self._decode(self._window)[self._given_characters :]

    def whole_rest(self) -> str:
        """Likewise, without a character that a later stream may complete."""
        return self.rest().rstrip(_INCOMPLETE)
