"""Runs a Python program with `onnxruntime` patched, or becomes the package's `cuelight` command."""

import builtins
import os
import runpy
import signal
import sys
from pathlib import Path
from types import ModuleType

from cuelight._generate_command import generate_command
from cuelight._patch import patch_onnxruntime, search_folders
from cuelight._runtimes import COMMAND


def _names_a_program(argument: str) -> bool:
    """No command's name has a dot or a slash. A model in a command's place gets the command's message."""
    is_path = "." in argument or os.sep in argument
    return argument in ("-m", "-c") or (
        is_path and not argument.startswith("-") and not argument.endswith((".onnx", ".plan"))
    )


def _refuse(reason: str) -> None:
    print(f"cuelight: {reason}", file=sys.stderr)
    sys.exit(2)


def _run_patched(first: str, arguments: list[str]) -> None:
    if first in ("-m", "-c") and not arguments:
        _refuse(f"{first} needs an argument")
    if first not in ("-m", "-c") and not os.path.exists(first):
        _refuse(f"there is no file {first!r}")
    if not sys.flags.safe_path:
        sys.path[0] = {"-m": os.getcwd(), "-c": ""}.get(first, os.path.dirname(os.path.realpath(first)))
    patch_onnxruntime()
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([*search_folders(), *inherited]))
    # runpy's own module would go when the program's last line has run, while its threads and atexit go on.
    sys.modules["cuelight.__main__"] = sys.modules["__main__"]
    program = sys.modules["__main__"] = ModuleType("__main__")
    vars(program)["__builtins__"] = builtins
    if first == "-m":
        sys.argv = [first, *arguments[1:]]
        runpy._run_module_as_main(arguments[0])  # type: ignore[attr-defined]
    elif first == "-c":
        sys.argv = [first, *arguments[1:]]
        exec(compile(arguments[0], "<string>", "exec", dont_inherit=True), vars(program))
    elif os.path.isdir(first) or first.endswith(".pyz"):
        sys.argv = [first, *arguments]
        runpy.run_path(first, run_name="__main__")
    else:
        sys.argv = [first, *arguments]
        program.__file__ = os.path.abspath(first)
        exec(compile(Path(first).read_bytes(), program.__file__, "exec", dont_inherit=True), vars(program))


def main() -> None:
    if len(sys.argv) > 1 and _names_a_program(sys.argv[1]):
        _run_patched(sys.argv[1], sys.argv[2:])
        return
    if sys.argv[1:2] == ["generate"]:
        sys.exit(generate_command(sys.argv[2:]))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that.
    os.execv(COMMAND, ["cuelight", *sys.argv[1:]])


if __name__ == "__main__":
    main()
