"""The applications' models, recordings and files. Each is fetched or made once, and kept in the cache."""

import collections
import os
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.environments import ROOT, interpreter
from benchmarks.models import cached, from_hub, minilm, piper

# Names in tools/requirements.
PLAIN, WITH_TORCH = "applications", "applications-torch"

FILES_OF_A_KIND, LARGEST_FILE_BYTES = 10, 1 << 20


def _run(environment: str, *arguments: str | Path) -> None:
    variables = os.environ | {"PYTHONPATH": str(ROOT / "tools"), "ORT_DISABLE_TELEMETRY": "1"}
    subprocess.run([interpreter(environment), *arguments], env=variables, stdout=sys.stderr, check=True)


def minilm_folder() -> Path:
    def gather(folder: Path) -> None:
        folder.mkdir()
        shutil.copyfile(minilm(), folder / "model.onnx")
        for file in ("config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"):
            shutil.copyfile(from_hub(f"minilm.{file}", "Xenova/all-MiniLM-L6-v2", file), folder / file)

    return cached("applications.minilm", gather)


def voice() -> Path:
    """Piper looks for a voice's settings beside it."""
    model = piper()
    settings = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx.json"
    from_hub(f"{model.name}.json", "rhasspy/piper-voices", settings)
    return model


def exported(repository: str, task: str) -> Path:
    export = ["-m", "optimum.exporters.onnx", "--model", repository, "--task", task]
    return cached(
        f"applications.{Path(repository).name}",
        lambda folder: _run(WITH_TORCH, *export, "--library-name=transformers", folder),
    )


def encoder() -> Path:
    return cached(
        "applications.encoder",
        lambda folder: _run(WITH_TORCH, "-m", "applications.preparing.export_encoder", folder),
    )


def recordings() -> Path:
    return cached(
        "applications.recordings",
        lambda folder: _run(PLAIN, "-m", "applications.preparing.speak", voice(), folder),
    )


def assorted_files() -> Path:
    """Sources, libraries, data and documents: some of each kind that the installed packages have."""

    def gather(folder: Path) -> None:
        folder.mkdir()
        by_suffix = collections.defaultdict(list)
        for path in sorted((Path(interpreter(PLAIN)).parents[1] / "lib").rglob("*")):
            if path.is_file() and path.stat().st_size <= LARGEST_FILE_BYTES:
                by_suffix[path.suffix].append(path)
        chosen = [path for paths in by_suffix.values() for path in paths[:FILES_OF_A_KIND]]
        for number, path in enumerate(chosen):
            shutil.copyfile(path, folder / f"{number:04}-{path.name}")

    return cached("applications.files", gather)
