"""The applications: the script of each, its Python environment, and its arguments."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from applications import files
from applications.files import PLAIN, WITH_TORCH
from applications.pictures import captchas, pages
from benchmarks.models import wake_words

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SQUAD = "distilbert/distilbert-base-cased-distilled-squad"


@dataclass(frozen=True)
class Application:
    script: str
    environment: str
    arguments: Callable[[], list[str | Path]]  # Fetches or makes the files that they name.
    amplifies_rounding: bool = False  # Its floats may be judged by how near they are to those of float64.

    def command(self) -> list[str | Path]:
        return [Path(__file__).with_name("scripts") / f"{self.script}.py", *self.arguments()]


def _optimum(script: str, repository: str, task: str, *options: str) -> Application:
    return Application(f"optimum_{script}", WITH_TORCH, lambda: [files.exported(repository, task), *options])


APPLICATIONS = {
    "fastembed": Application("fastembed_embed", PLAIN, lambda: [files.minilm_folder()]),
    "sentence-transformers": Application(
        "sentence_transformers_encode", WITH_TORCH, lambda: [files.encoder()]
    ),
    "optimum-features": _optimum("features", MINILM, "feature-extraction"),
    "optimum-classification": _optimum("classify", SENTIMENT, "text-classification"),
    "optimum-questions": _optimum("questions", SQUAD, "question-answering"),
    "optimum-gpt2": _optimum("continue", "distilbert/distilgpt2", "text-generation-with-past"),
    "optimum-t5": _optimum("translate", "google-t5/t5-small", "text2text-generation-with-past"),
    "optimum-t5-io-binding": _optimum(
        "translate", "google-t5/t5-small", "text2text-generation-with-past", "--io-binding"
    ),
    "optimum-optimizer": _optimum("optimize", MINILM, "feature-extraction"),
    "optimum-quantizer": _optimum("quantize", SENTIMENT, "text-classification"),
    "magika": Application(
        "magika_identify", PLAIN, lambda: [files.assorted_files()], amplifies_rounding=True
    ),
    "rapidocr": Application("rapidocr_read", PLAIN, lambda: [pages()]),
    "ddddocr": Application("ddddocr_read", PLAIN, lambda: [captchas()]),
    "ddddocr-beta": Application("ddddocr_read", PLAIN, lambda: [captchas(), "--beta"]),
    "piper-tts": Application("piper_speak", PLAIN, lambda: [files.voice()], amplifies_rounding=True),
    "silero-vad": Application("silero_find_speech", WITH_TORCH, lambda: [files.recordings()]),
    "openwakeword": Application("openwakeword_listen", PLAIN, lambda: [wake_words(), files.recordings()]),
}
