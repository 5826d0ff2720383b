"""A function's parameters as a JSON Schema, and JSON as its arguments."""

import inspect
import typing
from annotationlib import Format
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from functools import cached_property, partial, reduce
from operator import or_
from pathlib import Path
from types import GenericAlias, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal

import msgspec

from harness_core.worker.json_types import (
    JsonType,
    MsgspecType,
    PydanticType,
    has_constraint,
    is_pydantics,
    needs_pydantic,
    pydantic,
)


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """An annotation may name what is imported only under `TYPE_CHECKING`, so such a name is left unresolved."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


def inner(function: Callable[..., Any]) -> Callable[..., Any]:
    """What a `partial` calls, whose name and docstring are its own unless it was given others."""
    return function.func if isinstance(function, partial) and not hasattr(function, "__name__") else function


class Signature:
    """A function's parameters, as JSON can fill them.

    `hidden` ones are supplied by the program, so they are not in the schema and JSON cannot set them. Nor can it set
    what a `partial` has bound, which may say whose turn it is.
    """

    def __init__(
        self, function: Callable[..., Any], hidden: Collection[str] = (), rename: Literal["camel"] | None = None
    ) -> None:
        self._function = function
        self._rename = rename
        parameters, self.bound = parameters_of(function), _bound_by(function)
        self.hidden = frozenset(name for name in hidden if name in parameters and name not in self.bound)
        self._rest = next((one for one in parameters.values() if one.kind is one.VAR_KEYWORD), None)
        self.withheld = {*hidden, *self.bound}
        self.parameters = {
            name: parameter
            for name, parameter in parameters.items()
            if name not in self.withheld and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        }

    def schema(self) -> dict[str, Any]:
        return {key: value for key, value in self._arguments.schema().items() if key not in ("title", "description")}

    def bind(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """The keyword arguments for these JSON values, or `ValueError`."""
        checked = self._arguments.convert(args)
        bound = {name: getattr(checked, name) for name in self.parameters}
        return {name: args[name] for name in args if name not in self.withheld} | bound if self._rest else bound

    def bind_some(self, offered: Mapping[str, Any]) -> dict[str, Any]:
        """Like `bind`, for a function that takes only the values that it needs."""
        return self.bind({name: offered[name] for name in offered if self._rest or name in self.parameters})

    @cached_property
    def _arguments(self) -> JsonType:
        """A class with a field for each parameter."""
        if self._rest and has_constraint(self._rest.annotation):
            raise TypeError(f"**{self._rest.name} is not checked, so its constraint would not be enforced")
        types = self._types()
        fields = [_field(parameter, types.get(name)) for name, parameter in self.parameters.items()]
        if [field for field in fields if _needs_pydantic(field) or is_pydantics(field.default)]:  # checks every field
            return _as_dataclass(fields, is_open=self._rest is not None)
        options: dict[str, Any] = {"kw_only": True, "forbid_unknown_fields": not self._rest, "rename": self._rename}
        return MsgspecType(msgspec.defstruct("Arguments", map(_for_msgspec, fields), **options))

    def _types(self) -> dict[str, Any]:
        """Linters move the import of a name that only annotations use under `TYPE_CHECKING`, so we supply the usual."""
        annotations = {name: p.annotation for name, p in self.parameters.items() if p.annotation is not p.empty}
        function = inspect.unwrap(self._function.func if isinstance(self._function, partial) else self._function)
        own = getattr(function, "__globals__", None) or getattr(inspect.getmodule(function), "__dict__", {})
        try:
            carrier, names = SimpleNamespace(__annotations__=annotations), ChainMap(own, {"Path": Path}, vars(typing))
            return typing.get_type_hints(carrier, own, names, include_extras=True)
        except NameError as error:
            raise NameError(
                f"{error}. A parameter's type must be defined or imported at the top of its module"
            ) from error


def _bound_by(function: Callable[..., Any]) -> Collection[str]:
    found = inspect.unwrap(function, stop=lambda each: isinstance(each, partial))
    return {*found.keywords, *_bound_by(found.func)} if isinstance(found, partial) else ()


class _Field(msgspec.Struct, frozen=True):
    name: str
    kind: Any
    notes: tuple[Any, ...]
    """What `Annotated` adds to the type. A text has become a `msgspec.Meta`."""
    default: Any


def _field(parameter: inspect.Parameter, kind: Any) -> _Field:
    default = msgspec.NODEFAULT if parameter.default is parameter.empty else parameter.default
    kind, *notes = typing.get_args(kind) if typing.get_origin(kind) is Annotated else [kind]
    if _is_text_or_path(kind):
        kind = _without_path(kind)
    elif typing.get_origin(kind) is Sequence and any(map(_is_text_or_path, items := typing.get_args(kind))):
        kind = GenericAlias(Sequence, _without_path(items[0]))
    elif kind is None:
        kind = Any if default is msgspec.NODEFAULT or default is None or is_pydantics(default) else type(default)
    if default is None and not notes and kind in (str, int, float, bool):
        kind |= None  # `name: str = None`, whose schema offers null as the default
    described = (msgspec.Meta(description=note) if isinstance(note, str) else note for note in notes)
    return _Field(parameter.name, kind, tuple(described), default)


def _needs_pydantic(field: _Field) -> bool:
    """A `msgspec.Meta` on the parameter itself does not count, since it can be said in pydantic's words too."""
    try:
        return needs_pydantic(_noted(field.kind, [note for note in field.notes if not isinstance(note, msgspec.Meta)]))
    except TypeError as error:
        raise TypeError(f"in its parameter {field.name}, {error}") from error


def _for_msgspec(field: _Field) -> tuple[str, Any, Any]:
    default = field.default
    if isinstance(default, list | dict | set):
        default = msgspec.field(default_factory=partial(copy, default))
    return field.name, _noted(field.kind, field.notes), default


def _as_dataclass(fields: list[_Field], *, is_open: bool) -> PydanticType:
    """Not a model, whose own attributes a parameter could shadow. Each field has a `Field`, which keeps their order."""
    library, kinds, defaults = pydantic(), {}, {}
    for name, kind, notes, default in map(msgspec.structs.astuple, fields):
        kinds[name] = _noted(kind, [_as_pydantic(note) if isinstance(note, msgspec.Meta) else note for note in notes])
        if not isinstance(default, library.fields.FieldInfo):
            default = library.Field(... if default is msgspec.NODEFAULT else default)
        needs_pydantic(Annotated[kinds[name], default])  # refuses what is msgspec's further in
        defaults[name] = default
    plain = type("Arguments", (), {"__annotations__": kinds, **defaults})
    config = {"extra": "ignore" if is_open else "forbid"}
    return PydanticType(library.dataclasses.dataclass(plain, config=config, kw_only=True, eq=False))


def _as_pydantic(meta: msgspec.Meta) -> Any:
    said = dict(meta.__rich_repr__())
    if "tz" in said:
        raise TypeError("pydantic would not enforce msgspec.Meta(tz=…). Use AwareDatetime or NaiveDatetime")
    said.pop("extra", None)
    return pydantic().Field(json_schema_extra=said.pop("extra_json_schema", None), **said)


def _noted(kind: Any, notes: Sequence[Any]) -> Any:
    return Annotated[kind, *notes] if notes else kind


def _is_text_or_path(kind: Any) -> bool:
    return typing.get_origin(kind) in (UnionType, typing.Union) and all(one in kind.__args__ for one in (str, Path))


def _without_path(union: Any) -> Any:
    """In JSON a path is a text, and msgspec takes no union with a type of ours in it."""
    return reduce(or_, (kind for kind in union.__args__ if kind is not Path))
