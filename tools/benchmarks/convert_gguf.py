"""Converts a hub's model to Q4_0 with llama.cpp's tools: convert_gguf.py NAME LLAMA_CPP FOLDER."""

import ctypes
import subprocess
import sys
from pathlib import Path

import gguf
import huggingface_hub
import llama_cpp


def bytes_for_a_token(path: Path) -> int:
    sizes = {tensor.name: int(tensor.n_bytes) for tensor in gguf.GGUFReader(path).tensors}
    if "output.weight" in sizes:  # Otherwise the embeddings are also the last product's weights.
        del sizes["token_embd.weight"]
    return sum(sizes.values())


def main(name: str, source: str, folder: str) -> None:
    halves, quantised = Path(folder, "float16.gguf"), Path(folder, "model.gguf")
    files = huggingface_hub.snapshot_download(
        name, allow_patterns=["*.json", "*.safetensors", "*.txt", "*.model"], ignore_patterns=["*/*"]
    )
    converter = [sys.executable, f"{source}/convert_hf_to_gguf.py", "--outtype=f16", f"--outfile={halves}"]
    subprocess.run([*converter, files], check=True)
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0
    if llama_cpp.llama_model_quantize(bytes(halves), bytes(quantised), ctypes.byref(settings)):
        sys.exit(f"llama.cpp cannot quantise {name}")
    halves.unlink()
    Path(folder, "bytes.txt").write_text(str(bytes_for_a_token(quantised)))


if __name__ == "__main__":
    main(*sys.argv[1:])
