"""Errors, sorted by what the caller can do about them."""


class Error(Exception):
    """Any error of cuelight's."""


class InvalidError(Error, ValueError):
    """Mend the file, input or option that the message names."""


class UnsupportedError(Error):
    """The model or request is valid, but this version cannot run it."""


class UnavailableError(Error):
    """Memory, a disk, a device or a worker gave out; the same call may work later."""


class TimedOutError(Error, TimeoutError):
    """The run passed its deadline."""


class CancelledError(Error):
    """The run was terminated."""


class InternalError(Error):
    """A fault in cuelight."""


# In the order of the library's ErrorKind.
BY_KIND = (InvalidError, UnsupportedError, UnavailableError, TimedOutError, CancelledError, InternalError)
