"""A layer's plan as a string, which a traced PyTorch program can hold and another process can read."""

import dataclasses
import operator
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple, get_args

from .descs import GemmConfig, MeshDesc, MoeDesc
from .enums import TokenMode
from .errors import InvalidArgumentError

_TYPES = {field.name: (*get_args(field.type), field.type)[0] for field in dataclasses.fields(MoeDesc)}


def _write(kind: Any, value: Any) -> str:
    if kind is GemmConfig:
        return ",".join(str(operator.index(size)) for size in dataclasses.astuple(value))
    if issubclass(kind, IntEnum):
        return str(kind(value).name)
    return repr(float(value) if kind is float else int(value))


def _read(kind: Any, text: str) -> Any:
    if kind is GemmConfig:
        names = [field.name for field in dataclasses.fields(GemmConfig)]
        return GemmConfig(**dict(zip(names, map(int, text.split(",")), strict=True)))
    if issubclass(kind, IntEnum):
        return kind[text]
    return float(text) if kind is float else kind(int(text))


def fields_text(**fields: Any) -> str:
    """Some fields of a MoeDesc, such as "hidden=2048 format=FP8"."""
    return " ".join(f"{name}={_write(_TYPES[name], value)}" for name, value in fields.items())


def plan_name(desc: MoeDesc, ranks: MeshDesc, identity: str) -> str:
    """`identity` tells apart the plans of one description."""
    values = ((field, getattr(desc, field.name)) for field in dataclasses.fields(desc))
    fields = {field.name: value for field, value in values if value != field.default or field.name == "dtype"}
    return f"{fields_text(**fields)} rank={ranks.rank} num_ranks={ranks.num_ranks} id={identity}"


class ParsedName(NamedTuple):
    fields: dict[str, Any]  # of a MoeDesc
    rank: int
    num_ranks: int

    def output_shape(self, shape: Any) -> Any:
        """Of an input of `shape`, whose extents may be symbolic."""
        if self.fields.get("token_mode") != TokenMode.REPLICATED_SCATTER:
            return shape
        return (shape[:-1].numel() + self.num_ranks - 1 - self.rank) // self.num_ranks, shape[-1]


@lru_cache(maxsize=1024)
def parse_name(name: str) -> ParsedName:
    fields, ranks = {}, {"rank": 0, "num_ranks": 1}
    for word in name.split():
        key, _, text = word.partition("=")
        try:
            if key in ranks:
                ranks[key] = int(text)
            elif key != "id":
                fields[key] = _read(_TYPES[key], text)
        except (KeyError, ValueError):
            raise InvalidArgumentError(f"plan has {word!r}, which is not a field of MoeDesc and its value") from None
    return ParsedName(fields, **ranks)
