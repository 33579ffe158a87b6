"""Converts Python's values to the structs, arrays and handles of capi.h, and back."""

import ctypes
import dataclasses
import operator
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, TypeVar

from . import _capi
from .errors import InvalidArgumentError

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]
RecordT = TypeVar("RecordT", bound="Record")


def struct(name: str, /, **fields: Any) -> Any:
    """Makes a shunt_<name>, which only borrows the structs and arrays that it points to."""
    native = getattr(_capi, f"shunt_{name}")()
    for field, value in fields.items():
        try:
            setattr(native, field, value)
        except (OverflowError, InvalidArgumentError):
            raise InvalidArgumentError(f"{field} is {value}, which is out of range") from None
        except TypeError:
            raise TypeError(f"{field} cannot be {value!r}") from None
    return native


def host_array(values: Iterable[int] | None, keep: list[object], element: Any = ctypes.c_int64) -> int:
    """The address of a copy of the values, which lives as long as `keep`."""
    if values is None:
        return 0
    given = [operator.index(value) for value in values]
    array = (element * len(given))(*given)
    if list(array) != given:
        raise InvalidArgumentError(f"{given} holds a value that is out of range")
    keep.append(array)
    return ctypes.addressof(array)


@dataclasses.dataclass(frozen=True)
class Record:
    """A dataclass whose fields are those of a C struct."""

    _struct: ClassVar[str]

    def _fields(self, keep: list[object]) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {name: value._native(keep) if isinstance(value, Record) else value for name, value in values.items()}

    def _native(self, keep: list[object]) -> Any:
        native = struct(self._struct, **self._fields(keep))
        keep.append(native)
        return native

    @classmethod
    def _read(cls: type[RecordT], native: Any) -> RecordT:
        plain = {field.name: field.type for field in dataclasses.fields(cls) if isinstance(field.type, type)}
        return cls(**{name: kind(getattr(native, name)) for name, kind in plain.items()})

    @classmethod
    def _query(cls: type[RecordT], function: Callable[..., None], *arguments: Any) -> RecordT:
        """Calls a function whose last argument is this struct, which it fills in."""
        native = struct(cls._struct)
        function(*arguments, native)
        return cls._read(native)


# The threads on which a stream has run a Python callback. The garbage collector may run on one of them, and destroying
# a stream there would wait for that very thread.
stream_threads: set[int] = set()


def destroy_with(owner: object, destroy: Callable[..., None], *arguments: Any, at_exit: bool) -> None:
    """Calls `destroy` when `owner` is collected, except in a forked child, which has none of the library's threads."""
    process = os.getpid()

    def finalize() -> None:
        if os.getpid() != process:
            return
        if threading.get_ident() in stream_threads:
            threading.Thread(target=destroy, args=arguments, daemon=False).start()
        else:
            destroy(*arguments)

    finalizer: Any = weakref.finalize(owner, finalize)
    finalizer.atexit = at_exit


_process = os.getpid()  # kept here, because every call needs it and a system call can take microseconds


def _note_fork() -> None:
    global _process
    _process = os.getpid()


os.register_at_fork(after_in_child=_note_fork)


class Handle:
    """Owns one of the library's objects, until the last reference goes."""

    @property
    def _handle(self) -> int:
        if self._process != _process:
            raise InvalidArgumentError("this object is from before a fork; a child must make its own")
        return self._address

    @_handle.setter
    def _handle(self, address: int) -> None:
        self._address = address
        self._process = _process

    def _own(self, handle: int, destroy: Callable[[int], None]) -> None:
        self._handle = handle
        destroy_with(self, destroy, handle, at_exit=False)  # other threads may still be using it

    def __reduce__(self) -> str:
        raise TypeError(f"a {type(self).__name__} cannot be copied or pickled")


# The objects that a traced PyTorch program can name, since an operator takes only tensors, numbers and strings.
named: "weakref.WeakValueDictionary[str, Any]" = weakref.WeakValueDictionary()


def unique_name(owner: object) -> str:
    """A name in `named` that no other object has, in this process or another."""
    name = f"@{os.urandom(16).hex()}"
    named[name] = owner
    return name


def function_address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@contextmanager
def callback(prototype: Any, function: Callable[..., None]) -> Iterator[int]:
    """Wraps `function` as a C function that returns 1 if it raised. Leaving the block raises its first exception."""
    raised: list[BaseException] = []

    def guarded(_user_data: int, *arguments: int) -> int:
        try:
            function(*arguments)
        except BaseException as error:
            raised.append(error)
            return 1
        return 0

    native = prototype(guarded)
    try:
        yield function_address(native)
    finally:
        if raised:
            raise raised[0]
