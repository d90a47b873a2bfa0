"""The ONNX Runtime that a patched program has installed, if any. Only its tools need its native code."""

import functools
import importlib.machinery
import importlib.util
import os
import re
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from cuelight._compatible import SessionOptions
from cuelight._defaults import defaults
from cuelight._errors import ONNX_RUNTIME_ERRORS, Fail
from cuelight._runtimes import Bytes, ModelSource

NATIVE_MODULE = "onnxruntime.capi.onnxruntime_pybind11_state"
# On the search path, the first gives child processes the patch, and the second a distribution's metadata.
MODULE_FOLDER = Path(__file__).resolve().with_name("_search_path")
METADATA_FOLDER = MODULE_FOLDER / "metadata"


@functools.cache
def folder() -> Path | None:
    search_path = [entry for entry in sys.path if entry != str(MODULE_FOLDER)]
    imported = getattr(sys.modules.get("onnxruntime"), "__spec__", None)
    for spec in (imported, importlib.machinery.PathFinder.find_spec("onnxruntime", search_path)):
        if spec and spec.origin and Path(spec.origin).with_name("capi").is_dir():
            return Path(spec.origin).parent
    return None


@functools.cache
def version() -> str:
    """The installed one's, which its tools expect; or else that of the release whose interface is offered."""
    home = folder()
    source = home / "__init__.py" if home else METADATA_FOLDER / "onnxruntime.dist-info/METADATA"
    return str(
        re.findall(r'^(?:__version__ = "|Version: )([^"\s]+)', source.read_text("utf-8"), re.MULTILINE)[0]
    )


_native: list[ModuleType] = []


def keep_native_module() -> None:
    """If the program has imported it. A process can load it only once."""
    if module := sys.modules.get(NATIVE_MODULE):
        _native.append(module)


def native_module() -> ModuleType | None:
    home = folder()
    spec = (
        home and not _native and importlib.machinery.PathFinder.find_spec(NATIVE_MODULE, [str(home / "capi")])
    )
    if spec and spec.loader:
        stand_in = sys.modules[NATIVE_MODULE]
        try:
            module = importlib.util.module_from_spec(spec)
            sys.modules[NATIVE_MODULE] = module  # It adds its submodules by this name.
            spec.loader.exec_module(module)
        finally:
            sys.modules[NATIVE_MODULE] = stand_in
        _native.append(module)
    return _native[0] if _native else None


def can_optimize() -> bool:
    return defaults.is_patched and folder() is not None


def write_optimized_model(
    model: ModelSource, given: SessionOptions, disabled_optimizers: Iterable[str]
) -> None:
    native = native_module() if can_optimize() else None
    if native is None:
        warnings.warn("no optimized model is written; cuelight.compile() writes a plan", stacklevel=3)
        return
    options = native.SessionOptions()
    options.optimized_model_filepath = os.fspath(given.optimized_model_filepath)
    options.graph_optimization_level = native.GraphOptimizationLevel(int(given.graph_optimization_level))
    options.log_severity_level = given.log_severity_level
    for key, value in given._entries.items():
        options.add_session_config_entry(key, value)
    for name, size in given._sizes_by_symbol.items():
        options.add_free_dimension_override_by_name(name, size)
    for name, size in given._sizes_by_denotation.items():
        options.add_free_dimension_override_by_denotation(name, size)
    if files := given._external_data:
        options.add_external_initializers_from_files_in_memory(
            [*files], [*files.values()], [*map(len, files.values())]
        )
    host = native.OrtDevice(native.OrtDevice.cpu(), native.OrtDevice.default_memory(), 0)
    values = [native.OrtValue.ortvalue_from_numpy(array, host) for array in given._initializers.values()]
    if values:
        options.add_external_initializers([*given._initializers], values)
    source = bytes(model) if isinstance(model, Bytes) else os.fsdecode(model)
    try:
        session = native.InferenceSession(options, source, isinstance(source, str), False)
        # That pass writes operators for one processor, which only ONNX Runtime runs.
        session.initialize_session(["CPUExecutionProvider"], [{}], {*disabled_optimizers, "NchwcTransformer"})
    except Exception as error:
        raise ONNX_RUNTIME_ERRORS.get(type(error).__name__, Fail)(str(error)) from None
