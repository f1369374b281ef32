"""Records and their bytes: strict pydantic models in msgpack."""

from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from typing import Annotated, Any, Self, TypeVar

import msgpack
from pydantic import BaseModel, ConfigDict, StringConstraints, TypeAdapter

from .errors import BadMessageError

WIRE_VERSION = 1

Id = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{16,64}$")]
Name = Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9_-]{0,63}$")]

T = TypeVar("T")
_LIMITS: dict[str, Any] = {"max_array_len": 1 << 16, "max_map_len": 1 << 13, "max_ext_len": 0}


@cache
def software_version() -> str:
    return version("warifu")


class Record(BaseModel):
    model_config = ConfigDict(
        strict=True, frozen=True, extra="forbid", allow_inf_nan=False, hide_input_in_errors=True, defer_build=True
    )

    def pack(self) -> bytes:
        return pack(self.model_dump())

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        return unpack(cls, data)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


def pack(value: Any) -> bytes:
    return msgpack.packb(value)  # pyright: ignore[reportReturnType]


@cache
def _validator(kind: Any) -> Callable[[Any], Any]:
    adapter = TypeAdapter(kind)
    adapter.rebuild()
    return adapter.validator.validate_python


def unpack(kind: type[T] | Any, data: bytes, flat: bool = False) -> T:
    """A record, or one of a union of records.

    Bytes that nobody has vouched for must be `flat`, because nested containers take 70 times their size.
    """
    outermost = [True]

    def only_container(container: Any) -> Any:
        if not outermost:
            raise ValueError
        outermost.clear()
        return container

    hook = only_container if flat else None
    try:
        fields = msgpack.unpackb(data, use_list=False, list_hook=hook, object_hook=hook, **_LIMITS)
        return _validator(kind)(fields)
    except (ValueError, TypeError):
        # The reason could quote the bytes, and those may be secret.
        raise BadMessageError("A message could not be decoded.") from None


class Signed(Record):
    """A packed record and a signature on exactly those bytes."""

    signer: Name
    content: bytes
    signature: bytes
