"""The C API through ctypes, with structs, constants and prototypes read from the header."""

import ctypes
import re
from pathlib import Path
from typing import Any

import torch

HEADER = Path(__file__).resolve().parents[1] / "include" / "capi.h"
SCALARS = {"size_t": ctypes.c_size_t, "int64_t": ctypes.c_int64, "float": ctypes.c_float}


def _ctype(declaration: str) -> Any:
    if "*" in declaration or "_function " in declaration:
        return ctypes.c_void_p
    return SCALARS.get(declaration.split()[0], ctypes.c_int32)


def _address(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.data_ptr()
    if isinstance(value, ctypes.Structure | ctypes.Array):
        return ctypes.addressof(value)
    return value


class Library:
    """`shunt.call("moe_execute", ...)`, `shunt.struct("moe_args", ...)` and `shunt["FORMAT_FP8"]`."""

    def __init__(self, path: Path) -> None:
        source = re.sub(r"/\*.*?\*/", "", HEADER.read_text(), flags=re.DOTALL)
        self._library = ctypes.CDLL(str(path))
        self._library.shunt_last_error.restype = ctypes.c_char_p
        self._constants = {name: int(value) for name, value in re.findall(r"SHUNT_(\w+) = (\d+)", source)}
        self._prototypes = dict(re.findall(r"^\w+ shunt_(\w+)\((.*?)\);", source, flags=re.DOTALL | re.MULTILINE))
        self._structs: dict[str, Any] = {}
        for name, body in re.findall(r"typedef struct shunt_(\w+) \{(.*?)\}", source, flags=re.DOTALL):
            fields = [(field.split()[-1], _ctype(field)) for field in body.split(";")[:-1]]
            self._structs[name] = type(name, (ctypes.Structure,), {"_fields_": fields})

    def __getitem__(self, constant: str) -> int:
        return self._constants[constant.upper()]

    def struct(self, name: str, **fields: Any) -> Any:
        value = self._structs[name]()
        value.struct_size = ctypes.sizeof(value)
        value.referents = fields  # keeps what it points to alive
        for field, given in fields.items():
            getattr(value, field)  # ctypes would accept a misspelt field in silence
            setattr(value, field, _address(given))
        return value

    def function(self, name: str) -> Any:
        function = getattr(self._library, f"shunt_{name}")
        if function.argtypes is None:
            function.argtypes = [_ctype(parameter) for parameter in self._prototypes[name].split(",")]
        return function

    def call(self, name: str, *arguments: Any) -> None:
        if self.function(name)(*map(_address, arguments)) != 0:
            raise RuntimeError(f"shunt_{name}: {self._library.shunt_last_error().decode()}")

    def create(self, name: str, *arguments: Any) -> int:
        """Calls a function whose last parameter receives a handle."""
        handle = ctypes.c_void_p()
        self.call(name, *arguments, ctypes.addressof(handle))
        assert handle.value is not None
        return handle.value

    def destroy(self, kind: str, handle: int) -> None:
        self.function(f"{kind}_destroy")(handle)
