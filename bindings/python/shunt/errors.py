"""What Shunt raises. Each error is also the built-in exception that Python has for its kind of fault."""

from .enums import Status


class Error(Exception):
    """A failed call, with the library's message."""

    status = Status.INTERNAL


class InvalidArgumentError(Error, ValueError):
    status = Status.INVALID_ARGUMENT


class UnsupportedError(Error, NotImplementedError):
    status = Status.UNSUPPORTED


class OutOfMemoryError(Error, MemoryError):
    status = Status.OUT_OF_MEMORY


class FileError(Error, OSError):
    status = Status.FILE


class PeerTimeoutError(Error, TimeoutError):
    status = Status.TIMEOUT


def error_for(status: int, message: str) -> Error:
    kinds = (InvalidArgumentError, UnsupportedError, OutOfMemoryError, FileError, PeerTimeoutError)
    error = next((kind for kind in kinds if kind.status == status), Error)(message)
    error.status = Status(status)
    return error


def require(condition: bool, message: str) -> None:
    if not condition:
        raise InvalidArgumentError(message)


def require_type(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} is a {type(value).__name__}; it must be a {kind.__name__}")
