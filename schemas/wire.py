"""Records and their bytes: strict pydantic models, packed with msgpack."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from importlib.metadata import version
from typing import Annotated, Any, ClassVar, Self, TypeVar

import msgpack
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, TypeAdapter, ValidationError

from .errors import BadMessageError, InputError
from .wording import option, phrase

WIRE_VERSION = 2
MIN_ID_DIGITS = 6
_NAME = "[a-z0-9][a-z0-9_-]{0,63}"
_MAX_SHORT_RECORD_BYTES = 1024

Id = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{16,64}$")]
Name = Annotated[str, StringConstraints(pattern=f"^{_NAME}$")]
Index = Annotated[int, Field(ge=0)]
Text = Annotated[str, StringConstraints(max_length=1000)]
"""Text as a user typed it. The coordinator checks it, so that a refusal reaches the log."""

T = TypeVar("T")
_LIMITS: dict[str, Any] = {"max_array_len": 1 << 16, "max_map_len": 1 << 15, "max_ext_len": 0}


@cache
def software_version() -> str:
    """Return the version of warifu that is installed."""
    return version("warifu")


def check_name(name: str) -> str:
    """Return the name of a user, a party, a space or a task, or refuse it."""
    if not re.fullmatch(_NAME, name):
        raise InputError(
            f"{name[:70]!r} cannot be a name.",
            remedy="Use up to 64 small letters, digits, dashes and underscores.",
            text=name,
        )
    return name


def full_id(typed: str, ids: Iterable[str]) -> str:
    """Return the one id that starts as typed, or what was typed if none does."""
    matches = [each for each in ids if each.startswith(typed)]
    if len(matches) > 1 or (matches and len(typed) < MIN_ID_DIGITS):
        raise InputError(
            f"{typed[:40]!r} is too little of an id.", remedy=f"Give more, and at least {MIN_ID_DIGITS} digits."
        )
    return matches[0] if matches else typed


class Record(BaseModel):
    """An immutable, validated value that can be sent or stored.

    Stored data holds the names of a record's fields. To rename one, keep its stored name as the field's
    `validation_alias` and `serialization_alias`.
    """

    model_config = ConfigDict(
        strict=True,
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        hide_input_in_errors=True,
        defer_build=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )

    tag: ClassVar[str]
    """What a signed record or a message is called in bytes, declared as `class Table(Record, tag="Table")`.

    Stored signatures cover it. So a tag never changes, and a record that changes its meaning gets a new one.
    """

    def __init_subclass__(cls, tag: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if tag:
            cls.tag = tag

    def pack(self) -> bytes:
        """Return the record as msgpack."""
        return pack(self.model_dump())

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        """Read and validate a record, or raise `BadMessageError`."""
        return unpack(cls, data)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed. It is validated like a new record."""
        return type(self)(**self.__dict__ | changes)


class Message(Record):
    """A request or a reply. Its tag tells the recipient which."""

    transient: ClassVar[bool] = False
    """Whether it and its reply skip the durable queue, being large or frequent and of no use after a restart."""


def as_input_error(error: ValidationError) -> InputError:
    """Turn pydantic's complaint about a user's options into an error that names the first one at fault."""
    problem = error.errors()[0]
    if isinstance(own := problem.get("ctx", {}).get("error"), InputError):
        return own
    field = str(problem["loc"][0])
    if problem["type"] == "missing":
        return InputError(phrase("{} is needed.", option(field)), field=field)
    return InputError(
        phrase("{} cannot be {!r:.80}. {}.", option(field), problem["input"], problem["msg"]), field=field
    )


def checked(kind: Callable[..., T], /, **given: Any) -> T:
    """Build a record from a user's options, or raise `InputError`."""
    try:
        return kind(**given)
    except ValidationError as error:
        raise as_input_error(error) from None


def pack(value: Any) -> bytes:
    """Return plain values as msgpack."""
    return msgpack.packb(value)  # pyright: ignore[reportReturnType]


def pack_view(value: Any) -> memoryview:
    """Return plain values as msgpack, like `pack` but without its last copy. That matters for megabytes."""
    packer = msgpack.Packer(autoreset=False)
    packer.pack(value)
    return packer.getbuffer()


@cache
def _validator(kind: Any) -> Callable[[Any], Any]:
    adapter = TypeAdapter(kind)
    adapter.rebuild()
    return adapter.validator.validate_python


def unpack(kind: type[T] | Any, data: bytes | memoryview, flat: bool = False) -> T:
    """Read and validate a value of any type that pydantic knows, or raise `BadMessageError`.

    Bytes that nobody has vouched for must be `flat`, because nested containers take 70 times their size.
    """
    containers = 0

    def only_container(container: Any) -> Any:
        nonlocal containers
        containers += 1
        if containers > 1:
            raise ValueError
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


def refuse_if_padded(signed: Signed) -> Signed:
    """Refuse a padded order, consent or credential. Many servers keep these, and msgpack allows any padding."""
    if len(signed.content) > _MAX_SHORT_RECORD_BYTES:
        raise BadMessageError("A signed record is longer than its kind can be.")
    return signed
