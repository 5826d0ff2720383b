"""A Python type as a JSON Schema, and JSON as a checked value of that type.

msgspec does both, unless the type has something of pydantic's in it. Then its author has imported pydantic, in the
version that they chose, and that does. Each library passes over a constraint that it does not know, so a type with such
a one is refused.
"""

import sys
import typing
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol, get_args, get_origin

import msgspec

_MAX_FAULTS = 10


class JsonType(Protocol):
    """A Python type, with the library that can describe and check it."""

    def schema(self) -> dict[str, Any]:
        """A self-contained JSON Schema, with the type itself at its top."""

    def convert(self, value: Any) -> Any:
        """The typed value for some JSON data. If that does not fit, this raises `ValueError`."""


class MsgspecType:
    def __init__(self, kind: Any) -> None:
        self._kind = kind

    def schema(self) -> dict[str, Any]:
        return _unwrapped(msgspec.json.schema(self._kind, schema_hook=_path_schema))

    def convert(self, value: Any) -> Any:
        return msgspec.convert(value, self._kind, dec_hook=_path, str_keys=True)


class PydanticType:
    def __init__(self, kind: Any) -> None:
        self._adapter = pydantic().TypeAdapter(kind)

    def schema(self) -> dict[str, Any]:
        untitled = {"field_title_should_be_set": lambda self, schema: False}  # they only repeat the names
        generator = type("Untitled", (pydantic().json_schema.GenerateJsonSchema,), untitled)
        return _unwrapped(self._adapter.json_schema(schema_generator=generator))

    def convert(self, value: Any) -> Any:
        try:
            return self._adapter.validate_json(msgspec.json.encode(value))  # a strict model takes a date only from JSON
        except pydantic().ValidationError as error:
            faults = (f"{one['msg']} - at `{'.'.join(map(str, ('$', *one['loc'])))}`" for one in error.errors())
            raise ValueError("; ".join(list(faults)[:_MAX_FAULTS])) from None


def json_type(kind: Any) -> JsonType:
    return PydanticType(kind) if needs_pydantic(kind) else MsgspecType(kind)


def to_json(value: object) -> bytes:
    return msgspec.json.encode(_plain(value) if is_pydantics(value) else value, enc_hook=_plain)


def _plain(value: object) -> object:
    """A model is written as pydantic writes it, so what it excludes or masks stays so."""
    if is_pydantics(value):
        return pydantic().TypeAdapter(type(value)).dump_python(value, mode="json", by_alias=True)
    if hasattr(value, "__fspath__"):
        return str(value)
    raise TypeError(f"A {type(value).__name__} has no JSON form; return text or JSON data.")


def pydantic() -> Any:
    """The module, which the author of the type has imported."""
    if "pydantic" not in sys.modules:
        raise TypeError("the constraints of annotated_types need pydantic. Import that, or use msgspec.Meta")
    return sys.modules["pydantic"]


def is_pydantics(thing: object) -> bool:
    """Whether this class, or the class of this object, means something to pydantic alone."""
    kind = thing if isinstance(thing, type) else type(thing)
    if hasattr(thing, "__get_pydantic_core_schema__") or hasattr(kind, "__pydantic_validator__"):
        return True
    return any(
        base.__module__.startswith(("pydantic.", "pydantic_core", "annotated_types"))
        and not base.__module__.startswith("pydantic.v1")
        for base in kind.__mro__
    )


def needs_pydantic(*kinds: Any) -> bool:
    """Which of the two libraries can check these types. If neither would enforce all, this raises `TypeError`."""
    parts = list(_parts(kinds, set()))
    theirs = next((part for part in parts if is_pydantics(part)), None)
    if theirs is None:
        return False
    for part in parts:
        if isinstance(part, msgspec.Meta | msgspec.StructMeta):
            raise TypeError(f"{part!r} is msgspec's and {theirs!r} is pydantic's, and neither checks the other's")
    return True


def has_constraint(kind: Any) -> bool:
    return any(isinstance(part, msgspec.Meta) or is_pydantics(part) for part in _parts([kind], set()))


def _parts(kinds: Iterable[Any], seen: set[type]) -> Iterator[object]:
    """The classes and constraints that some types are made of, as far as pydantic's own classes."""
    for kind in kinds:
        origin, arguments = get_origin(kind), get_args(kind)
        if origin is Annotated:
            yield from (_known(note) for note in arguments[1:] if not isinstance(note, str))
            yield from _parts(arguments[:1], seen)
        elif origin is not None and origin is not Literal:
            yield from _parts((origin, *arguments), seen)
        elif isinstance(kind, typing.NewType):
            yield from _parts([kind.__supertype__], seen)
        elif isinstance(kind, typing.TypeVar):
            yield from _parts([kind.__bound__], seen)
        elif type(kind).__name__ == "TypeAliasType" and kind not in seen:  # typing's, or typing_extensions'
            seen.add(kind)
            yield from _parts([kind.__value__], seen)
        elif isinstance(kind, type) and kind not in seen:
            seen.add(kind)
            yield from _parts_of_class(kind, seen)


def _parts_of_class(kind: type, seen: set[type]) -> Iterator[object]:
    yield kind
    if is_pydantics(kind):
        return
    defaults = (field.default for field in getattr(kind, "__dataclass_fields__", {}).values())
    yield from filter(is_pydantics, defaults)
    marks = ("__dataclass_fields__", "__required_keys__", "__struct_fields__", "__attrs_attrs__", "_fields")
    if any(hasattr(kind, mark) for mark in marks):
        yield from _parts(typing.get_type_hints(kind, include_extras=True).values(), seen)


def _known(note: object) -> object:
    name = type(note).__name__
    if isinstance(note, msgspec.Meta) or name == "Doc" or (is_pydantics(note) and name not in ("Timezone", "Unit")):
        return note
    raise TypeError(f"{note!r} would not be enforced. Use msgspec.Meta or pydantic's Field, or check it in the code")


def _unwrapped(schema: dict[str, Any]) -> dict[str, Any]:
    """With the definition that the top refers to in its place. It stays a definition if it refers to itself."""
    if (reference := schema.get("$ref")) is None:
        return schema
    definitions, name = schema["$defs"], reference.rpartition("/")[2]
    top: dict[str, Any] = dict(definitions[name])
    if msgspec.json.encode(reference) not in msgspec.json.encode(definitions):
        del definitions[name]
    return top | {"$defs": definitions} if definitions else top


def _path_schema(kind: type) -> dict[str, Any]:
    if kind is Path:
        return {"type": "string"}
    raise TypeError(f"a {kind.__name__} has no JSON form. Use JSON's types, a dataclass, a TypedDict or a model")


def _path(kind: type, value: Any) -> Path:
    if kind is Path:
        return Path(value)
    raise NotImplementedError
