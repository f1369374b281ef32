"""Records and their bytes: strict pydantic models in msgpack."""

import re
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from typing import Annotated, Any, ClassVar, Self, TypeVar

import msgpack
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, TypeAdapter, ValidationError

from .errors import BadMessageError, InputError

WIRE_VERSION = 1
_NAME = "[a-z0-9][a-z0-9_-]{0,63}"

Id = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{16,64}$")]
Name = Annotated[str, StringConstraints(pattern=f"^{_NAME}$")]
Index = Annotated[int, Field(ge=0)]
Text = Annotated[str, StringConstraints(max_length=1000)]
"""As a user typed it. The coordinator checks it, so that a refusal reaches the log."""

T = TypeVar("T")
_LIMITS: dict[str, Any] = {"max_array_len": 1 << 16, "max_map_len": 1 << 13, "max_ext_len": 0}


@cache
def software_version() -> str:
    return version("warifu")


def check_name(name: str) -> str:
    if not re.fullmatch(_NAME, name):
        raise InputError(f"{name[:70]!r} cannot be a name. Use up to 64 small letters, digits, dashes and underscores.")
    return name


class Record(BaseModel):
    tag: ClassVar[str]

    def __init_subclass__(cls, tag: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if tag:
            cls.tag = tag

    model_config = ConfigDict(
        strict=True, frozen=True, extra="forbid", allow_inf_nan=False, hide_input_in_errors=True, defer_build=True
    )

    def pack(self) -> bytes:
        return pack(self.model_dump())

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        return unpack(cls, data)

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Message(Record):
    """A request or a reply. On the wire it goes by its class's name."""

    transient: ClassVar[bool] = False
    """It is large or frequent, and of no use after a restart. So it and its reply bypass the broker's disk."""


def flag(name: object) -> str:
    return "--" + str(name).replace("_", "-")


def explained(error: ValidationError) -> InputError:
    problem = error.errors()[0]
    return InputError(f"{flag(problem['loc'][0])} cannot be {problem['input']!r:.80}. {problem['msg']}.")


def checked(kind: Callable[..., T], /, **given: Any) -> T:
    """A record from what a user gave as options."""
    try:
        return kind(**given)
    except ValidationError as error:
        raise explained(error) from None


def pack(value: Any) -> bytes:
    return msgpack.packb(value)  # pyright: ignore[reportReturnType]


@cache
def _validator(kind: Any) -> Callable[[Any], Any]:
    adapter = TypeAdapter(kind)
    adapter.rebuild()
    return adapter.validator.validate_python


def unpack(kind: type[T] | Any, data: bytes | memoryview, flat: bool = False) -> T:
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


def short(signed: Signed) -> Signed:
    """For an order, a consent or a credential, which many servers keep. msgpack would allow any padding."""
    if len(signed.content) > 1024:
        raise BadMessageError("A signed record is longer than its kind can be.")
    return signed
