"""Errors, sorted by what the caller can do about them, and also under ONNX Runtime's names."""


class Error(Exception):
    """Any error of cuelight's."""


class Fail(Error, RuntimeError):
    """ONNX Runtime's class for most failures."""


class InvalidError(Error, ValueError):
    """Mend the file, input or option that the message names."""


class UnsupportedError(Fail):
    """The model or request is valid, but this version cannot run it."""


class UnavailableError(Fail):
    """Memory, a disk, a device or a worker gave out; the same call may work later."""


class TimedOutError(Fail, TimeoutError):
    """The run passed its deadline."""


class CancelledError(Fail):
    """The run was terminated."""


class InternalError(Fail):
    """A fault in cuelight."""


class ContextFullError(InvalidError):
    """A conversation would have more tokens than its model takes."""


class InvalidArgument(InvalidError):
    """An input, an output's name or a buffer does not fit the model."""


class NoSuchFile(InvalidError):
    """There is no file at the model's path."""


class InvalidProtobuf(InvalidError):
    """The file is not an ONNX model, or is cut off."""


class InvalidGraph(Error):
    """The model's graph cannot be read."""


class NotImplemented(UnsupportedError):
    """An operator, type or attribute is not supported."""


class RuntimeException(Error):
    """A node failed."""


# For one cause, ONNX Runtime's class differs from operator to operator and from release to release. Each of
# the next four derives from all that it may raise there.


class InvalidModelError(InvalidGraph, InvalidArgument, Fail):
    """The model breaks ONNX's rules."""


class UnsupportedModelError(NotImplemented, InvalidGraph):
    """The model needs an operator, type or opset that this version lacks."""


class InvalidOperationError(RuntimeException, InvalidArgument, Fail):
    """A node cannot work on its inputs, or a call on its options."""


class BindingError(InvalidArgument, Fail):
    """An OrtValue or an IOBinding is misused."""


# ONNX Runtime's classes for its providers and other features that cuelight lacks. Programs name them in
# `except` clauses, and nothing raises them.
NEVER_RAISED: dict[str, type[Error]] = {
    name: type(name, (Error,), {"__module__": __name__})
    for name in (
        "DeviceReset",
        "EPFail",
        "EngineError",
        "ModelLoadCanceled",
        "ModelLoaded",
        "ModelRequiresCompilation",
        "NoModel",
        "NotFound",
    )
}

ONNX_RUNTIME_ERRORS = NEVER_RAISED | {
    kind.__name__: kind
    for kind in (
        Fail,
        InvalidArgument,
        InvalidGraph,
        InvalidProtobuf,
        NoSuchFile,
        NotImplemented,
        RuntimeException,
    )
}

# In the order of the library's ErrorKind, and then of its ErrorCause.
_INVALID = (InvalidOperationError, NoSuchFile, InvalidProtobuf, InvalidModelError, InvalidArgument)
BY_KIND_AND_CAUSE = (
    _INVALID,
    *(
        (kind,) * len(_INVALID)
        for kind in (UnsupportedModelError, UnavailableError, TimedOutError, CancelledError, InternalError)
    ),
)
