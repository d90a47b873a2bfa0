"""Puts cuelight's interface under the name `onnxruntime`."""

import functools
import importlib.machinery
import importlib.util
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from cuelight import _core, _installed
from cuelight._defaults import defaults
from cuelight._environment import finish_observers_on_sigterm
from cuelight._errors import ONNX_RUNTIME_ERRORS

_NAMES = (
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "SparseTensor",
    "create_and_register_allocator",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
)


def get_version_string() -> str:
    """Of ONNX Runtime, for programs that check it. cuelight's own is `cuelight.__version__`."""
    return _installed.version()


def get_build_info() -> str:
    return f"cuelight {_core.version}, with the interface of ONNX Runtime {get_version_string()}"


def _native_attribute(name: str) -> object:
    """What cuelight does not replace, such as the quantisers' kernels."""
    native = None if name.startswith("_") else _installed.native_module()
    if native is None or not hasattr(native, name):
        raise AttributeError(f"cuelight's onnxruntime.capi has no attribute {name!r}")
    return getattr(native, name)


def _new_module(name: str, contents: Mapping[str, object], *, is_package: bool = False) -> ModuleType:
    """A package finds its other modules in the installed ONNX Runtime."""
    home = _installed.folder()
    place = home.joinpath(*name.split(".")[1:]) if home and is_package else None
    origin = place / "__init__.py" if place else Path(__file__)
    spec = importlib.machinery.ModuleSpec(name, None, origin=str(origin), is_package=is_package)
    spec.has_location = True
    if place:
        spec.submodule_search_locations = [str(place)]
    module = importlib.util.module_from_spec(spec)
    vars(module).update(contents)
    return module


def _stand_ins() -> dict[str, ModuleType]:
    package = sys.modules["cuelight"]
    public = {name: getattr(package, name) for name in _NAMES}
    versions = {"__version__": get_version_string(), "package_name": "onnxruntime", "cuda_version": ""}
    native = (
        public
        | ONNX_RUNTIME_ERRORS
        | {"SessionIOBinding": package.IOBinding, "__getattr__": _native_attribute}
    )
    inner = {
        "_pybind_state": native,
        "onnxruntime_pybind11_state": native,
        "onnxruntime_inference_collection": public | {"Session": package.InferenceSession},
    }
    parts = {name: _new_module(f"onnxruntime.capi.{name}", contents) for name, contents in inner.items()}
    capi = _new_module("onnxruntime.capi", parts, is_package=True)
    extras = {"capi": capi, "SessionIOBinding": package.IOBinding}
    top = _new_module("onnxruntime", public | versions | extras, is_package=True)
    return {module.__name__: module for module in (top, capi, *parts.values())}


def _replace_imported(
    imported: Mapping[str, ModuleType], stand_ins: Mapping[str, ModuleType], callers: Mapping[str, object]
) -> None:
    """In each module that has imported from ONNX Runtime, but its own: the sessions that exist need those."""
    replacements: dict[int, object] = {}
    for name, old in imported.items():
        if name != "onnxruntime":
            replacements[id(old)] = stand_ins[name]
        for key, new in vars(stand_ins[name]).items():
            if callable(vars(old).get(key)) and not key.startswith("_"):
                replacements[id(vars(old)[key])] = new
    for name, module in list(sys.modules.items()):
        if not issubclass(type(module), ModuleType) or name.startswith("onnxruntime.capi"):
            continue
        contents = object.__getattribute__(module, "__dict__")  # A lazy module would load on vars().
        for key, value in list(contents.items()):
            # The caller may have kept ONNX Runtime's class under another name, to compare the two.
            if id(value) in replacements and (
                contents is not callers or key in (*_NAMES, *ONNX_RUNTIME_ERRORS)
            ):
                contents[key] = replacements[id(value)]


def _warn_when_made(session_class: Any) -> None:
    """Subclasses, default arguments and tables of classes keep ONNX Runtime's."""
    initialize = session_class.__init__

    @functools.wraps(initialize)
    def warn_and_initialize(*arguments: object, **keywords: object) -> None:
        warnings.warn(
            "this session runs on ONNX Runtime, as its class was taken before patch_onnxruntime(); "
            "call that first, or start the program with `python -m cuelight`",
            stacklevel=2,
        )
        initialize(*arguments, **keywords)

    session_class.__init__ = warn_and_initialize


def search_folders() -> list[str]:
    return [
        str(_installed.MODULE_FOLDER),
        *([] if _installed.folder() else [str(_installed.METADATA_FOLDER)]),
    ]


def patch_onnxruntime() -> None:
    """From now on `import onnxruntime` gives cuelight, here and in the children of multiprocessing."""
    if sys.modules.get("onnxruntime"):
        importlib.import_module("onnxruntime")  # Waits for another thread that is importing it.
    present = getattr(sys.modules.get("onnxruntime"), "InferenceSession", None)
    if present is sys.modules["cuelight"].InferenceSession:
        return
    stand_ins = _stand_ins()
    if isinstance(present, type):
        imported = {name: sys.modules[name] for name in stand_ins if name in sys.modules}
        _installed.keep_native_module()
        _replace_imported(imported, stand_ins, sys._getframe(1).f_globals)
        _warn_when_made(present)
        del stand_ins["onnxruntime"]  # Closures may hold that module, so it was changed in place.
    sys.modules.update(stand_ins)
    # After the program's own folder. multiprocessing hands this path to the interpreters that it starts.
    place = 0 if sys.flags.safe_path else 1
    sys.path[place:place] = [folder for folder in search_folders() if folder not in sys.path]
    defaults.is_patched = True
    finish_observers_on_sigterm()
